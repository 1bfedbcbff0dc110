"""The view presets share their test data, and their earlier runs keep theirs."""

import pytest
import torch
from safetensors.torch import save_file
from torch.utils.data import default_collate

from reangle.experiments.config.compose import compose_plan
from reangle.experiments.config.sources import PRESET_DIRECTORY, read_preset_layers
from reangle.experiments.config.table_file import plan_table
from reangle.experiments.engine.builders import build_data
from reangle.experiments.engine.stored_config import load_stored_experiment
from reangle.experiments.training import train
from reangle.weights import load_model, read_weights

SMOKE = ["scale=smoke", "logging.wandb=disabled", "data.val_samples=1", "data.test_samples=2"]
MASK_WEIGHT = "mask_net.net.down.0.0.0.weight"


def build_last_data(preset, overrides):
    return build_data(compose_plan(preset, overrides).stages[-1])


def is_rear_view(sample):
    return sample["transform"][0, 0] < 0  # the cosine of the yaw


def list_view_presets():
    """List the presets with pairs of views. `surround_gpu` sets its own protocol and size."""
    for path in sorted(PRESET_DIRECTORY.glob("[!_]*.yaml")):
        names = {layer.values.get("data.name") for layer in read_preset_layers(path)}
        if "views" in names and path.stem not in ("depth", "surround_gpu"):
            yield path.stem


@pytest.mark.parametrize("overrides", [[], ["data.behind=0.9"]])
def test_view_presets_have_same_test_samples(overrides):
    configs = {}
    for preset in list_view_presets() if not overrides else ("surround", "vsap_mf"):
        data = build_last_data(preset, [*SMOKE, *overrides])
        configs[repr(data.config)] = data
    expected, *others = ([data.sample("test", i) for i in range(2)] for data in configs.values())
    assert others
    for samples in others:
        torch.testing.assert_close(samples, expected, rtol=0, atol=0)
    assert any(map(is_rear_view, expected)) == bool(overrides)


def test_surround_trains_on_rear_views_unless_behind_is_zero():
    for overrides, expected in (([], True), (["data.behind=0"], False)):
        data = build_last_data("surround", [*SMOKE, *overrides])
        assert any(is_rear_view(data.sample("train", index)) for index in range(4)) == expected


def test_behind_table_tests_from_behind():
    for job in plan_table("behind", ["scale=smoke"])[2]:
        data = build_last_data(job.preset, job.overrides)
        assert all(is_rear_view(data.sample("test", index)) for index in range(2))


def test_earlier_surround_run_keeps_its_test_split_and_training_stream():
    run = train("surround", [*SMOKE, "data.behind=0.5", "trainer.max_steps=1"])
    config, test = run.config, run.record["test"]
    del config["data"]["train_behind"], test["data"]["train_behind"]
    assert config["data"].pop("cameras_per_person") == 4
    run.write_config(config)
    run.update_record(test=test)
    assert load_stored_experiment(run, []).data["behind"] == 0.5
    assert train("surround", SMOKE).record["steps"] == 2
    assert run.record["test"]["fingerprint"] == test["fingerprint"]
    assert run.config["data"]["behind"] == 0.5
    assert run.config["data"]["cameras_per_person"] == 1
    assert train("surround", SMOKE).record["steps"] == 2  # the migrated config is accepted too


def test_run_with_former_mask_inputs_predicts_the_same_and_resumes():
    overrides = [*SMOKE, "module.model.residual_mask=false"]
    run = train("true_depth", overrides)
    (checkpoint_path,) = run.checkpoints.iterdir()
    checkpoint, (state, metadata) = torch.load(checkpoint_path), read_weights(run.model)
    assert state[MASK_WEIGHT].shape[1] == 11  # the full method's inputs
    former_weight = state[MASK_WEIGHT][:, :7].contiguous()
    save_file(state | {MASK_WEIGHT: former_weight}, run.model, metadata)
    checkpoint["state_dict"][f"model.{MASK_WEIGHT}"] = former_weight
    for moments in checkpoint["optimizer_states"][0]["state"].values():
        if moments["exp_avg"].shape == state[MASK_WEIGHT].shape:
            moments |= {name: moments[name][:, :7] for name in ("exp_avg", "exp_avg_sq")}
    torch.save(checkpoint, checkpoint_path)

    model, former_model = load_model(run.path), load_model(run.path)
    former_model.get_submodule(MASK_WEIGHT.removesuffix(".weight")).weight.data = former_weight
    former_model.mask_net.net.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :7])
    batch = default_collate([build_last_data("true_depth", SMOKE).sample("test", 0)])
    actual, expected = (
        network.predict_flow_and_mask(batch, batch["source_depth"])
        for network in (model, former_model)
    )
    torch.testing.assert_close(actual, expected)
    assert not actual.known_mask.any()
    resumed_run = train("true_depth", [*overrides, "trainer.max_steps=4"])
    assert read_weights(resumed_run.model)[0][MASK_WEIGHT][:, 7:].any()
