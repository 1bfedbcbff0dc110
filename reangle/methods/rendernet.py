"""EgoRenderer's textures and RenderNet (Hu et al., sections 3.2 to 3.5), and its baselines.

The methods differ only in the textures with which they render the target pose. Our `avatar_live`
adds an ego texture with temporal memory, a neural texture and normals, and has a smaller generator.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float, UInt8
from torch import Tensor, nn

from reangle.body.chart import CHART_NAMES, PART_COUNT
from reangle.body.inverse_kinematics import BodyShape
from reangle.body.model import SHAPE_DIM
from reangle.body.open_body import open_body
from reangle.errors import ReangleError
from reangle.methods.provenance import TrainingProvenance
from reangle.methods.view_model import concat_channels_last
from reangle.networks.light_generator import LightGenerator
from reangle.networks.pix2pixhd import Generator
from reangle.rendering.texture_blending import blend_views
from reangle.rendering.texture_stack import (
    TextureStack,
    collapse_pyramid,
    extract_partial_texture,
    from_atlas,
    render_features,
    splat_image,
    to_atlas,
)
from reangle.views import AvatarView

EGO_CHANNELS = {"none": 0, "colour": 3, "features": 16, "memory": 7}
_INITIAL_ALPHA_LOGIT = 3.0  # with shortcuts; positive inside the silhouette, negative outside
_OPAQUE_LOGIT = 100.0


class RenderNetOutput(NamedTuple):
    """The rendered image, its alpha logits and the generator's input."""

    image: Float[Tensor, "b 3 h w"]  # premultiplied by alpha
    alpha_logits: Float[Tensor, "b 1 h w"]
    features: Float[Tensor, "b c h w"]  # from `render_feature_image`

    def to_rgba(self) -> Float[Tensor, "b 4 h w"]:
        """Return premultiplied RGBA in [0, 1]."""
        alpha = self.alpha_logits.sigmoid()
        return torch.cat([self.image.clamp(min=0).minimum(alpha), alpha], 1)


class RenderNet(nn.Module):
    """Renders textures at a target pose, and translates the resulting features to an image.

    With neither an ego texture nor a stack, the generator's input is the pose's IUV. With no
    generator, the output is the rendered stack.
    """

    @dataclass
    class Config:
        ego: str = "colour"  # ego texture: none, colour, features (learned from colour) or memory
        stack: bool = True  # use the implicit texture stack
        ego_side: int = 32  # size of each part's ego texture, in texels
        stack_side: int = 64  # size of each part's texture in the stack, in texels
        neural_channels: int = 0  # channels of the multi-resolution neural texture; 0 disables it
        # sizes of the neural texture's levels, in texels
        neural_sides: list[int] = field(default_factory=lambda: [4, 8, 16, 32])
        normals: bool = False  # give the body's surface normals to the generator
        # the pix2pixHD generator; null disables it
        generator: Generator.Config | None = field(default_factory=Generator.Config)
        # channels at each level of a LightGenerator; requires generator=null
        light: list[int] = field(default_factory=list)
        warp: bool = True  # let the LightGenerator warp the rendered texture
        min_alpha: float = 0.0  # at inference, a LightGenerator's alpha below this becomes 0

        def __post_init__(self) -> None:
            if self.ego not in EGO_CHANNELS:
                raise ReangleError(
                    f"module.model.ego={self.ego}: expected one of {', '.join(EGO_CHANNELS)}"
                )
            for key in ("ego_side", "stack_side"):
                if (value := getattr(self, key)) < 2:
                    raise ReangleError(f"module.model.{key}={value}: expected 2 or more")
            if min(self.neural_sides, default=0) < 2:
                raise ReangleError(
                    f"module.model.neural_sides={self.neural_sides}: expected sizes of 2 or more"
                )
            if self.light and (len(self.light) < 2 or min(self.light) < 1):
                raise ReangleError(
                    f"module.model.light={self.light}: expected two or more positive widths"
                )
            if not 0 <= self.min_alpha < 1:
                raise ReangleError(
                    f"module.model.min_alpha={self.min_alpha}: expected at least 0 and below 1"
                )
            if self.light and self.generator:
                raise ReangleError(
                    f"module.model.light={self.light}: requires module.model.generator=null"
                )
            if not self.stack and self.generator is None:
                raise ReangleError("module.model.stack=false: expected true with generator=null")
            if not self.stack and self.ego == "memory":
                raise ReangleError("module.model.stack=false: expected true with ego=memory")
            if self.generator is None and self.ego == "features":
                raise ReangleError("module.model.ego=features: requires the pix2pixHD generator")
            for key, expected in (("ego", "none"), ("neural_channels", 0), ("normals", False)):
                if not self.has_network and (value := getattr(self, key)) != expected:
                    raise ReangleError(
                        f"module.model.{key}={value}: expected {expected} without a generator"
                    )

        @property
        def has_network(self) -> bool:
            return bool(self.generator or self.light)

    stack: TextureStack | None  # colours are in [-1, 1] in every texture
    # These depend on the data, so they are in the state dict and not in the config.
    trained_on: Tensor
    shape: Float[Tensor, "10"]  # of the open body model; NaN if the capture has no body fit
    distance: Float[Tensor, ""]  # of the cameras, in metres

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        size, texture_channels = config.stack_side, EGO_CHANNELS[config.ego] + 3 * config.stack
        self.feature_channel_count = (
            1 + (texture_channels or PART_COUNT + 2) + config.neural_channels + 3 * config.normals
        )
        self.stack = (
            nn.Parameter(torch.zeros(1, 3, PART_COUNT, size, size)) if config.stack else None
        )
        self.neural = nn.ParameterList(
            0.05 * torch.randn(1, config.neural_channels, PART_COUNT, size, size)
            for size in sorted(config.neural_sides)
            if config.neural_channels
        )
        self.generator = self.feature_net = self.light = None
        if config.light:
            self.light = LightGenerator(self.feature_channel_count, config.light, config.warp)
        if config.generator:
            self.generator = Generator(self.feature_channel_count, 4, config.generator)
            for parameter in self.generator.out.parameters():
                parameter.data *= 0.1
            if config.ego == "features":
                self.feature_net = Generator(3, EGO_CHANNELS["features"], config.generator)
        self.register_buffer("trained_on", torch.zeros(4, dtype=torch.long))
        self.register_buffer("shape", torch.full((SHAPE_DIM,), torch.nan))
        self.register_buffer("distance", torch.zeros(()))
        self.provenance = TrainingProvenance()

    def record_data_metadata(
        self, sizes: Sequence[int], charts: Sequence[str], shape: BodyShape | None, distance: float
    ) -> None:
        """Store the training data's metadata in buffers.

        `sizes` (pixels) and `charts` are the target pose's, then the ego frame's. `distance` is the
        cameras' distance in metres.
        """
        self.trained_on.copy_(torch.tensor([*sizes, *map(CHART_NAMES.index, charts)]))
        self.distance.fill_(distance)
        if shape is not None:
            self.shape.copy_(torch.tensor(shape.of(open_body())))

    @property
    def size(self) -> int:
        """The training image size in pixels; 0 before `record_data_metadata`."""
        return int(self.trained_on[0])

    @property
    def ego_size(self) -> int:
        return int(self.trained_on[1])

    @property
    def chart(self) -> str:
        return CHART_NAMES[int(self.trained_on[2])]

    @property
    def ego_chart(self) -> str:
        return CHART_NAMES[int(self.trained_on[3])]

    @torch.no_grad()
    def initialise_stack(self, batches: Iterable[AvatarView], keep_detail: bool = False) -> None:
        """Set the stack to the texture that `blend_views` computes from `batches`."""
        assert self.stack is not None
        splats = (
            splat_image(
                _to_signed_range(batch["image"]),
                batch["parts"] * (batch["mask"][:, 0] > 240),
                batch["uv"] / 255,
                self.config.stack_side,
            )
            for batch in batches
        )
        self.stack.copy_(blend_views(splats, keep_detail))

    def forward(self, batch: AvatarView) -> RenderNetOutput:
        features = self.render_feature_image(batch)
        silhouette = 2 * features[:, :1] - 1
        if self.light is not None:
            colour, alpha = self.light(features)
            if not self.training:  # a sigmoid never reaches 0, which leaves a faint background
                alpha = alpha.masked_fill(alpha.sigmoid() < self.config.min_alpha, -_OPAQUE_LOGIT)
            return RenderNetOutput((colour + 1) / 2 * alpha.sigmoid(), alpha, features)
        if self.generator is None:
            colour = (features[:, 1:] + 1) / 2
            return RenderNetOutput(colour * features[:, :1], _OPAQUE_LOGIT * silhouette, features)
        colour, alpha = self.generator(features).split([3, 1], 1)
        if self.generator.config.shortcuts:
            alpha = _INITIAL_ALPHA_LOGIT * (alpha + silhouette)
            colour = colour + features[:, -3:] if self.config.stack else colour
        else:
            colour = colour.tanh()
        return RenderNetOutput((colour + 1) / 2 * alpha.sigmoid(), alpha, features)

    def render_feature_image(self, batch: AvatarView) -> Float[Tensor, "b c h w"]:
        """Return the silhouette, then each texture rendered at the target pose, the stack last."""
        parts, uv = batch["parts"], batch["uv"] / 255
        planes = [(parts > 0)[:, None].float()]
        if self.config.ego != "none":
            # If the target's chart differs from Ego-DPNet's, `body_*` is the IUV in the latter.
            body_iuv = batch.get("body_parts", parts), batch.get("body_uv", batch["uv"]) / 255
            planes.append(render_features(self.build_ego_texture(batch), *body_iuv))
        if self.config.normals:
            planes.append(batch["normals"] / 127)
        if self.neural:
            planes.append(render_features(collapse_pyramid(list(self.neural)), parts, uv))
        if self.stack is not None:
            planes.append(render_features(self.stack, parts, uv))
        elif self.config.ego == "none":
            labels = F.one_hot(parts.long(), PART_COUNT + 1)[..., 1:].permute(0, 3, 1, 2)
            planes += [labels.float(), (2 * uv - 1) * planes[0]]
        return concat_channels_last(*planes)

    def build_ego_texture(self, batch: AvatarView) -> TextureStack:
        """Return the per-part texture that `config.ego` selects, from the ego frame or memory."""
        if self.config.ego == "memory":
            return self._encode_memory_texture(batch["ego_memory"] / 255)
        observation = (
            _to_signed_range(batch["ego_image"]),
            batch["ego_parts"],
            batch["ego_uv"] / 255,
        )
        texture = extract_partial_texture(*observation, self.config.ego_side)
        if self.feature_net is None:
            return texture
        return from_atlas(self.feature_net(to_atlas(texture)))

    def _encode_memory_texture(self, memory: TextureStack) -> TextureStack:
        """Return confidence-weighted colour, confidence, and a global illumination estimate.

        Illumination is the relative brightness of `memory` against the stack. It is broadcast to
        every texel, so it also affects unobserved parts such as the back.
        """
        assert self.stack is not None
        colour, confidence = memory.split([3, 1], 1)
        stack_colour = F.interpolate((self.stack.detach() + 1) / 2, colour.shape[2:])
        memory_mean, stack_mean = (
            (confidence * texture_colour).mean((2, 3, 4), keepdim=True)
            for texture_colour in (colour, stack_colour)
        )
        illumination = 4 * (memory_mean - stack_mean) / (memory_mean + stack_mean.abs() + 1e-4)
        return torch.cat(
            [(2 * colour - 1) * confidence, confidence, illumination.expand_as(colour)], 1
        )


def _to_signed_range(image: UInt8[Tensor, "b 3 h w"]) -> Float[Tensor, "b 3 h w"]:
    return image / 127.5 - 1
