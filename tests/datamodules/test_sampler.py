from itertools import chain, islice

import pytest

from reangle.datamodules.sampler import CAMERA_INDEX_STRIDE, StepSampler


def take_batches(count, **overrides):
    return list(islice(StepSampler(**{"batch_size": 6, "seed": 0, **overrides}), count))


@pytest.mark.parametrize("size", [None, 10])
def test_ranks_partition_single_process_batches(size):
    shards = [take_batches(5, dataset_size=size, rank=rank, world_size=3) for rank in range(3)]
    merged = [sorted(chain(*batches)) for batches in zip(*shards, strict=True)]
    assert merged == [sorted(batch) for batch in take_batches(5, dataset_size=size)]


@pytest.mark.parametrize("size", [None, 10])
def test_first_step_resumes_same_batches(size):
    assert (
        take_batches(4, dataset_size=size, first_step=3) == take_batches(7, dataset_size=size)[3:]
    )


def test_each_epoch_is_new_permutation_of_finite_split():
    stream = list(chain(*take_batches(5, dataset_size=10)))
    epochs = [tuple(stream[start : start + 10]) for start in (0, 10, 20)]
    assert all(sorted(order) == list(range(10)) for order in epochs)
    assert len(set(epochs)) == 3
    assert take_batches(5, dataset_size=10, seed=1) != take_batches(5, dataset_size=10)


def test_group_of_steps_shows_each_subject_once_per_batch_from_new_cameras():
    batches = take_batches(6, dataset_size=None, camera_count=3)
    for step, batch in enumerate(batches):
        first_subject = 18 * (step // 3)
        assert [divmod(index, CAMERA_INDEX_STRIDE) for index in batch] == [
            (step % 3, first_subject + row) for row in range(6)
        ]


@pytest.mark.parametrize("rank", range(2))
def test_groups_resume_inside_group_on_any_rank(rank):
    batches = take_batches(8, dataset_size=None, camera_count=3)
    expected = [batch[rank::2] for batch in batches]
    sampler = StepSampler(6, None, 0, first_step=2, rank=rank, world_size=2, camera_count=3)
    assert list(sampler.iterate_groups(6)) == [expected[2:3], expected[3:6], expected[6:8]]
