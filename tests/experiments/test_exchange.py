import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from reangle.errors import ReangleError
from reangle.experiments.evaluation import evaluate
from reangle.experiments.exchange import evaluate_predictions, export
from reangle.experiments.reporting.comparison import Comparison
from reangle.experiments.training import train

INPUTS, PREDICTIONS = Path("inputs"), Path("my tool é")


@pytest.fixture
def trained_run(toy):
    """A trained run. Also writes its exported inputs and exact predictions for them."""
    run = train(toy.with_name("staged.yaml"))
    assert export(run, INPUTS) == 7
    PREDICTIONS.mkdir()
    for path in (INPUTS / "images").iterdir():
        Image.fromarray(np.roll(Image.open(path), 1, 1)).save(PREDICTIONS / f"{path.stem}.PNG")
    return run


def test_evaluate_predictions_creates_comparable_run(trained_run):
    prediction_run = evaluate_predictions(PREDICTIONS, INPUTS)
    assert prediction_run.metrics["mse"] < 0.25  # 8-bit rounding
    assert prediction_run.metrics["iou"] == 1
    comparison = Comparison.from_runs([trained_run, prediction_run])
    assert not comparison.warnings
    assert [comparison.compute_score(row, "mse").is_best for row in comparison.rows] == [
        False,
        True,
    ]
    assert evaluate(prediction_run, ["run.dir=again"]).metrics == prediction_run.metrics


def test_evaluate_predictions_uses_alpha_as_mask(trained_run):
    for path in PREDICTIONS.iterdir():
        mask = np.roll(Image.open(INPUTS / "masks" / f"{path.stem}.png"), 1, 1)
        white_background = np.where(mask[..., None], Image.open(path), 255).astype(np.uint8)
        Image.fromarray(np.dstack([white_background, mask])).save(path)
    metrics = evaluate_predictions(PREDICTIONS, INPUTS).metrics
    assert metrics["mse"] < 0.25
    assert metrics["iou"] == 1


@pytest.mark.parametrize(
    ("corrupt_file", "message"),
    [
        (lambda path: path.unlink(), "no file named 000003"),
        (lambda path: Image.new("RGB", (9, 9)).save(path), "save it at 32x32"),
        (lambda path: path.write_text("text"), "not an image"),
        (lambda path: path.with_name("000000_flow.npy").write_text("text"), "finite floats"),
        (lambda _: Image.new("L", (32, 32), 9).save(INPUTS / "images/000003.png"), "has changed"),
    ],
)
def test_evaluate_predictions_rejects_invalid_file(trained_run, corrupt_file, message):
    corrupt_file(PREDICTIONS / "000003.PNG")
    with pytest.raises(ReangleError, match=message):
        evaluate_predictions(PREDICTIONS, INPUTS)


def test_evaluate_predictions_overwrites_only_its_own_scores(trained_run):
    expected = evaluate_predictions(PREDICTIONS, INPUTS, ["data.workers=0"]).metrics
    assert evaluate_predictions(PREDICTIONS, INPUTS, ["data.workers=0"]).metrics == expected
    same_name_directory = shutil.copytree(PREDICTIONS, "other" / PREDICTIONS)
    with pytest.raises(ReangleError, match="holds the scores of"):
        evaluate_predictions(same_name_directory, INPUTS)
    Path("other/samples.csv").write_text("user data")
    with pytest.raises(ReangleError, match="contains other run files"):
        evaluate_predictions(PREDICTIONS, INPUTS, ["run.dir=other"])
    assert Path("other/samples.csv").read_text() == "user data"


def test_evaluate_predictions_does_not_overwrite_trained_run(trained_run):
    with pytest.raises(ReangleError, match="contains other run files"):
        evaluate_predictions(PREDICTIONS, INPUTS, [f"run.dir={trained_run.path}"])
