"""`reangle sweep`: run the trials that Optuna selects, each in its own `reangle train` process."""

import signal
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import optuna
from omegaconf import OmegaConf
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from reangle.errors import ReangleError, TrainingInterruptedError
from reangle.experiments.config.compose import UnknownKeyError, compose_plan, is_integer_key
from reangle.experiments.config.sources import SWEEP_DIRECTORY, find_yaml
from reangle.experiments.config.sweep_file import Sweep, read_sweep
from reangle.experiments.config.wandb_labels import format_label_overrides
from reangle.experiments.engine.run_directory import RunDirectory, read_csv, write_csv, write_text
from reangle.experiments.engine.trial_process import TrialProcess
from reangle.experiments.reporting.sweeps import STUDY_FILE, format_parameters
from reangle.signals import STOP_SIGNALS, raise_on_stop_signal

_POLL_SECONDS = 0.5


@raise_on_stop_signal()
def sweep(
    name: str | Path,
    overrides: Iterable[str] = (),
    *,
    out: Path | None = None,
    workers: int = 1,
    count: int | None = None,
) -> Path:
    """Run or resume a sweep until it has `count` trials. Return the best trial's config path."""
    path = find_yaml(name, SWEEP_DIRECTORY, "sweep")
    directory = (out or Path("runs", f"sweep-{path.stem}")).resolve()
    spec, overrides = read_sweep(path), list(overrides)
    for argument in overrides:
        if (key := argument.partition("=")[0]) in ("run.dir", *spec.space):
            raise ReangleError(f"{key}: is set by the sweep; use --out for the output directory")
    result_paths = (directory / name for name in ("best.yaml", "trials.csv", "run.json"))
    if any(file.exists() for file in result_paths) and not (directory / STUDY_FILE).exists():
        raise ReangleError(f"{directory}: has results but no {STUDY_FILE}; choose another --out")
    _convert_integer_ranges(spec, [*spec.overrides, *overrides])
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with RunDirectory(directory).lock():
        runner = _SweepRunner(spec, [*spec.overrides, *overrides], directory, count or spec.run_cap)
        with ThreadPoolExecutor(workers) as pool:
            try:
                futures = [
                    pool.submit(runner.run_worker, worker_index, workers)
                    for worker_index in range(workers)
                ]
                for future in as_completed(futures):
                    future.result()
            finally:
                runner.stop_event.set()
        runner.write_results()
    if not (directory / "best.yaml").exists():
        raise ReangleError(f"{directory / 'trials.csv'}: no trial finished; it lists the causes")
    return directory / "best.yaml"


class _SweepRunner:
    def __init__(
        self, spec: Sweep, overrides: list[str], directory: Path, count: int | None
    ) -> None:
        self.spec, self.overrides, self.directory = spec, overrides, directory
        self.lock, self.stop_event = threading.Lock(), threading.Event()
        self.grid = spec.expand_grid() if spec.method == "grid" else None
        self.count = count if self.grid is None else min(count or len(self.grid), len(self.grid))
        _check_keys(spec, overrides)
        storage = JournalStorage(JournalFileBackend(str(directory / STUDY_FILE)))
        self.study = optuna.create_study(
            storage=storage,
            study_name="sweep",
            direction="maximize" if spec.maximize else "minimize",
            pruner=spec.pruner,
            load_if_exists=True,
        )
        self.study.sampler = spec.create_sampler(seed=len(self.study.trials))
        space = {
            k: optuna.distributions.distribution_to_json(distribution)
            for k, distribution in spec.space.items()
        }
        identity = [spec.preset, overrides, spec.method, spec.metric, spec.maximize, space]
        if self.study.trials and self.study.user_attrs["identity"] != identity:
            raise ReangleError(f"{directory}: holds a different sweep; choose another --out")
        self.study.set_user_attr("identity", identity)
        # The journal holds this study alone, so a trial's number is also its id.
        running = self.study.get_trials(states=[TrialState.RUNNING])
        self.interrupted = [optuna.Trial(self.study, trial.number) for trial in running]

    def run_worker(self, worker_index: int, worker_count: int) -> None:
        """Run trials until none remain or the sweep is stopped."""
        while not self.stop_event.is_set() and (trial := self._acquire_trial()):
            state, outcome = self._run_trial(trial, worker_index, worker_count)
            if state == TrialState.RUNNING:
                return
            with self.lock:
                if state == TrialState.FAIL:
                    trial.set_user_attr("error", outcome)
                self.study.tell(trial, outcome if state == TrialState.COMPLETE else None, state)
                self.write_results()
                description = " ".join(format_parameters(trial.params))
                print(
                    f"trial {trial.number} ({description}): {state.name.lower()}, {outcome}",
                    flush=True,
                )

    def write_results(self) -> None:
        """Write trials.csv and, once a trial has completed, best.yaml."""
        rows: list[list[Any]] = [["trial", "state", self.spec.metric, *self.spec.space, "error"]]
        for trial in self.study.trials:
            values = (trial.value, *map(trial.params.get, self.spec.space))
            error = trial.user_attrs.get("error")
            rows.append([trial.number, trial.state.name.lower(), *values, error])
        write_csv(self.directory / "trials.csv", rows)
        if self.study.get_trials(states=[TrialState.COMPLETE]):
            config = self._get_trial_directory(self.study.best_trial.number).config
            for section in (config, *config.get("stages", {}).values()):
                section.pop("name")  # restore the default run.dir and run.test
                for key in ("dir", "test"):
                    section.get("run", {}).pop(key, None)
                for key in ("group", "job_type", "name"):  # a new run is not part of the sweep
                    section.get("logging", {}).pop(key, None)
            write_text(self.directory / "best.yaml", OmegaConf.to_yaml(config))

    def _acquire_trial(self) -> optuna.Trial | None:
        with self.lock:
            if self.interrupted:
                return self.interrupted.pop(0)
            started_count = len(self.study.trials)
            if self.count is not None and started_count >= self.count:
                return None
            if self.grid is not None:
                self.study.enqueue_trial(self.grid[started_count])
            return self.study.ask(self.spec.space)

    def _get_trial_directory(self, number: int) -> RunDirectory:
        return RunDirectory(self.directory / f"trial-{number:03d}")

    def _run_trial(
        self, trial: optuna.Trial, worker_index: int, worker_count: int
    ) -> tuple[TrialState, Any]:
        """Train one trial, polling its metric. Its state stays RUNNING if the sweep is stopped."""
        run, spec = self._get_trial_directory(trial.number), self.spec
        labels = {"group": self.directory.name, "job_type": "sweep"} | spec.wandb_labels
        overrides = [
            "run.test=false",
            *format_label_overrides(**labels),
            *self.overrides,
            *format_parameters(trial.params),
            f"run.dir={run.path}",
        ]
        log_path = run.path.with_suffix(".log")
        arguments = ["train", spec.preset, *overrides]
        process = TrialProcess(arguments, log_path, worker_index, worker_count)
        with self.lock:  # starting a process patches `multiprocessing`
            process.start()
        reported_count, exit_code = len(self.study.trials[trial.number].intermediate_values), None
        while exit_code is None:
            if self.stop_event.wait(_POLL_SECONDS):
                return self._terminate_trial(process, TrialState.RUNNING, None)
            exit_code = self._read_exit_code(process)
            for value in _read_metric_values(run, spec.metric)[reported_count:]:
                reported_count += 1
                trial.report(value, reported_count)
                if trial.should_prune() and exit_code is None:
                    return self._terminate_trial(process, TrialState.PRUNED, value)
        for signal_number in (signal.SIGINT, *STOP_SIGNALS):
            if exit_code in (128 + signal_number, -signal_number):
                raise TrainingInterruptedError(signal_number.value)
        if exit_code:
            lines = log_path.read_text(errors="replace").strip().splitlines()
            return TrialState.FAIL, f"exit {exit_code}: {''.join(lines[-1:])}"
        if not (values := _read_metric_values(run, spec.metric)):
            return TrialState.FAIL, f"{spec.metric} was never logged"
        return TrialState.COMPLETE, values[-1]

    def _read_exit_code(self, process: TrialProcess) -> int | None:
        with self.lock:  # `start` polls every process, and an exit code can be read only once
            return process.exitcode

    def _terminate_trial(
        self, process: TrialProcess, state: TrialState, outcome: Any
    ) -> tuple[TrialState, Any]:
        process.terminate()
        wait([process.sentinel])
        return state, outcome


def _convert_integer_ranges(spec: Sweep, overrides: list[str]) -> None:
    """Sample integers for an int key whose range YAML parsed as floats, such as 1e3 to 1e5."""
    for key, values in spec.space.items():
        if not isinstance(values, optuna.distributions.FloatDistribution):
            continue
        numbers = values.low, values.high, float(values.step or 1)
        if all(number.is_integer() for number in numbers) and is_integer_key(
            spec.preset, overrides, key, values.high
        ):
            low, high, step = map(int, numbers)
            spec.space[key] = optuna.distributions.IntDistribution(low, high, values.log, step)


def _check_keys(spec: Sweep, overrides: list[str]) -> None:
    """Raise for an unknown key, which would fail every trial. Invalid values fail per trial."""
    compose_plan(spec.preset, overrides)
    example = optuna.create_study().ask(spec.space).params
    try:
        compose_plan(spec.preset, [*overrides, *format_parameters(example)])
    except UnknownKeyError:
        raise
    except ReangleError:
        return


def _read_metric_values(run: RunDirectory, metric: str) -> list[float]:
    return [
        float(row["value"]) for row in read_csv(run.stages[-1].history) if row["name"] == metric
    ]
