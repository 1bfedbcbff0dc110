"""The base LightningModule: the training step, the optimiser and its schedule."""

import inspect
from abc import ABCMeta
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any, ClassVar

import pytorch_lightning as pl
import torch
from jaxtyping import Float
from lightning_utilities import apply_to_collection
from torch import Tensor, nn

from reangle.compact import expand_batch
from reangle.errors import ReangleError
from reangle.lightning_modules.arguments import (
    Upstream,
    describe_model,
    parse_config,
    require_data_keys,
    resolve_upstream,
    serialize_config,
)
from reangle.lightning_modules.optimization import (
    LearningRateSchedule,
    OptimizerConfig,
    build_optimizer,
    build_parameter_groups,
)
from reangle.lightning_modules.replay import ReplayBuffer, ReplayConfig
from reangle.lightning_modules.trainer_checks import check_trainer
from reangle.metrics.views import score_views
from reangle.visualization.panels import build_view_panels

Losses = dict[str, Float[Tensor, ""]]


class _MethodModuleType(ABCMeta):
    """Runs before and after the constructor of any subclass."""

    def __call__(cls: Any, *args: Any, **kwargs: Any) -> Any:
        """Convert `config` and `upstream` from primitives, and record the initial weights."""
        bound = inspect.signature(cls.__init__).bind(None, *args, **kwargs)
        arguments = bound.arguments
        if "config" in arguments:
            arguments["config"] = parse_config(cls.Config, arguments["config"], "module")
        if arguments.get("upstream"):
            arguments["upstream"] = resolve_upstream(arguments["upstream"])
        module = super().__call__(*bound.args[1:], **bound.kwargs)
        module.initial_weight_sample = _sample_weights(module)
        return module


class MethodModule(pl.LightningModule, metaclass=_MethodModuleType):
    """A trainable method. A subclass sets `self.model` in its constructor and implements `losses`.

    A GAN also sets `self.discriminator` and implements `discriminator_losses`. Both networks train
    on one forward pass, as in pix2pixHD. Adam is element-wise, so two parameter groups are
    equivalent to two optimisers: each batch is one step, with one backward pass for DDP.
    """

    @dataclass
    class Config:
        # the optimiser and its learning-rate schedule
        optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
        replay: ReplayConfig = field(default_factory=ReplayConfig)  # reuse of earlier samples

    model: nn.Module  # the inference model, which is saved as model.safetensors
    discriminator: nn.Module | None
    needs: ClassVar[tuple[str, ...]] = ()
    # Whether every step trains every parameter, so DDP need not search. A subclass must repeat it.
    uses_all_parameters: ClassVar[bool] = False
    # Set in a module that has no architecture of its own: `upstream["init"]` is then the model
    # that `init=` names, or by default this one.
    default_init_path: ClassVar[Path | None] = None

    def __init__(self, config: Any, upstream: Upstream) -> None:
        """`upstream` has a model for each required stage. Store stage `s` as `self.model.s`."""
        super().__init__()
        values = serialize_config(config)
        require_data_keys(values)
        for name in self.get_upstream_stages(config):
            if name not in upstream:
                raise ReangleError(f"upstream.{name}: missing; expected a trained model or run")
        descriptions = {name: describe_model(model) for name, model in upstream.items()}
        self.save_hyperparameters({"config": values, "upstream": descriptions})
        self.config = config
        self.discriminator = None
        self._replay: ReplayBuffer | None = None
        self.progress = 0.0  # from 0 to 1 over the run, by steps or by training time
        self.sends_losses_to_loggers = True  # `LossLog` sends their means instead
        # `Trainer.fit` loads pretrained weights only if the weights still match this.
        self.initial_weight_sample: list[list[float]] | None = None
        # A plain dict excludes these from checkpoints, DDP and `train()`.
        self.frozen: dict[str, nn.Module] = {}

    @property
    def saved_model(self) -> nn.Module:
        """The network whose weights model.safetensors holds."""
        return self.model

    @classmethod
    def get_upstream_stages(cls, config: Any) -> tuple[str, ...]:
        """Return the names of the required stages. Override this if they depend on `config`."""
        return cls.needs

    def load_pretrained(self) -> None:
        """Load pretrained weights into `self.model`. Only a new run calls this."""

    def loss_networks(self) -> dict[str, nn.Module]:
        """Load the frozen networks for the losses, which access them as `self.frozen[name]`."""
        return {}

    def parameter_groups(self) -> Mapping[str, Iterable[nn.Parameter]]:
        """Return the model's parameters, grouped by the keys of `optimizer.lr_scale`."""
        return {"model": self.model.parameters()}

    def augment_batch(self, batch: Any) -> Any:
        """Return an augmented version of a batch of replayed samples."""
        return batch

    def forward(self, batch: Any) -> Any:
        return self.model(batch)

    def losses(self, batch: Any, outputs: Any) -> Losses:
        """Return the weighted terms of the model's loss, given the `outputs` of `forward`."""
        raise NotImplementedError

    def discriminator_losses(self, batch: Any, outputs: Any) -> Losses:
        """Return the weighted terms of the discriminator's loss. `outputs` is detached."""
        raise NotImplementedError

    def predict(self, batch: Any) -> Mapping[str, Any]:
        """Return the outputs to score and visualise: a `Prediction` for single-image methods."""
        return self(batch)

    def scores(self, batch: Any, prediction: Any) -> dict[str, Float[Tensor, " b"]]:
        """Return each metric for each sample; NaN where it is undefined."""
        return score_views(batch, prediction)

    def image_pairs(self, batch: Any, prediction: Any) -> dict[str, tuple[Tensor, Tensor]]:
        """Return the (image, target) pairs for LPIPS, keyed by the suffix of the metric's name."""
        if "image" in prediction and "target_image" in batch:
            return {"": (prediction["image"].clamp(0, 1), batch["target_image"])}
        return {}

    def pictures(self, batch: Any, prediction: Any) -> dict[str, Float[Tensor, "b 3 h w"]]:
        """Return the columns of the logged image panels, keyed by title."""
        return build_view_panels(batch, prediction)

    def configure_callbacks(self) -> list[pl.Callback]:
        return [LearningRateSchedule()]

    def setup(self, stage: str) -> None:
        if stage != "fit":
            return
        check_trainer(self.trainer, self)
        if self.initial_weight_sample == _sample_weights(self):
            self.load_pretrained()
        self.initial_weight_sample = None

    def on_fit_start(self) -> None:
        for name, network in self.loss_networks().items():
            self.frozen[name] = network.eval().requires_grad_(False).to(self.device)

    def _build_replay(self, next_batch: int) -> ReplayBuffer:
        """Build the replay buffer. A resumed run reloads the batches that the buffer held."""
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        ranks = self.global_rank, self.trainer.world_size
        replay = ReplayBuffer(self.config.replay, data.config.batch_size, data.seed, *ranks)
        if steps := replay.get_earlier_steps(next_batch):
            for step, batch in zip(steps, data.build_train_loader(steps.start), strict=False):
                on_device = self.transfer_batch_to_device(batch, self.device, 0)
                replay.store_batch(self.on_after_batch_transfer(on_device, 0), step)
        return replay

    def on_train_start(self) -> None:
        # Loading in this hook is not counted as training time.
        next_batch = self.trainer.fit_loop.total_batch_idx + 1
        self._replay = self._build_replay(next_batch) if self.config.replay.samples else None

    def configure_optimizers(self) -> torch.optim.Optimizer:
        named_groups = dict(self.parameter_groups())
        if self.discriminator is not None:
            named_groups["discriminator"] = self.discriminator.parameters()
        groups = build_parameter_groups(self.config.optimizer, self, named_groups)
        # A fused optimiser unscales fp16 gradients itself, which is too late for clipping.
        is_scaled = self._trainer is not None and self.trainer.precision == "16-mixed"
        can_fuse = self.device.type in ("cpu", "cuda") and not is_scaled
        return build_optimizer(self.config.optimizer, groups, can_fuse)

    def training_step(self, batch: Any, batch_index: int) -> Losses:
        if self.config.replay.samples:
            index = self.trainer.fit_loop.total_batch_idx
            self._replay = self._replay or self._build_replay(index)  # if the hook is overridden
            batch = self._replay.extend_batch(batch, index, self.augment_batch)
        else:
            batch = expand_batch(batch)
        if self.discriminator is None:
            terms = self.losses(batch, self(batch))
        else:
            terms = self._compute_adversarial_losses(batch, self.discriminator)
        loss = torch.stack([term.float() for term in terms.values()]).sum()
        values = {name: term.detach() for name, term in terms.items()} | {"loss": loss}
        if self._trainer is not None:
            logger = None if self.sends_losses_to_loggers else False
            for name, value in values.items():
                has_bar = name == "loss" and self.trainer.progress_bar_callback is not None
                self.log(f"train/{name}", value, prog_bar=has_bar, logger=logger)
        return values

    def _compute_adversarial_losses(self, batch: Any, discriminator: nn.Module) -> Losses:
        # The generator's losses pass through the discriminator, but must not train it.
        trainable = [p.requires_grad_(False) for p in discriminator.parameters() if p.requires_grad]
        outputs = self(batch)
        terms = self.losses(batch, outputs)
        for parameter in trainable:
            parameter.requires_grad_(True)
        detached = apply_to_collection(outputs, Tensor, Tensor.detach, allow_frozen=True)
        discriminator_terms = self.discriminator_losses(batch, detached)
        return terms | {f"discriminator_{name}": term for name, term in discriminator_terms.items()}

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        config: OptimizerConfig = self.config.optimizer
        if config.clip_norm is not None:
            # A ViT's layers are adjacent groups of one name, and are clipped together.
            for _, groups in groupby(optimizer.param_groups, lambda g: g.get("name", id(g))):
                parameters = [parameter for group in groups for parameter in group["params"]]
                nn.utils.clip_grad_norm_(parameters, config.clip_norm)

    def validation_step(self, batch: Any, batch_index: int) -> Mapping[str, Any]:
        with torch.compiler.set_stance("force_eager"):  # too few batches to amortise compilation
            return apply_to_collection(self.predict(batch), Tensor, _to_float32)

    def test_step(self, batch: Any, batch_index: int) -> Mapping[str, Any]:
        return self.validation_step(batch, batch_index)

    def predict_step(self, batch: Any, batch_index: int, *_: Any) -> Mapping[str, Any]:
        """Return the prediction, with the batch's sample indices as `index` if it has them."""
        indices = {"index": batch["index"]} if "index" in batch else {}
        return {**self.validation_step(batch, batch_index), **indices}


def _sample_weights(module: nn.Module) -> list[list[float]]:
    """Return a few values of each parameter, which identify the weights on any device."""
    parameters = (p for p in module.parameters() if not (nn.parameter.is_lazy(p) or p.is_meta))
    return [p.detach().flatten()[:4].bfloat16().tolist() for p in parameters]


def _to_float32(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() else tensor
