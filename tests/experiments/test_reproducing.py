import json
import shlex
import shutil
from pathlib import Path

import pytest
import trimesh

from reangle.errors import ReangleError
from reangle.experiments.cli.main import main
from reangle.experiments.config.compose import compose_plan
from reangle.experiments.config.sources import list_configs, read_yaml
from reangle.experiments.config.table_file import TABLE_DIRECTORY, plan_table
from reangle.experiments.engine.run_directory import read_csv
from reangle.experiments.reproducing import reproduce


@pytest.fixture
def table_path(toy):
    staged = str(toy.with_name("staged.yaml"))
    faster = ["stages.paint.module.optimizer.lr=0.03"]
    rows = {
        "plain": {"label": "Plain", "preset": str(toy)},
        "staged": {"label": "Staged", "preset": staged},
        "faster": {"label": "Faster", "preset": staged, "overrides": faster},
    }
    spec = {"title": "Squares", "rows": rows, "published": {"Plain": {"mse": 12.5}}}
    Path("squares.yaml").write_text(json.dumps(spec))
    return "squares.yaml"


def test_reproduce_writes_row_per_method_with_published_score(table_path):
    _, report = reproduce(table_path, ["seeds=0,1", "run.dir=out"])
    rows = read_csv(report.with_suffix(".csv"))
    assert report == Path("out/report.html").resolve()
    assert [(row["method"], row["seeds"], row["mse_published"]) for row in rows] == [
        ("Plain", "2", "12.5"),
        ("Staged", "2", ""),
        ("Faster", "2", ""),
    ]


def test_reproduce_reuses_stage_per_seed_and_counts_it_in_both_rows(table_path):
    comparison, _ = reproduce(table_path, ["seeds=[0,1]", "rows=staged,faster"])
    staged, faster = (
        [run.stages[0].record["training_seconds"] for run in row.runs] for row in comparison.rows
    )
    assert staged == faster
    assert staged[0] != staged[1]
    assert [row.get_mean_cost("samples") for row in comparison.rows] == [48, 48]


def test_results_prints_stored_rows_in_table_order_without_runs(table_path, capsys):
    for row in ("faster", "plain"):
        assert main(["reproduce", table_path, f"rows={row}", "run.dir=out", "--keep", "kept"]) == 0
    plain, faster = (
        json.loads(Path(f"out/{row}/seed0/metrics.json").read_text())["mse"]
        for row in ("plain", "faster")
    )
    shutil.rmtree("out")
    assert all("/" not in path.read_text() for path in Path("kept").iterdir())
    capsys.readouterr()
    assert main(["results", "kept", "--metrics=mse"]) == 0
    heading, _, first, second = (line.split(" | ") for line in capsys.readouterr().out.splitlines())
    assert heading == ["| method", "mse ↓", "seeds", "samples seen", "minutes |"]
    assert [(row[0], row[3]) for row in (first, second)] == [("| Plain", "24"), ("| Faster", "48")]
    measured, published = first[1].split()
    assert (float(measured.strip("*")), published) == (pytest.approx(plain, rel=1e-3), "(12.5)")
    assert ("**" in measured) == (plain < faster) != ("**" in second[1])


def test_reproduce_does_not_retrain_listed_jobs(table_path, capsys):
    arguments = ["reproduce", table_path, "run.dir=my table's runs"]
    main([*arguments, "--list"])
    for line in capsys.readouterr().out.splitlines():
        assert main(shlex.split(line)[1:]) == 0
    modification_times = {path: path.stat().st_mtime_ns for path in Path().glob("my*/**/*.ckpt")}
    assert main(arguments) == 0
    assert len(modification_times) == 5
    assert modification_times == {
        path: path.stat().st_mtime_ns for path in Path().glob("my*/**/*.ckpt")
    }


@pytest.mark.parametrize("scale", ["small", "paper"])
@pytest.mark.parametrize("name", list_configs(TABLE_DIRECTORY))
def test_builtin_table_rows_share_test_data(name, scale):
    option = read_yaml(TABLE_DIRECTORY / f"{name}.yaml").get("subjects", {}).get("option")
    subjects = [f"{option}=."] if option else []
    _, _, jobs = plan_table(name, [f"scale={scale}", *subjects])
    data = [compose_plan(job.preset, job.overrides).stages[-1].data for job in jobs]
    training_only_keys = dict.fromkeys(["hidden", "match_exposure"])
    if name == "avatar-cameras":  # avatar_video's step has one view, and its baselines' two
        training_only_keys["batch_size"] = None
    data = [data_config | training_only_keys for data_config in data]
    assert all(data_config == data[0] for data_config in data)


def test_reproduce_rigid_trains_on_mesh_directory():
    Path("car").mkdir()
    for length in (1, 2, 3):
        trimesh.creation.box((length, 1, 0.5)).export(f"car/{length}.obj")
    _, report = reproduce("rigid", ["meshes=car", "scale=smoke", "logging.wandb=disabled"])
    rows = read_csv(report.with_suffix(".csv"))
    assert [row["mse_published"] for row in rows] == ["265.1", "263.4"]
    assert rows[0]["test_data"] == rows[1]["test_data"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["extrapolation", "rows=vsapp"], "did you mean vsap"),
        (["extrapolation", "seeds=few"], "seeds=few: expected integers"),
        (["rigid"], "expected meshes="),
        (["rigd"], "did you mean rigid"),
    ],
)
def test_plan_table_rejects_invalid_argument(arguments, message):
    with pytest.raises(ReangleError, match=message):
        plan_table(arguments[0], arguments[1:])


def test_table_extends_another_and_resolves_presets_against_each_file():
    Path("tables").mkdir()
    Path("tables/base.yaml").write_text(
        "extends: behind\nrows: {extrapolation: null, mine: {label: Mine, preset: mine.yaml}}"
    )
    Path("top.yaml").write_text("extends: tables/base.yaml\nrows: {surround: {repeats: 2}}")
    table, _, jobs = plan_table("top.yaml", [])
    assert table.title == read_yaml(TABLE_DIRECTORY / "behind.yaml")["title"]
    assert [job.preset for job in jobs] == ["surround"] * 2 + [f"{Path.cwd()}/tables/mine.yaml"]
    assert all("data.behind=1" in job.overrides for job in jobs)


def test_rows_adds_user_config_with_table_overrides(toy):
    _, directory, (builtin, added) = plan_table("behind", [f"rows=surround,{toy}"])
    assert (added.label, added.preset, added.row_index) == ("toy", str(toy), 2)
    assert set(added.overrides) - set(builtin.overrides) == {
        'logging.job_type="toy"',
        'logging.name="toy-seed0"',
        f"run.dir={directory}/toy/seed0",
    }
    assert len(added.overrides) == len(builtin.overrides)
    shutil.copy(toy, "surround.yaml")
    with pytest.raises(ReangleError, match="another row is named surround"):
        plan_table("behind", ["rows=surround.yaml"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: mine.yaml", "extends itself"),
        ("extends: behind\nrows: {edn: null}", "no such row to remove"),
        ("extends: behind\nrows: {edn: {label: EDN}}", r"mine\.yaml: rows\.edn\.preset"),
    ],
)
def test_plan_table_rejects_invalid_extension(text, message):
    Path("mine.yaml").write_text(text)
    with pytest.raises(ReangleError, match=message):
        plan_table("mine.yaml", [])
