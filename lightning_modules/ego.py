"""Ego-DPNet, and the pose network that shares its features."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from jaxtyping import Float
from torch import Tensor, nn

from reangle.body.chart import require_chart
from reangle.errors import ReangleError
from reangle.lightning_modules.arguments import Upstream
from reangle.lightning_modules.augmentation import augment_frames
from reangle.lightning_modules.base import Losses, MethodModule
from reangle.methods.ego_densepose import EgoDPNet, decode_iuv, upsample_maps
from reangle.methods.ego_pose import EgoPoseNet, EgoPoseOutput
from reangle.metrics.ego import score_frames
from reangle.networks.backbones import get_pretrained_parameters
from reangle.views import EgoFrame, EgoPrediction
from reangle.visualization.panels import visualise_frames


@dataclass
class DensePoseLossWeights:
    """The weight of each term of `EgoDPNet.compute_losses`."""

    body: float = 5.0  # foreground cross-entropy
    parts: float = 1.0  # part cross-entropy
    uv: float = 8.0  # L1 error of U and V


@dataclass
class PoseLossWeights(DensePoseLossWeights):
    """Adds the weight of each term of `EgoPoseNet.compute_losses`."""

    heatmaps: float = 0.3  # KL divergence of the joint heatmaps
    joints: float = 10.0  # joint position error in metres
    bones: float = 5.0  # bone vector error in metres


class _EgoModule(MethodModule):
    """Requires a DataModule with `chart` and `config.size`, and records both in the weights."""

    @dataclass
    class Config(MethodModule.Config):
        start: str | None = None  # the stage whose weights initialise Ego-DPNet and the joint head
        pretrained: bool = True  # without `start`, initialise the encoder with pretrained weights

    def __init__(self, config: Any, upstream: Upstream, model: nn.Module) -> None:
        super().__init__(config, upstream)
        self.model = model
        if config.start:
            upstream_net = _get_densepose_net(upstream[config.start])
            if (
                not isinstance(upstream_net, EgoDPNet)
                or upstream_net.config != self.densepose_net.config
            ):
                raise ReangleError(
                    f"upstream.{config.start}: its Ego-DPNet architecture differs; "
                    "expected a run with the same scale and module.model keys"
                )
            if getattr(upstream[config.start], "config", None) == config.model:
                model.load_state_dict(upstream[config.start].state_dict())
            else:
                self.densepose_net.load_state_dict(upstream_net.state_dict())

    @classmethod
    def get_upstream_stages(cls, config: Any) -> tuple[str, ...]:
        return (config.start,) if config.start else ()

    @property
    def densepose_net(self) -> EgoDPNet:
        return _get_densepose_net(self.model)

    @property
    def _datamodule(self) -> Any:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    def load_pretrained(self) -> None:
        if self.config.pretrained and not self.config.start:
            self.densepose_net.pyramid.load_pretrained()

    def parameter_groups(self) -> Mapping[str, Iterable[nn.Parameter]]:
        encoder = get_pretrained_parameters(self.densepose_net.pyramid.encoder)
        encoder_parameters = set(encoder)
        return {
            "encoder": encoder,
            "heads": [p for p in self.model.parameters() if p not in encoder_parameters],
        }

    def on_fit_start(self) -> None:
        super().on_fit_start()
        if self.densepose_net.size:  # it has been trained before
            require_chart(
                self.densepose_net.chart, self._datamodule.chart.name, "the model trained so far"
            )
        self.densepose_net.record_data_metadata(
            self._datamodule.config.size, self._datamodule.chart.name
        )

    def on_test_start(self) -> None:
        require_chart(self.densepose_net.chart, self._datamodule.chart.name, "the model")

    def augment_batch(self, batch: EgoFrame) -> EgoFrame:
        return augment_frames(batch)

    def forward(self, batch: EgoFrame) -> Any:
        return self.model(batch["image"])

    def losses(self, batch: EgoFrame, outputs: Any) -> Losses:
        return self._apply_loss_weights(self.densepose_net.compute_losses(outputs.features, batch))

    def scores(self, batch: EgoFrame, prediction: EgoPrediction) -> dict[str, Float[Tensor, " b"]]:
        return score_frames(batch, prediction, self._datamodule.chart)

    def pictures(
        self, batch: EgoFrame, prediction: EgoPrediction
    ) -> dict[str, Float[Tensor, "b 3 h w"]]:
        return visualise_frames(batch, prediction, self._datamodule.chart)

    def _decode_labels(self, batch: EgoFrame, outputs: Any) -> EgoPrediction:
        return decode_iuv(
            upsample_maps(self.densepose_net.predict_maps(outputs.features), batch["image"])
        )

    def _apply_loss_weights(self, errors: Mapping[str, Tensor]) -> Losses:
        return {name: getattr(self.config.weights, name) * error for name, error in errors.items()}


class EgoDPModule(_EgoModule):
    """Trains `EgoDPNet` on IUV labels."""

    uses_all_parameters = True

    @dataclass
    class Config(_EgoModule.Config):
        # the network's architecture
        model: EgoDPNet.Config = field(default_factory=EgoDPNet.Config)
        weights: DensePoseLossWeights = field(default_factory=DensePoseLossWeights)  # loss weights

    def __init__(self, config: Config, upstream: Upstream) -> None:
        super().__init__(config, upstream, EgoDPNet(config.model))

    def predict(self, batch: EgoFrame) -> EgoPrediction:
        return self._decode_labels(batch, self(batch))


class EgoPoseModule(_EgoModule):
    """Trains on joints and IUV labels jointly, since each task improves the shared features."""

    uses_all_parameters = True

    @dataclass
    class Config(_EgoModule.Config):
        # the network's architecture
        model: EgoPoseNet.Config = field(default_factory=EgoPoseNet.Config)
        weights: PoseLossWeights = field(default_factory=PoseLossWeights)  # loss weights

    model: EgoPoseNet

    def __init__(self, config: Config, upstream: Upstream) -> None:
        super().__init__(config, upstream, EgoPoseNet(config.model))

    def losses(self, batch: EgoFrame, outputs: EgoPoseOutput) -> Losses:
        if "joints" not in batch:
            raise ReangleError("data: has no joint labels for pose training; use data.name=fisheye")
        pose = self._apply_loss_weights(self.model.compute_losses(outputs, batch["joints"]))
        return super().losses(batch, outputs) | pose

    def predict(self, batch: EgoFrame) -> EgoPrediction:
        outputs = self(batch)
        return {**self._decode_labels(batch, outputs), "joints": outputs.joints}


def _get_densepose_net(model: nn.Module) -> Any:
    return model.dense if isinstance(model, EgoPoseNet) else model
