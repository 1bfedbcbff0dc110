"""Read a table file and plan the training jobs for its rows."""

import itertools
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from reangle.errors import ReangleError
from reangle.experiments.config.compose import LIMIT_KEYS
from reangle.experiments.config.sources import (
    PACKAGE_DIRECTORY,
    find_yaml,
    format_override,
    format_suggestion,
    read_yaml,
)
from reangle.experiments.config.wandb_labels import format_label_overrides

TABLE_DIRECTORY = PACKAGE_DIRECTORY / "tables"


@dataclass
class TableRow:
    """One method in a table file."""

    label: str  # name shown in the report
    preset: str  # preset name, or a YAML file relative to the table file
    overrides: list[str] = field(default_factory=list)  # `key=value` overrides for this row
    repeats: int = 1  # number of seeds, unless `seeds=` is given


@dataclass
class Subjects:
    """Data directories passed on the command line. Every row is trained on each."""

    option: str  # command-line key that lists the directories, as `option=A,B`
    key: str  # config key that is set to each directory
    required: bool = True  # if false, the presets' default data is used when `option` is absent


@dataclass
class Table:
    """A parsed table file."""

    title: str  # heading of the report
    rows: dict[str, TableRow]  # by the name that `rows=` selects
    scales: dict[str, list[str]] = field(default_factory=dict)  # overrides for all rows, by scale
    subjects: Subjects | None = None  # data directories to repeat the rows on
    # The paper's scores, by row label and metric.
    published: dict[str, dict[str, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    """One training run: a subject, a row and a seed."""

    label: str
    preset: str
    overrides: list[str]
    row_index: int  # in the full table

    @property
    def command(self) -> str:
        """The shell command that trains this job."""
        return shlex.join(["reangle", "train", self.preset, *self.overrides])


def plan_table(name: str | Path, overrides: Iterable[str]) -> tuple[Table, Path, list[Job]]:
    """Return the table, its output directory, and a job for each subject, row and seed."""
    path = find_yaml(name, TABLE_DIRECTORY, "table")
    table = _read_table(path)
    overrides_by_key = {argument.partition("=")[0]: argument for argument in overrides}

    def pop_value(key: str, default: str) -> str:
        return overrides_by_key.pop(key, f"={default}").partition("=")[2]

    directory = Path(pop_value("run.dir", f"runs/table-{path.stem}")).expanduser().resolve()
    use_repeats = "seeds" not in overrides_by_key
    seeds = _parse_list(pop_value("seeds", pop_value("seed", "0")))
    row_names = [_select_row(table, item) for item in _parse_list(pop_value("rows", ""))]
    if not (seeds and all(seed.isdecimal() for seed in seeds)):
        raise ReangleError(f"seeds={','.join(seeds)}: expected integers >= 0, as in seeds=0,1,2")
    for unknown in set(row_names) - table.rows.keys():
        raise ReangleError(
            f"{path.stem} has no row {unknown}; {format_suggestion(unknown, table.rows)}"
        )
    subjects: dict[str, list[str]] = {"": []}
    if table.subjects and (table.subjects.required or table.subjects.option in overrides_by_key):
        subjects = _build_subject_overrides(
            table.subjects, _parse_list(pop_value(table.subjects.option, ""))
        )
    scale_overrides = table.scales.get(
        overrides_by_key.get("scale", "=small").partition("=")[2], []
    )
    if overrides_by_key.keys() & set(LIMIT_KEYS):
        scale_overrides = [
            argument for argument in scale_overrides if not argument.startswith(LIMIT_KEYS)
        ]

    jobs = []
    row_seeds = [
        (key, int(seed) + repeat)
        for key, seed in itertools.product(dict.fromkeys(row_names or table.rows), seeds)
        for repeat in range(table.rows[key].repeats if use_repeats else 1)
    ]
    for subject, (key, seed) in itertools.product(subjects, row_seeds):
        row = table.rows[key]
        run_overrides = [f"seed={seed}", f"run.dir={directory / subject / key / f'seed{seed}'}"]
        job_type = f"{subject}-{key}" if subject else key
        job_overrides = [
            *format_label_overrides(
                group=directory.name, job_type=job_type, name=f"{job_type}-seed{seed}"
            ),
            *scale_overrides,
            *row.overrides,
            *subjects[subject],
            *overrides_by_key.values(),
            *run_overrides,
        ]
        label = f"{row.label} ({subject})" if subject else row.label
        row_index = list(subjects).index(subject) * len(table.rows) + list(table.rows).index(key)
        jobs.append(Job(label, row.preset, job_overrides, row_index))
    return table, directory, jobs


@contextmanager
def report_config_errors(path: Path) -> Iterator[None]:
    """Convert OmegaConf's validation errors to a `ReangleError` that names `path` and the key."""
    try:
        yield
    except OmegaConfBaseException as error:
        raise ReangleError(f"{path}: {error.full_key}: {str(error).splitlines()[0]}") from None


def _read_table(path: Path) -> Table:
    with report_config_errors(path):
        table = OmegaConf.to_object(_merge_table_files(path, ()))
    assert isinstance(table, Table)
    if not table.rows:
        raise ReangleError(f"{path}: has no rows")
    return table


def _merge_table_files(path: Path, extended_by: tuple[Path, ...]) -> DictConfig:
    """Merge `path` over the table that it extends. A null row removes the inherited one."""
    if path.resolve() in extended_by:
        raise ReangleError(f"{path}: extends itself")
    values = read_yaml(path)
    merged: Any = OmegaConf.structured(Table)
    if (parent := values.pop("extends", None)) is not None:
        parent_path = find_yaml(str(parent), TABLE_DIRECTORY, "table", path.parent)
        merged = _merge_table_files(parent_path, (*extended_by, path.resolve()))
    if not isinstance(rows := values.get("rows", {}), dict):
        raise ReangleError(f"{path}: rows={rows!r}: expected a mapping from names to rows")
    for key, row in list(rows.items()):
        if row is None:
            if parent is None or key not in merged.rows:
                raise ReangleError(f"{path}: rows.{key}=null: there is no such row to remove")
            del rows[key], merged.rows[key]
        elif isinstance(row, dict) and Path(str(row.get("preset"))).suffix:
            row["preset"] = str(path.parent.resolve() / row["preset"])
    with report_config_errors(path):
        merged.merge_with(values)
    return merged


def _select_row(table: Table, item: str) -> str:
    """Return the row name for an item of `rows=`. A YAML file is first added as a row."""
    if Path(item).suffix.lower() not in (".yaml", ".yml"):
        return item
    path = Path(item).expanduser().resolve()
    if table.rows.setdefault(path.stem, TableRow(path.stem, str(path))).preset != str(path):
        raise ReangleError(f"rows={item}: another row is named {path.stem}; rename the file")
    if sum(row.label == table.rows[path.stem].label for row in table.rows.values()) > 1:
        raise ReangleError(f"rows={item}: another row is labelled {path.stem}; rename the file")
    return path.stem


def _parse_list(text: str) -> list[str]:
    items = (item.strip() for item in text.removeprefix("[").removesuffix("]").split(","))
    return list(dict.fromkeys(filter(None, items)))


def _build_subject_overrides(subjects: Subjects, paths: list[str]) -> dict[str, list[str]]:
    directories = [Path(item).expanduser().resolve() for item in paths]
    if not directories:
        raise ReangleError(f"{subjects.option} is not set: expected {subjects.option}=DIR,DIR,...")
    if len({directory.name for directory in directories}) < len(directories):
        raise ReangleError(f"{subjects.option}={','.join(paths)}: expected distinct base names")
    for directory in directories:
        if not directory.is_dir():
            raise ReangleError(f"{directory}: no such directory")
    return {directory.name: [format_override(subjects.key, directory)] for directory in directories}
