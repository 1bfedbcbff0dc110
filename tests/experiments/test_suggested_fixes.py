"""The keys that an error message suggests resolve the error."""

import re
import shutil
from pathlib import Path

import pytest

from reangle.errors import ReangleError
from reangle.experiments.training import train

CAPTURE = Path(__file__).parents[1] / "samples/format-1/capture"
SMOKE = ["scale=smoke", "logging.wandb=disabled", "trainer.max_steps=1", "run.test=false"]


def read_suggested_keys(preset, overrides):
    with pytest.raises(ReangleError) as error:
        train(preset, overrides)
    return re.findall(r"(?:data|module)\.[\w.]+=\w+", str(error.value).partition("; ")[2])


def test_avatar_live_trains_without_ego_stream_as_suggested():
    shutil.copytree(CAPTURE, "capture", ignore=shutil.ignore_patterns("ego"))
    overrides = [*SMOKE, "data.folder=capture"]
    suggested = read_suggested_keys("avatar_live", overrides)
    remaining = read_suggested_keys("avatar_live", [*overrides, "data.ego=false"])
    assert suggested == ["data.ego=false", *remaining]
    assert train("avatar_live", [*overrides, *suggested]).record["finished"]
