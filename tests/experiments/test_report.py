import json
import math
import shutil
import statistics
from pathlib import Path

import pytest

from reangle.errors import ReangleError
from reangle.experiments.cli.main import main
from reangle.experiments.engine.run_directory import read_csv
from reangle.experiments.evaluation import evaluate
from reangle.experiments.report import compare
from reangle.experiments.reporting.comparison import Comparison, Row
from reangle.experiments.reporting.gallery import find_test_images
from reangle.experiments.reporting.row_data import read_curves
from reangle.experiments.reproducing import reproduce
from reangle.experiments.results import results_table
from reangle.experiments.training import train
from reangle.io.images import read_rgba
from reangle.outputs import MANIFEST_NAME

UNSAFE_NAME = "=1+1 </script><b>50% & more_"


@pytest.fixture(scope="module")
def runs(toy, tmp_path_factory):
    """Two seeds of one method, a worse method named `UNSAFE_NAME`, and a staged run."""
    directory = tmp_path_factory.mktemp("compared")
    settings = [
        (toy, ["seed=0", "trainer.max_steps=30", "run.validate_every=10"]),
        (toy, ["seed=1", "trainer.max_steps=30", "run.validate_every=10"]),
        (toy, [f"name='{UNSAFE_NAME}'", "module.optimizer.lr=1e-6"]),
        (toy.with_name("staged.yaml"), []),
    ]
    return [
        train(preset, [*overrides, f"run.dir={directory / str(i)}"])
        for i, (preset, overrides) in enumerate(settings)
    ]


def test_compare_groups_seeds_and_reports_improvement_over_worst(runs):
    compare(runs[:3], Path("out/report.html"), "disabled")
    best_row, worst_row = read_csv(Path("out/report.csv"))
    errors, worst_error = [run.metrics["mse"] for run in runs[:2]], runs[2].metrics["mse"]
    assert (best_row["method"], best_row["seeds"], best_row["samples_seen"]) == (
        "toy",
        "2",
        "120.0",
    )
    assert float(best_row["mse"]) == pytest.approx(sum(errors) / 2)
    assert float(best_row["mse_std"]) == pytest.approx(abs(errors[0] - errors[1]) / 2**0.5)
    assert float(best_row["mse_improvement"]) == pytest.approx(1 - sum(errors) / 2 / worst_error)
    assert float(best_row["psnr_improvement"]) == pytest.approx(
        float(best_row["psnr"]) / float(worst_row["psnr"]) - 1
    )
    assert float(worst_row["mse_improvement"]) == float(worst_row["psnr_improvement"]) == 0
    samples = read_csv(Path("out/report-samples.csv"))
    assert statistics.fmean(float(row["mse"]) for row in samples[:7]) == pytest.approx(errors[0])


def test_compare_escapes_run_name_in_every_output(runs):
    compare(runs, Path("report.html"), "disabled")
    assert "<b>50%" not in Path("report.html").read_text()
    assert read_csv(Path("report.csv"))[1]["method"] == f"'{UNSAFE_NAME}"
    assert r"50\% \& more\_" in Path("report.tex").read_text()


def test_find_config_differences_omits_runtime_keys(runs):
    differences = Comparison.from_runs(runs[:3]).find_config_differences()
    assert differences == {"module.optimizer.lr": [1e-2, 1e-6], "trainer.max_steps": [30, 6]}


def test_compare_warns_and_ranks_different_test_sets_separately(runs, capsys):
    other = evaluate(runs[0], ["data.shift=3", "run.dir=other"])
    assert main(["compare", str(runs[0].path), str(other.path), "--wandb=disabled"]) == 0
    assert "different data" in capsys.readouterr().out
    assert [row["mse_improvement"] for row in read_csv(Path("report.csv"))] == ["", ""]


def test_read_curves_accumulates_steps_across_stages(runs):
    points = read_curves(runs[3])
    assert [point[0] for point in points["depth: train/loss"]] == [2, 4, 6]
    assert [point[0] for point in points["train/loss"]] == [8, 10, 12]


def test_compare_logs_table_and_gallery_to_wandb(runs, monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_DATA_DIR", str(tmp_path))
    compare(runs, Path("report.html"))
    (files,) = Path("wandb").glob("offline-run-*/files")
    assert {path.suffix for path in files.glob("media/**/*.*")} == {".json", ".png"}


@pytest.mark.parametrize("name", ["report.html", "report.csv", "report-samples.csv", "report.tex"])
def test_compare_does_not_overwrite_user_file(runs, name):
    Path(name).write_text("user data")
    with pytest.raises(ReangleError, match=f"{name}: exists"):
        compare(runs[:1], Path("report.html"), "disabled")
    assert {path.name: path.read_text() for path in Path().iterdir()} == {name: "user data"}


@pytest.mark.parametrize("has_manifest", [True, False])
def test_compare_replaces_its_own_report_unless_edited(runs, has_manifest):
    compare(runs[:1], Path("report.html"), "disabled")
    if not has_manifest:
        Path(MANIFEST_NAME).unlink()
        Path("report.html").write_text('<!doctype html><table id="scores"><section id="curves">')
        Path("report.tex").write_text(
            "\\begin{tabular}{lr}\n\\toprule\nmethod & mse & seeds & samples seen & minutes"
        )
    compare(runs[:3], Path("report.html"), "disabled")
    assert len(read_csv(Path("report.csv"))) == 2
    Path("report.tex").write_text(Path("report.tex").read_text() + "% a note")
    with pytest.raises(ReangleError, match=r"report\.tex: has changed"):
        compare(runs[:1], Path("report.html"), "disabled")


def test_reproduce_rejects_a_users_report_before_training():
    Path("report.tex").write_text("user data")
    with pytest.raises(ReangleError, match=r"report\.tex: exists"):
        reproduce("extrapolation", ["scale=smoke", "rows=edn", "run.dir=."])
    assert [path.name for path in Path().iterdir()] == ["report.tex"]


def test_compare_ranks_non_finite_scores(runs, monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_DATA_DIR", str(tmp_path))
    scores = [
        {"psnr": math.inf, "mse": 1.0, "ssim": math.inf},
        {"psnr": 20.0, "mse": 3.0, "ssim": -math.inf},
        {"psnr": 10.0, "mse": math.inf, "ssim": 0.5},
    ]
    for index, metrics in enumerate(scores):
        shutil.copytree(runs[index].path, str(index))
        Path(f"{index}/metrics.json").write_text(json.dumps(metrics))
    assert main(["compare", "0", "1", "2", "--keep=kept"]) == 0
    first, second = read_csv(Path("report.csv"))
    assert (first["psnr"], first["psnr_std"], first["psnr_improvement"]) == ("inf", "", "")
    assert (first["mse"], first["mse_improvement"], first["ssim"]) == ("2.0", "", "nan")
    assert (second["mse"], second["mse_improvement"]) == ("inf", "")
    assert '"value":"Infinity","isBest":true' in Path("report.html").read_text()
    assert "| toy | **inf** | **2.000 ± 1.4** | nan |" in results_table(Path("kept"))


def test_comparison_rejects_unscored_run(toy):
    with pytest.raises(ReangleError, match="reangle evaluate"):
        Comparison.from_runs([train(toy, ["run.test=false"])])


def test_compare_writes_chosen_metrics_and_warning_to_latex(runs):
    other = evaluate(runs[0], ["data.shift=3", "run.dir=other"])
    arguments = ["compare", str(runs[0].path), str(other.path), "--wandb=disabled"]
    assert main([*arguments, "--metrics=psnr,mse_person"]) == 0
    lines = Path("report.tex").read_text().splitlines()
    assert lines[0] == r"\begin{tabular}{lrrr}"
    assert lines[2] == r"Method & PSNR $\uparrow$ & Person MSE $\downarrow$ & Test data \\"
    assert lines[4].split(" & ")[1] == f"{runs[0].metrics['psnr']:#.4g}"
    assert "Scored on different data" in lines[-2]


def test_compare_rejects_unknown_metric_before_writing(runs):
    with pytest.raises(ReangleError, match=r"metrics=pnsr: .* did you mean psnr"):
        compare(runs[:1], Path("report.html"), "disabled", ["pnsr"])
    assert not list(Path().iterdir())


@pytest.mark.parametrize(("panel_sample_count", "expected_count"), [(2, 7), (0, 0)])
def test_evaluate_stores_images_of_samples_after_the_panel(
    runs, panel_sample_count, expected_count
):
    run = evaluate(runs[0], [f"logging.pictures={panel_sample_count}", "run.dir=copy"])
    images = find_test_images(Row("copy", [run]))
    assert len(images) == expected_count
    assert len(read_csv(run.path / "sample_details.csv")) == 7
    for index, paths in images.items():  # `runs[0]` has all 7 samples in its panel
        for role, path in find_test_images(Row("toy", runs[:1]))[index].items():
            assert (read_rgba(paths[role]) == read_rgba(path)).all()
