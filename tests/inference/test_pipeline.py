import itertools
import threading

import pytest

from reangle.inference.pipeline import Pipeline


@pytest.fixture(autouse=True)
def require_joined_threads():
    expected = set(threading.enumerate())
    yield
    assert set(threading.enumerate()) == expected


def test_map_keeps_order_when_later_item_finishes_first(monkeypatch):
    monkeypatch.setattr("os.process_cpu_count", lambda: 2)
    second_finished = threading.Event()

    def wait_for_second(index):
        second_finished.set() if index else None
        return index, second_finished.wait(10)

    with Pipeline() as pipeline:
        assert list(pipeline.map(wait_for_second, range(2), 1)) == [(0, True), (1, True)]


def test_prefetch_yields_every_item_including_falsy_ones():
    with Pipeline() as pipeline:
        assert list(pipeline.prefetch([0, None, [], 3], 2)) == [0, None, [], 3]


def test_stages_read_boundedly_ahead_and_close_their_source():
    counter = itertools.count()
    source = (index for index in counter)
    with Pipeline() as pipeline:
        assert next(pipeline.map(str, pipeline.prefetch(source, 2), 3)) == "0"
    assert next(counter) <= 1 + 2 + 3
    assert not list(itertools.islice(source, 1))


@pytest.mark.parametrize("is_prefetched", [False, True])
def test_worker_error_is_raised_after_earlier_results(is_prefetched):
    divisors, results = [1, 2, 0, 4], []
    with pytest.raises(ZeroDivisionError), Pipeline() as pipeline:
        results += (
            pipeline.prefetch((4 / divisor for divisor in divisors), 2)
            if is_prefetched
            else pipeline.map(lambda divisor: 4 / divisor, divisors, 2)
        )
    assert results == [4, 2]
