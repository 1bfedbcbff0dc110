"""The typed config of one training stage. docs/reference/config.md lists the keys."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reangle.errors import ReangleError

SCALES = ("smoke", "small", "paper")
WANDB_MODES = ("offline", "online", "disabled")
STRATEGIES = ("auto", "ddp", "ddp_find_unused_parameters_true")
MAX_WANDB_LABEL_LENGTH = 64  # of a tag or a job type
# Prefixes of keys that control placement, logging and scoring, not what is learned.
RUNTIME_KEYS = (
    "name",
    "upstream.",  # upstream runs are compared by content hash
    "run.",
    "logging.",
    "metrics.",
    "data.workers",
    "data.val_samples",
    "data.test_samples",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.threads",
    "trainer.strategy",
    "trainer.profiler",
    "trainer.loggers",
)


@dataclass
class TrainerConfig:
    """The training limit, hardware, and the options of Lightning's Trainer."""

    max_steps: int | None = None  # limit in steps; setting one limit alone clears the other
    max_minutes: float | None = None  # limit in minutes of training time
    accelerator: str = "auto"  # cpu, cuda or mps; auto selects cuda if available, else cpu
    devices: int | None = None  # processes on this machine; null: the launcher's count, or 1
    threads: int | None = None  # PyTorch threads per process; null: derived from the core count
    precision: str | None = None  # 32, bf16 or 16; null: bf16 on hardware that computes in it
    channels_last: bool | None = None  # channels-last convolution weights; null: on with CUDA
    compile: bool | None = None  # use torch.compile; null: on with CUDA at scale=paper
    # With several processes: ddp, or ddp_find_unused_parameters_true; auto: by the module.
    strategy: str = "auto"
    accumulate_grad_batches: int = 1  # batches of data.batch_size samples in each step
    overfit_batches: int = 0  # repeat this many training batches; 0 uses all the data
    profiler: str | None = None  # simple, advanced or pytorch; writes to the run's profile/
    ema_decay: float | None = None  # validate and save a moving average of the weights
    monitor: str | None = None  # save the weights with the best value of this, such as val/mse
    monitor_mode: str | None = None  # min or max; null: derived from the metric's name
    early_stop_after: int | None = None  # stop after this many validations without a new best
    # Additional Lightning callbacks, each as {class_path: ..., init_args: {...}}.
    callbacks: list[Any] = field(default_factory=list)
    loggers: list[Any] = field(default_factory=list)  # additional Lightning loggers, likewise

    def __post_init__(self) -> None:
        if self.ema_decay is not None and not 0 < self.ema_decay < 1:
            raise ReangleError(f"trainer.ema_decay={self.ema_decay}: expected above 0 and below 1")
        if self.monitor is not None and not self.monitor.startswith("val/"):
            raise ReangleError(
                f"trainer.monitor={self.monitor}: expected a validation metric, such as val/mse"
            )
        for key in ("early_stop_after", "monitor_mode"):
            if self.monitor is None and (value := getattr(self, key)) is not None:
                raise ReangleError(
                    f"trainer.{key}={value}: expected trainer.monitor too, such as val/mse"
                )
        for key in ("callbacks", "loggers"):
            for entry in getattr(self, key):
                if not _is_class_entry(entry):
                    raise ReangleError(
                        f"trainer.{key}: has the entry {entry}; expected"
                        " {class_path: package.Class}, with an optional mapping init_args"
                    )


def _is_class_entry(entry: Any) -> bool:
    return (
        isinstance(entry, dict)
        and entry.keys() <= {"class_path", "init_args"}
        and isinstance(entry.get("class_path"), str)
        and isinstance(entry.get("init_args", {}), dict)
    )


@dataclass
class RunConfig:
    """The run directory and when it is written."""

    dir: str | None = None  # the run directory; null: runs/NAME
    checkpoint_every: int = 200  # steps between checkpoints
    validate_every: int = 500  # steps between validation passes
    test: bool = True  # score the test split when training ends
    quantize: bool = False  # store the large tensors of model.safetensors as int8


@dataclass
class MetricsConfig:
    """The optional test metrics."""

    lpips: str | None = "vgg"  # LPIPS backbone: vgg, alex or squeeze; null disables LPIPS
    lpips_samples: int | None = None  # compute LPIPS on the first N test samples; null: all


@dataclass
class LoggingConfig:
    """Logging to W&B, history.csv and the terminal."""

    wandb: str = "offline"  # W&B mode: offline, online or disabled; only online uploads data
    entity: str | None = None  # W&B team or user; null: WANDB_ENTITY, or the account's default
    project: str | None = None  # W&B project; null: WANDB_PROJECT, or reangle
    group: str | None = None  # W&B group; null: WANDB_RUN_GROUP, or the value of `name`
    job_type: str | None = None  # W&B job type; null: WANDB_JOB_TYPE, or train
    name: str | None = None  # W&B run name; null: WANDB_NAME, or the run directory's name
    tags: list[str] = field(default_factory=list)  # W&B tags; empty: WANDB_TAGS
    upload_model: bool | None = None  # put the weights in the W&B artifact; null: only online
    every: int = 20  # steps between logged training values
    pictures: int = 8  # samples in each image panel
    progress_bar: bool = True  # show a progress bar in the terminal


@dataclass
class Experiment:
    """The complete config of one training stage."""

    name: str = ""  # name of the run or stage; defaults to the preset's name
    scale: str = "small"  # model size and schedule: smoke, small or paper
    seed: int = 0  # seed of the initial weights and the training data
    assets: str | None = None  # directory of motion, clothes, characters and panoramas
    init: str | None = None  # run or model file that provides the initial weights
    upstream: dict[str, str] = field(default_factory=dict)  # trained run for each upstream stage
    # `name` selects the LightningModule, whose `Config` declares the other keys.
    module: dict[str, Any] = field(default_factory=dict)
    # `name` selects the DataModule, whose `Config` declares the other keys.
    data: dict[str, Any] = field(default_factory=dict)
    trainer: TrainerConfig = field(default_factory=TrainerConfig)  # training limit and hardware
    run: RunConfig = field(default_factory=RunConfig)  # run directory, checkpoints and testing
    metrics: MetricsConfig = field(default_factory=MetricsConfig)  # optional test metrics
    logging: LoggingConfig = field(default_factory=LoggingConfig)  # W&B and terminal output

    def __post_init__(self) -> None:
        choices = {
            "trainer.accelerator": (self.trainer.accelerator, ("auto", "cpu", "cuda", "mps")),
            "trainer.precision": (self.trainer.precision, (None, "32", "bf16", "16")),
            "trainer.strategy": (self.trainer.strategy, STRATEGIES),
            "trainer.profiler": (self.trainer.profiler, (None, "simple", "advanced", "pytorch")),
            "trainer.monitor_mode": (self.trainer.monitor_mode, (None, "min", "max")),
            "metrics.lpips": (self.metrics.lpips, (None, "vgg", "alex", "squeeze")),
            "logging.wandb": (self.logging.wandb, WANDB_MODES),
        }
        for key, (choice, allowed) in choices.items():
            if choice not in allowed:
                names = ", ".join(name or "null" for name in allowed)
                raise ReangleError(f"{key}={choice}: choose one of {names}")
        positive_values = {
            "trainer.max_steps": self.trainer.max_steps,
            "trainer.max_minutes": self.trainer.max_minutes,
            "trainer.devices": self.trainer.devices,
            "trainer.threads": self.trainer.threads,
            "trainer.accumulate_grad_batches": self.trainer.accumulate_grad_batches,
            "trainer.early_stop_after": self.trainer.early_stop_after,
            "run.checkpoint_every": self.run.checkpoint_every,
            "run.validate_every": self.run.validate_every,
            "metrics.lpips_samples": self.metrics.lpips_samples,
            "logging.every": self.logging.every,
        }
        for key, value in positive_values.items():
            if value is not None and not value > 0:
                raise ReangleError(f"{key}={value}: expected a number greater than 0")
        non_negative_values = {
            "seed": self.seed,
            "trainer.overfit_batches": self.trainer.overfit_batches,
            "logging.pictures": self.logging.pictures,
        }
        for key, value in non_negative_values.items():
            if value < 0:
                raise ReangleError(f"{key}={value}: expected 0 or greater")
        for tag in self.logging.tags:
            if not 0 < len(tag) <= MAX_WANDB_LABEL_LENGTH:
                raise ReangleError(
                    f"logging.tags has {tag!r}: expected 1 to {MAX_WANDB_LABEL_LENGTH} characters"
                )
        if self.trainer.max_steps is None and self.trainer.max_minutes is None:
            raise ReangleError(
                "trainer.max_steps=null: expected a limit, or set trainer.max_minutes"
            )


@dataclass(frozen=True)
class Plan:
    """The stages that one `reangle train` command runs."""

    name: str  # of the run
    directory: Path  # the run directory
    stages: list[Experiment]  # in training order
    is_staged: bool  # if false, the only stage runs in `directory`, not in a subdirectory
