"""Loss functions. Each is a mean, so its weight is independent of resolution and batch size."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor, nn

from reangle.networks.backbones import IMAGENET_MEAN, IMAGENET_STD
from reangle.networks.sphereface import SphereFace

Scalar = Float[Tensor, ""]
Image = Float[Tensor, "b 3 h w"]
Landmarks = Float[Tensor, "b 5 2"]

# SphereFace's crop (height, width) and its (x, y) landmarks: right eye, left eye, nose, and right
# and left mouth corners.
FACE_CROP_SHAPE_PX = 112, 96
LANDMARK_TEMPLATE_PX = (
    (30.29, 51.70),
    (65.53, 51.50),
    (48.03, 71.74),
    (33.55, 92.37),
    (62.73, 92.20),
)


def compute_masked_batch_mean(
    values: Float[Tensor, "b c h w"], mask: Float[Tensor, "b 1 h w"]
) -> Scalar:
    """Sum `values` over channels, and average over the `mask` pixels of the whole batch."""
    return (values * mask).sum() / mask.sum().clamp(min=1)


def compute_masked_l1(
    prediction: Float[Tensor, "b c h w"],
    target: Float[Tensor, "b c h w"],
    mask: Float[Tensor, "b 1 h w"],
) -> Scalar:
    """Return the L1 error, summed over channels and averaged over the `mask` pixels."""
    return compute_masked_batch_mean((prediction - target).abs(), mask)


def compute_gradient_loss(
    prediction: Float[Tensor, "b 1 h w"],
    target: Float[Tensor, "b 1 h w"],
    mask: Float[Tensor, "b 1 h w"],
) -> Scalar:
    """Return the offset-invariant L1 error of finite differences at strides 1, 2, 4 and 8."""
    error, terms = prediction - target, []
    for stride in (1, 2, 4, 8):
        for values, valid in ((error, mask), (error.mT, mask.mT)):
            difference = values[..., stride:] - values[..., :-stride]
            terms.append(
                compute_masked_batch_mean(
                    difference.abs(), valid[..., stride:] * valid[..., :-stride]
                )
            )
    return torch.stack(terms).mean()


def compute_bce_loss(
    logits: Float[Tensor, "b 1 h w"],
    target: Float[Tensor, "b 1 h w"],
    ignored: Float[Tensor, "b 1 h w"] | None = None,
) -> Scalar:
    """Return the mean binary cross-entropy, in which `ignored` pixels contribute 0."""
    weight = None if ignored is None else 1 - ignored
    return F.binary_cross_entropy_with_logits(logits, target, weight)


def compute_gan_loss(logits: Tensor, *, real: bool) -> Scalar:
    """Return the logistic loss of discriminator `logits` against the label real or fake."""
    return F.softplus(-logits if real else logits).mean()


def compute_lsgan_loss(logits_by_scale: Sequence[Tensor], *, real: bool) -> Scalar:
    """Return the least-squares GAN loss (Mao et al., 2017), summed over discriminator scales."""
    return torch.stack([(logits - float(real)).square().mean() for logits in logits_by_scale]).sum()


def compute_feature_distance(prediction: Sequence[Tensor], target: Sequence[Tensor]) -> Scalar:
    """Return the mean absolute difference, summed over layers. `target` is detached."""
    layer_losses = [
        F.l1_loss(a.float(), b.detach().float()) for a, b in zip(prediction, target, strict=True)
    ]
    return torch.stack(layer_losses).sum()


def crop_strips(
    images: Float[Tensor, "b c h w"],
    mask: Float[Tensor, "b 1 h w"],
    width: int,
    quantiles: Float[Tensor, " b"],
) -> Float[Tensor, "b c h width"]:
    """Crop `width` columns of each image, centred at that quantile of its mask's x coordinates."""
    cumulative = (mask.float().sum((1, 2)) + 1e-6).cumsum(1)
    centre = (cumulative < quantiles[:, None] * cumulative[:, -1:]).sum(1, keepdim=True)
    first_column = (centre - width // 2).clamp(0, images.shape[3] - width)
    columns = first_column + torch.arange(width, device=images.device)
    return images.take_along_dim(columns[:, None, None], 3)


class PerceptualLoss(nn.Module):
    """Feature distance after each of a VGG's first `block_count` blocks (Johnson et al., 2016)."""

    def __init__(self, vgg: nn.Sequential, block_count: int) -> None:
        super().__init__()
        pool_indices = [i for i, layer in enumerate(vgg) if isinstance(layer, nn.MaxPool2d)][
            :block_count
        ]
        self.blocks = nn.ModuleList(
            vgg[start:end] for start, end in zip([0, *pool_indices], pool_indices, strict=False)
        )
        statistics = torch.tensor([IMAGENET_MEAN, IMAGENET_STD])
        self.statistics = nn.Buffer(statistics[..., None, None], persistent=False)

    def forward(
        self, prediction: Float[Tensor, "b 3 h w"], target: Float[Tensor, "b 3 h w"]
    ) -> Scalar:
        return compute_feature_distance(
            self.extract_features(prediction), self.extract_features(target)
        )

    def extract_features(self, image: Float[Tensor, "b 3 h w"]) -> list[Tensor]:
        """Return each block's output for an RGB `image` in [0, 1]."""
        mean, deviation = self.statistics
        features = [(image - mean) / deviation]
        for block in self.blocks:
            features.append(block(features[-1]))
        return features[1:]


class FaceLoss(nn.Module):
    """The L1 distance between the SphereFace embeddings or VGG features of two aligned faces."""

    template: Float[Tensor, "5 2"]
    pixels: Float[Tensor, "rows columns 2"]

    def __init__(self, network: SphereFace | PerceptualLoss, stride: int = 1) -> None:
        """Sample the crop every `stride` pixels, for faces that are much smaller than it."""
        super().__init__()
        self.network = network
        centroid = torch.tensor(LANDMARK_TEMPLATE_PX).mean(0)
        y, x = (torch.arange(0, size, stride) + (stride - 1) / 2 for size in FACE_CROP_SHAPE_PX)
        self.register_buffer("template", torch.tensor(LANDMARK_TEMPLATE_PX) - centroid)
        self.register_buffer(
            "pixels", torch.stack(torch.meshgrid(x, y, indexing="xy"), 2) - centroid
        )

    def forward(
        self, prediction: Image, target: Image, landmarks: Landmarks, visible: Bool[Tensor, " b"]
    ) -> Scalar:
        """Return the batch mean, in which a face that is not `visible` contributes 0."""
        # Substituting `target` keeps the batch shape static and avoids a device synchronisation.
        prediction = prediction.where(visible[:, None, None, None], target)
        stacked = torch.cat([prediction, target], 1)
        faces = self.crop_aligned_face(stacked, landmarks.nan_to_num()).chunk(2, 1)
        if isinstance(self.network, PerceptualLoss):
            return self.network(*faces)
        return F.l1_loss(*(self.network(face).float() for face in faces))

    def crop_aligned_face(self, image: Float[Tensor, "b c h w"], landmarks: Landmarks) -> Tensor:
        """Crop `image` with the least-squares similarity from the template to `landmarks`.

        With pixels as complex numbers, rotation and scale are one multiplication.
        """
        template, points, pixels = map(
            torch.view_as_complex, (self.template, landmarks.float(), self.pixels)
        )
        scaled_rotation = (template.conj() * points).sum(1) / self.template.square().sum()
        source_pixels = scaled_rotation[:, None, None] * pixels + points.mean(1)[:, None, None]
        grid = [
            (2 * source_pixels.real + 1) / image.shape[3] - 1,
            (2 * source_pixels.imag + 1) / image.shape[2] - 1,
        ]
        return F.grid_sample(image, torch.stack(grid, 3), align_corners=False)
