"""Configure a Trainer for the machine: threads, workers, precision and strategy."""

import logging
import platform
import signal
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pytorch_lightning as pl
import torch
from lightning_fabric.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins import MixedPrecision
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import SIGTERMException
from torch import nn

from reangle.callbacks.checkpoints import AtomicCheckpointIO
from reangle.datamodules.worker_count import get_core_count, get_default_worker_count
from reangle.errors import TrainingInterruptedError
from reangle.experiments.config.schema import Experiment
from reangle.experiments.engine.distributed import DistributedContext
from reangle.experiments.engine.sync_batch_norm import TimmSyncBatchNorm
from reangle.networks.vit import find_vit_encoders

# Lightning warnings about deliberate choices: worker counts, frozen stages, resuming.
_IGNORED_WARNINGS = (
    ".*does not have many workers",
    ".*module.s. in eval mode",
    ".*resuming from a checkpoint that ended",
    ".*GPU available but not used",
    ".*`srun` command is available",
    ".*overridden `on_after_batch_transfer`",
    ".*isinstance.treespec, LeafSpec",
)


def get_worker_count(experiment: Experiment, context: DistributedContext) -> int:
    """Return `data.workers`, or by default up to 15 on a GPU and a quarter of the cores on CPU."""
    if experiment.data["workers"] is not None:
        return experiment.data["workers"]
    return get_default_worker_count(context.accelerator, context.local_world_size)


def describe_hardware(context: DistributedContext) -> dict[str, Any]:
    """Return the device name, thread count and PyTorch version, for run.json."""
    on_gpu = context.accelerator == "cuda"
    device = (
        torch.cuda.get_device_name() if on_gpu else f"{context.accelerator} {platform.machine()}"
    )
    return {"device": device, "threads": torch.get_num_threads(), "torch": str(torch.__version__)}


@contextmanager
def configure_runtime(experiment: Experiment, context: DistributedContext) -> Iterator[None]:
    """Set the thread count, silence Lightning and translate its exits, within the context."""
    previous_thread_count = torch.get_num_threads()
    core_count = get_core_count(context.local_world_size)
    free_core_count = max(1, core_count - get_worker_count(experiment, context))
    torch.set_num_threads(experiment.trainer.threads or min(previous_thread_count, free_core_count))
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            for pattern in _IGNORED_WARNINGS:
                warnings.filterwarnings("ignore", pattern)
            yield
    except SIGTERMException:  # before the first step; it would exit with status 0
        raise TrainingInterruptedError(signal.SIGTERM.value) from None
    except SystemExit as exit:
        if isinstance(exit.__context__, KeyboardInterrupt):  # Lightning converts Ctrl-C
            raise KeyboardInterrupt from None
        raise
    finally:
        torch.set_num_threads(previous_thread_count)


def apply_optimizations(
    module: pl.LightningModule, experiment: Experiment, context: DistributedContext
) -> None:
    """Apply `trainer.channels_last` and `trainer.compile` to `module` in place.

    Compilation takes minutes, so by default it is enabled only at `scale=paper`.
    """
    config, on_gpu = experiment.trainer, context.accelerator == "cuda"
    if _resolve_flag(config.channels_last, on_gpu):
        for layer in module.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                layer.to(memory_format=torch.channels_last)
    if _resolve_flag(config.compile, on_gpu and experiment.scale == "paper"):
        if encoders := find_vit_encoders(module):  # the blocks share one graph, built in seconds
            for block in (block for encoder in encoders for block in encoder.vit.blocks):
                block.compile(dynamic=False)
            return
        # Not `module.compile()`: under DDP, Lightning routes the whole step through that call.
        module.forward = torch.compile(module.forward)  # type: ignore[method-assign]


def get_training_precision(experiment: Experiment, context: DistributedContext) -> str:
    """Return `trainer.precision`, or by default "bf16" on hardware that computes in it, else "32".

    On a CPU, `scale=smoke` keeps float32, so that its results are comparable between machines.
    """
    if context.accelerator == "cpu":
        has_instructions = torch.cpu.get_capabilities().get("avx512_bf16", False)
        prefers_bf16 = has_instructions and experiment.scale != "smoke"
    else:
        prefers_bf16 = context.accelerator == "cuda" and torch.cuda.is_bf16_supported(False)
    return experiment.trainer.precision or ("bf16" if prefers_bf16 else "32")


def may_leave_parameters_unused(experiment: Experiment, module: pl.LightningModule) -> bool:
    """Return whether DDP must search each step for parameters that get no gradient."""
    if experiment.trainer.strategy != "auto":
        return experiment.trainer.strategy != "ddp"
    # Not inherited: a subclass may add parameters or drop a loss.
    return not vars(type(module)).get("uses_all_parameters", False)


def build_trainer(
    experiment: Experiment,
    context: DistributedContext,
    callbacks: Sequence[pl.Callback],
    loggers: Sequence[Logger],
    precision: str,
    find_unused: bool = False,
    **options: Any,
) -> pl.Trainer:
    """Build the Trainer for one stage, with its other `options`.

    `precision` is 32, bf16 or 16, and `find_unused` is DDP's `find_unused_parameters`.
    """
    is_distributed, on_gpu = context.world_size > 1, context.accelerator == "cuda"
    plugins: list[Any] = [TorchElasticEnvironment() if is_distributed else LightningEnvironment()]
    if is_distributed and on_gpu:
        plugins.append(TimmSyncBatchNorm())
    if precision == "16":  # on a CPU, `precision="16-mixed"` would select bf16
        plugins.append(MixedPrecision("16-mixed", context.accelerator))
    else:
        options["precision"] = "bf16-mixed" if precision == "bf16" else "32-true"
    accumulated_count = experiment.trainer.accumulate_grad_batches
    return pl.Trainer(
        accelerator=context.accelerator,
        devices=context.local_world_size,
        num_nodes=context.world_size // context.local_world_size,
        strategy=DDPStrategy(find_unused_parameters=find_unused) if is_distributed else "auto",
        plugins=[*plugins, AtomicCheckpointIO()],
        accumulate_grad_batches=accumulated_count,
        benchmark=on_gpu,
        callbacks=list(callbacks),
        logger=list(loggers),
        log_every_n_steps=experiment.logging.every,
        max_epochs=-1,  # a run is one epoch, which `TrainingLimit` ends
        val_check_interval=experiment.run.validate_every * accumulated_count,
        check_val_every_n_epoch=None,
        num_sanity_val_steps=0,
        use_distributed_sampler=False,
        inference_mode=False,  # a tensor cached while validating must be usable in training
        enable_checkpointing=any(isinstance(callback, ModelCheckpoint) for callback in callbacks),
        enable_progress_bar=False,
        enable_model_summary=False,
        enable_autolog_hparams=False,  # config.yaml has them
        default_root_dir=experiment.run.dir,
        **options,
    )


def _resolve_flag(configured: bool | None, default: bool) -> bool:
    return default if configured is None else configured
