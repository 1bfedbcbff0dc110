"""What `wandb sync` would upload, decoded from the files of offline runs."""

import json
import os
import shutil
from pathlib import Path

import pytest
import wandb
from PIL import Image
from wandb.proto.wandb_internal_pb2 import Record

from reangle.errors import ReangleError
from reangle.experiments.config.compose import compose_plan
from reangle.experiments.config.schema import LoggingConfig
from reangle.experiments.config.sources import flatten_config, parse_overrides
from reangle.experiments.config.table_file import plan_table
from reangle.experiments.engine.loggers import create_wandb_loggers
from reangle.experiments.engine.run_directory import RunDirectory, read_csv, write_csv
from reangle.experiments.engine.wandb_results import log_sample_table
from reangle.experiments.engine.wandb_run import open_wandb_run
from reangle.experiments.reproducing import reproduce
from reangle.experiments.training import train

OFFLINE = ["logging.wandb=offline", "logging.pictures=2"]
BLOCK_BYTES, HEADER_BYTES = 32768, 7
FULL_FRAGMENT, LAST_FRAGMENT = 1, 4


def read_records(directory, record_type):
    """Decode the only offline run in `directory`. Its file is in LevelDB's log format."""
    (path,) = Path(directory).glob("wandb/offline-run-*/*.wandb")
    data, offset, payload, records = path.read_bytes(), HEADER_BYTES, b"", []
    while offset < len(data):
        if (padding := -offset % BLOCK_BYTES) < HEADER_BYTES:
            offset += padding
        length, fragment_type = (
            int.from_bytes(data[offset + 4 : offset + 6], "little"),
            data[offset + 6],
        )
        offset += HEADER_BYTES + length
        payload += data[offset - length : offset]
        if fragment_type in (FULL_FRAGMENT, LAST_FRAGMENT):
            records.append(Record.FromString(payload))
            payload = b""
    return [getattr(record, record_type) for record in records if record.HasField(record_type)]


def decode_items(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def read_labels(directory):
    run = read_records(directory, "run")[0]
    return run.entity, run.project, run.run_group, run.job_type, run.display_name, list(run.tags)


def read_config(directory):
    return flatten_config(decode_items(read_records(directory, "run")[0].config.update))


def read_summary(directory):
    return decode_items(
        item for record in read_records(directory, "summary") for item in record.update
    )


def read_models(directory, *, is_input):
    return [
        artifact
        for artifact in read_records(directory, "artifact")
        if artifact.type == "model"
        and artifact.use_after_commit == artifact.user_created == is_input
    ]


def read_table(directory, key):
    """Return the rows of a table, and the local file of each entry in its artifact."""
    ((table_path, files),) = [
        (files[f"{key}.table.json"], files)
        for artifact in read_records(directory, "artifact")
        for files in [{entry.path: entry.local_path for entry in artifact.manifest.contents}]
        if f"{key}.table.json" in files
    ]
    table = json.loads(Path(table_path).read_text())
    return [dict(zip(table["columns"], row, strict=True)) for row in table["data"]], files


@pytest.fixture(scope="module")
def runs_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("wandb runs #1")


@pytest.fixture(scope="module")
def staged(toy, runs_directory):
    overrides = [*OFFLINE, "run.validate_every=3", f"run.dir={runs_directory / 'first'}"]
    return train(toy.with_name("staged.yaml"), overrides)


@pytest.fixture(scope="module")
def plain(toy, staged, runs_directory):
    """An unstaged run of `staged`'s last module, which reads two of its models."""
    labels = ["entity=lab", "project=views", "group=g", "job_type=j", "name=7", "tags=[a,b]"]
    overrides = [
        *OFFLINE,
        *(f"logging.{label}" for label in labels),
        "logging.upload_model=true",
        f"module.name={toy.with_name('my_method.py')}:Paint",
        f"upstream.depth={staged.path}",
        f"init={shutil.copy(staged.model, runs_directory / 'renamed.safetensors')}",
        f"run.dir={runs_directory / 'second'}",
    ]
    return train(toy, overrides)


@pytest.fixture
def set_variables(monkeypatch):
    """Set environment variables. W&B reads them once per session, so restart it around the test."""

    def set_variables(**variables):
        wandb.teardown()
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    yield set_variables
    wandb.teardown()


def test_labels_come_from_keys_or_defaults(staged, plain):
    assert read_labels(staged) == ("", "reangle", "staged", "train", "first", [])
    assert read_labels(plain) == ("lab", "views", "g", "j", "7", ["a", "b"])


def test_variables_apply_to_unset_keys_but_not_to_mode(set_variables, tmp_path):
    set_variables(
        WANDB_ENTITY="lab",
        WANDB_PROJECT="views",
        WANDB_RUN_GROUP="g",
        WANDB_JOB_TYPE="j",
        WANDB_NAME="variable",
        WANDB_TAGS="a,b",
        WANDB_MODE="disabled",
        WANDB_DATA_DIR=str(tmp_path / "data"),
    )
    defaults = {"group": "default", "job_type": "default", "name": "default"}
    with open_wandb_run(LoggingConfig(name="key"), tmp_path, "id", defaults):
        assert os.environ["WANDB_DATA_DIR"] == str(tmp_path / "data")
    assert read_labels(tmp_path) == ("lab", "views", "g", "j", "key", ["a", "b"])
    job = plan_table("extrapolation", [])[2][0]
    assert not any(override.startswith("logging.") for override in job.overrides)


def test_invalid_variable_is_reported(set_variables, tmp_path):
    set_variables(WANDB_TAGS="a" * 65)
    with (
        pytest.raises(ReangleError, match="between 1 and 64 characters"),
        open_wandb_run(LoggingConfig(), tmp_path, "id"),
    ):
        pass


def test_agent_sets_run_id_project_and_group(set_variables, tmp_path):
    set_variables(
        WANDB_SWEEP_ID="abc", WANDB_RUN_ID="trial", WANDB_PROJECT="agent", WANDB_MODE="offline"
    )
    with open_wandb_run(LoggingConfig(project="key"), tmp_path, "id", {"name": "default"}):
        pass
    assert read_labels(tmp_path) == ("", "agent", "sweep-abc", "sweep", "default", [])
    assert read_records(tmp_path, "run")[0].run_id == "trial"


@pytest.mark.parametrize("tags", ["['']", f"[{'a' * 65}]", "[[a]]", "a,b"])
def test_invalid_tags_are_rejected(toy, tags):
    with pytest.raises(ReangleError, match=r"logging\.tags"):
        compose_plan(toy, [f"logging.tags={tags}"])


def test_staged_config_has_every_column_of_plain_config(staged, plain):
    staged_config, plain_config = read_config(staged), read_config(plain)
    assert {key for key in staged_config if not key.startswith("stages.")} == plain_config.keys()
    for key in ("module.name", "module.optimizer.lr", "data.batch_size", "trainer.max_steps"):
        assert staged_config[key] == plain_config[key]
    assert (staged_config["name"], staged_config["run.dir"]) == ("staged", str(staged.path))
    assert staged_config["stages.depth.module.width"] == 4


def test_summary_has_scores_and_cost_of_run_and_earlier_stage(staged):
    summary = read_summary(staged)
    assert {name: summary[f"test/{name}"] for name in staged.metrics} == staged.metrics
    assert summary["val/mse"] == staged.record["validation"]["mse"]
    assert summary["test/fingerprint"] == staged.record["test"]["fingerprint"]
    assert summary["depth-test/depth_l1_mm"] == staged.stages[0].metrics["depth_l1_mm"]
    assert (summary["depth-cost/steps"], summary["cost/steps"]) == (6, 12)


def test_goal_follows_metric_direction(staged):
    goals = {
        metric.name: (metric.summary.min, metric.summary.max)
        for metric in read_records(staged, "metric")
    }
    assert goals["best/mse"] == goals["depth-best/depth_l1_mm"] == (True, False)
    assert goals["best/ssim"] == (False, True)


def test_best_score_includes_earlier_parts_and_keeps_last_score_scalar(tmp_path):
    history = tmp_path / "history.csv"
    write_csv(history, [("name", "value"), ("val/mse", "nan"), ("val/mse", 1), ("train/mse", 0)])
    with open_wandb_run(LoggingConfig(), tmp_path, "id") as run:
        (logger,) = create_wandb_loggers(run, "", history)
        for step, value in enumerate([float("nan"), 2.0, 5.0, 3.0]):
            logger.log_metrics({"val/mse": value, "val/delta_1.25": value}, step)
        summary = flatten_config(run.summary._as_dict())
    assert (summary["best/mse.min"], summary["best/delta_1.25.max"]) == (1, 5)
    assert summary["val/mse"] == 3


def test_monitor_sets_goal_and_summary_with_accumulation(toy):
    options = "trainer={monitor: val/mse, monitor_mode: max, accumulate_grad_batches: 2}"
    run = train(toy, [*OFFLINE, options, "run.validate_every=2", "run.test=false"])
    goals = {metric.name: metric.summary.max for metric in read_records(run, "metric")}
    assert (goals["best/mse"], goals["best/l1"]) == (True, False)
    rows = [decode_items(record.item) for record in read_records(run, "history")]
    best_scores = {row["trainer/global_step"]: row["best/mse"] for row in rows if "best/mse" in row}
    assert best_scores == dict.fromkeys([2, 4, 6], read_summary(run)["val/mse"])
    assert [row["trainer/global_step"] for row in rows if "train/loss" in row] == [2, 4, 6]


def test_table_has_scores_of_all_samples_and_images_of_first(staged):
    rows, files = read_table(staged, "test/samples")
    expected = read_csv(staged.path / "samples.csv")
    assert [(row["index"], row["mse"]) for row in rows] == [
        (int(row["index"]), float(row["mse"])) for row in expected
    ]
    assert [row["image/prediction"] is not None for row in rows] == [True] * 2 + [False] * 5
    with (
        Image.open(files[rows[1]["image/target"]["path"]]) as image,
        Image.open(staged.panels / "test/000001-target.png") as expected_image,
    ):
        assert image.tobytes() == expected_image.tobytes()
    assert len(read_table(staged, "depth-test/samples")[0]) == 7


def test_table_accepts_non_finite_scores_and_no_images(tmp_path):
    directory = RunDirectory(tmp_path)
    directory.write_scores({}, dict(enumerate({"psnr": float(x)} for x in ("nan", "inf", "3"))))
    with open_wandb_run(LoggingConfig(), tmp_path, "id") as run:
        log_sample_table(run, directory, 2)
    assert [row["psnr"] for row in read_table(tmp_path, "test/samples")[0]] == [None, None, 3]


def test_inputs_match_artifacts_of_earlier_stages_and_runs(staged, plain):
    def get_identities(artifacts):
        return [(artifact.name, artifact.digest) for artifact in artifacts]

    depth, paint = read_models(staged, is_input=False)
    assert json.loads(paint.metadata)["upstream"] == {"depth": depth.name}
    assert get_identities(read_models(staged, is_input=True)) == get_identities([depth])
    assert get_identities(read_models(plain, is_input=True)) == get_identities([depth, paint])


def test_offline_artifacts_refer_to_models_and_stage_files_in_run(staged):
    for artifact, stage in zip(read_models(staged, is_input=False), staged.stages, strict=True):
        (entry,) = artifact.manifest.contents
        assert (Path.from_uri(entry.ref), entry.local_path) == (stage.model, "")
    for artifact in read_records(staged, "artifact"):
        for entry in artifact.manifest.contents:
            assert entry.ref or Path(entry.local_path).is_relative_to(staged.path / "wandb")
    assert "WANDB_DATA_DIR" not in os.environ


def test_upload_model_stages_copy_that_sync_may_delete(plain):
    (artifact,) = read_models(plain, is_input=False)
    (entry,) = artifact.manifest.contents
    assert Path(entry.local_path).read_bytes() == plain.model.read_bytes()
    assert not plain.model.samefile(entry.local_path)


def test_repeated_command_copies_no_files(toy, staged):
    shutil.copytree(staged.path, "copy", ignore=shutil.ignore_patterns("wandb"))
    run = train(toy.with_name("staged.yaml"), [*OFFLINE, "run.dir=copy"])
    assert read_summary(run)["test/mse"] == staged.metrics["mse"]
    assert [artifact.type for artifact in read_records(run, "artifact")] == ["model"] * 2


def test_table_groups_runs_by_row(toy):
    rows = {"plain": {"label": "Plain", "preset": str(toy)}}
    Path("squares.yaml").write_text(json.dumps({"title": "Squares", "rows": rows}))
    _, report = reproduce("squares.yaml", [*OFFLINE, "seeds=3", "trainer.max_steps=1"])
    labels = read_labels(report.parent / "plain/seed3")
    assert labels[2:5] == ("table-squares", "plain", "plain-seed3")
    assert read_labels(report.parent)[2:5] == ("table-squares", "compare", "report")


def test_table_group_yields_to_command_line():
    job = plan_table("extrapolation", ["logging.group=mine"])[2][0]
    assert parse_overrides(job.overrides)["logging.group"] == "mine"
