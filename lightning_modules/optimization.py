"""The optimiser, and a learning-rate schedule that follows the Trainer's limits."""

import inspect
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import Timer
from torch import nn

from reangle.errors import ReangleError
from reangle.lightning_modules.arguments import import_class, instantiate_class
from reangle.networks.vit import find_vit_encoders

SCHEDULES = ("cosine", "halving", "constant")


@dataclass
class OptimizerConfig:
    """The optimiser and its learning-rate schedule."""

    lr: float = 1e-3  # peak learning rate
    betas: tuple[float, float] = (0.9, 0.999)  # decay rates of Adam's moment estimates
    weight_decay: float = 0.0  # decoupled in AdamW, so 0 is plain Adam
    lr_scale: dict[str, float] = field(default_factory=dict)  # multiplier of lr, by parameter group
    layer_decay: float = 1.0  # a ViT block's learning rate over that of the next block
    clip_norm: float | None = None  # maximum gradient norm of each parameter group
    schedule: str = "cosine"  # cosine, halving or constant
    warmup: float = 0.03  # fraction of the run with linear warm-up, for schedule=cosine
    halve_every: int = 50_000  # interval in steps, for schedule=halving
    class_path: str = "torch.optim.AdamW"  # the optimiser: package.Class or FILE.py:Class
    init_args: dict[str, Any] = field(default_factory=dict)  # its other constructor arguments

    def __post_init__(self) -> None:
        if self.schedule not in SCHEDULES:
            raise ReangleError(
                f"module.optimizer.schedule={self.schedule}: expected one of {', '.join(SCHEDULES)}"
            )
        for key in ("lr", "halve_every", "clip_norm"):
            if (value := getattr(self, key)) is not None and value <= 0:
                raise ReangleError(f"module.optimizer.{key}={value}: expected {key} > 0")
        if not 0 <= self.warmup < 1:
            raise ReangleError(
                f"module.optimizer.warmup={self.warmup}: expected at least 0 and below 1"
            )
        if not 0 < self.layer_decay <= 1:
            raise ReangleError(
                f"module.optimizer.layer_decay={self.layer_decay}: expected above 0 and at most 1"
            )

    def compute_lr_factor(self, step: int, progress: float) -> float:
        """Return the learning rate over its peak, at `step` and at `progress` from 0 to 1."""
        if self.schedule == "constant":
            return 1.0
        if self.schedule == "halving":
            return 0.5 ** (step // self.halve_every)
        if progress < self.warmup:
            return 0.1 + 0.9 * progress / self.warmup
        return 0.5 + 0.5 * math.cos(math.pi * (progress - self.warmup) / (1 - self.warmup))


def build_parameter_groups(
    config: OptimizerConfig, module: nn.Module, named_groups: Mapping[str, Iterable[nn.Parameter]]
) -> list[dict[str, Any]]:
    """Return the optimiser's groups: one for each name, split by ViT layer in `module`."""
    if unknown := config.lr_scale.keys() - named_groups.keys():
        raise ReangleError(
            f"module.optimizer.lr_scale.{min(unknown)}: unknown parameter group; "
            f"expected one of {', '.join(named_groups)}"
        )
    depths: dict[nn.Parameter, int] = {}
    for encoder in find_vit_encoders(module):
        depths |= encoder.get_layer_depths()
    groups = []
    for name, parameters in named_groups.items():
        by_depth: dict[int, list[nn.Parameter]] = {0: []}
        for parameter in parameters:
            if parameter.requires_grad:
                by_depth.setdefault(depths.get(parameter, 0), []).append(parameter)
        for depth, group_parameters in by_depth.items():
            lr = config.lr * config.lr_scale.get(name, 1.0) * config.layer_decay**depth
            groups.append({"name": name, "params": group_parameters, "lr": lr, "peak_lr": lr})
    return groups


def build_optimizer(
    config: OptimizerConfig, groups: list[dict[str, Any]], can_fuse: bool
) -> torch.optim.Optimizer:
    """Build `config.class_path`, with `betas` and `weight_decay` if its constructor has them."""
    key = "module.optimizer"
    optimizer_class = import_class(f"{key}.class_path", config.class_path, torch.optim.Optimizer)
    accepted_names = inspect.signature(optimizer_class).parameters
    options: dict[str, Any] = {"lr": config.lr}
    if "betas" in accepted_names:
        options["betas"] = config.betas
    if "weight_decay" in accepted_names or config.weight_decay:
        options["weight_decay"] = config.weight_decay
    if optimizer_class is torch.optim.AdamW and not {"foreach", "fused"} & config.init_args.keys():
        options |= {"foreach": not can_fuse, "fused": can_fuse}
    options |= config.init_args
    return instantiate_class(f"{key}.init_args", optimizer_class, groups, **options)


def match_state_layout(optimizer: torch.optim.Optimizer) -> None:
    """Give each state tensor the strides of its parameter, as the fused kernels assume.

    They differ if a run is resumed with another `trainer.channels_last`.
    """
    for parameter, state in optimizer.state.items():
        for name, value in state.items():
            is_per_element = isinstance(value, torch.Tensor) and value.shape == parameter.shape
            if is_per_element and value.stride() != parameter.stride():
                state[name] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)


def measure_progress(trainer: pl.Trainer) -> float | None:
    """Return the completed fraction of the Trainer's nearest limit, or None if it has no limit.

    All ranks must call this: they use rank 0's clock, so that their learning rates are equal.
    """
    fractions = []
    if 0 < (step_count := trainer.estimated_stepping_batches) < math.inf:
        fractions.append(trainer.global_step / step_count)
    for timer in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(timer, Timer) and (remaining := timer.time_remaining()) is not None:
            elapsed = timer.time_elapsed()
            fraction = elapsed / (elapsed + remaining) if remaining > 0 else 1.0
            is_equal = getattr(timer, "is_equal_across_ranks", False)
            fractions.append(fraction if is_equal else trainer.strategy.broadcast(fraction))
    return min(1.0, max(fractions)) if fractions else None


class LearningRateSchedule(pl.Callback):
    """Sets `module.progress` and the next step's learning rate, and validates at `max_steps`.

    Unlike an `LRScheduler` it has no state, so a resumed run follows a limit that has changed.
    """

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        for optimizer in trainer.optimizers:
            if any(group.get("fused") for group in optimizer.param_groups):
                match_state_layout(optimizer)
        self._update_rates(trainer, module)

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, *_: Any) -> None:
        self._update_rates(trainer, module)
        if trainer.global_step == trainer.max_steps:
            trainer.should_stop = True  # otherwise Lightning ends mid-epoch without validating

    def _update_rates(self, trainer: pl.Trainer, module: Any) -> None:
        config: OptimizerConfig = module.config.optimizer
        progress = measure_progress(trainer)
        module.progress = progress or 0.0
        if trainer.lr_scheduler_configs:  # `configure_optimizers` was replaced
            return
        if progress is None and config.schedule == "cosine":
            raise ReangleError(
                "module.optimizer.schedule=cosine: expected a Trainer with max_steps, max_epochs"
                " or max_time; without a limit, use constant or halving"
            )
        factor = config.compute_lr_factor(trainer.global_step, module.progress)
        for optimizer in trainer.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = factor * group.setdefault("peak_lr", group["lr"])
