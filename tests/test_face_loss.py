import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from skimage.transform import SimilarityTransform

from reangle.errors import ReangleError
from reangle.losses import LANDMARK_TEMPLATE_PX, FaceLoss
from reangle.networks.sphereface import load_sphereface

LAYERS = {1: (3, 64), 2: (5, 128), 3: (9, 256), 4: (3, 512)}


@pytest.fixture(scope="module")
def sphereface_checkpoint(tmp_path_factory):
    """Write random weights with the published names and shapes, in PyTorch's legacy format."""
    torch.manual_seed(0)
    state, input_channels = {"fc6.weight": torch.zeros(512, 9)}, 3
    for stage, (layer_count, width) in LAYERS.items():
        for layer in range(1, layer_count + 1):
            state[f"conv{stage}_{layer}.weight"] = (
                torch.randn(width, input_channels, 3, 3) / 4 / input_channels**0.5
            )
            state[f"conv{stage}_{layer}.bias"] = torch.randn(width) / 50
            state[f"relu{stage}_{layer}.weight"], input_channels = torch.rand(width), width
    state |= {"fc5.weight": torch.randn(512, 21504) / 150, "fc5.bias": torch.zeros(512)}
    path = tmp_path_factory.mktemp("face") / "sphere20a.pth"
    torch.save(state, path, _use_new_zipfile_serialization=False)
    return path, state


def test_sphereface_matches_reference_on_bgr_input(sphereface_checkpoint):
    path, state = sphereface_checkpoint

    def apply_layer(name, x, stride=1):
        x = F.conv2d(x, state[f"conv{name}.weight"], state[f"conv{name}.bias"], stride, 1)
        return F.prelu(x, state[f"relu{name}.weight"])

    face = torch.rand(1, 3, 112, 96)
    x = (face[:, [2, 1, 0]] * 255 - 127.5) / 128
    for stage, (layer_count, _) in LAYERS.items():
        x = apply_layer(f"{stage}_1", x, 2)
        for unit in range(1, layer_count // 2 + 1):
            x = x + apply_layer(f"{stage}_{2 * unit + 1}", apply_layer(f"{stage}_{2 * unit}", x))
    expected = x.flatten(1) @ state["fc5.weight"].T
    torch.testing.assert_close(load_sphereface(path)(face), expected, atol=1e-4, rtol=1e-4)


def test_face_loss_has_gradients_only_on_visible_faces(sphereface_checkpoint):
    prediction, target = torch.rand(2, 3, 64, 64, requires_grad=True), torch.rand(2, 3, 64, 64)
    landmarks = torch.stack([torch.tensor(LANDMARK_TEMPLATE_PX) / 4, torch.full((5, 2), torch.nan)])
    loss = FaceLoss(load_sphereface(sphereface_checkpoint[0]))
    loss(prediction, target, landmarks, torch.tensor([True, False])).backward()
    assert prediction.grad[0, :, :28, :24].any()
    assert not prediction.grad[0, :, 30:].any()
    assert not prediction.grad[1].any()
    assert loss(prediction, target, landmarks, torch.tensor([False, False])) == 0


def test_crop_aligned_face_matches_least_squares_similarity():
    rng = np.random.default_rng(0)
    image = cv2.GaussianBlur(rng.random((90, 120, 3), np.float32), (0, 0), 2)
    similarity = SimilarityTransform(scale=0.4, rotation=0.5, translation=(60, 10))
    landmarks = similarity(np.array(LANDMARK_TEMPLATE_PX)) + rng.normal(0, 1, (5, 2))
    affine = SimilarityTransform.from_estimate(np.array(LANDMARK_TEMPLATE_PX), landmarks).params[:2]
    expected = cv2.warpAffine(
        image, affine, (96, 112), flags=cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
    )
    channels = torch.from_numpy(image).permute(2, 0, 1)[None]
    crop = FaceLoss(None).crop_aligned_face(channels, torch.from_numpy(landmarks)[None])
    np.testing.assert_allclose(crop[0].permute(1, 2, 0), expected, atol=2e-3)


class ExecutesOnUnpickle:
    def __reduce__(self):
        return pytest.fail, ("unpickling executed code from the file",)


@pytest.mark.parametrize(
    "contents", [b"", b"7z\xbc\xaf", {"a": 1}, [1], torch.ones(2), ExecutesOnUnpickle()]
)
def test_load_sphereface_rejects_invalid_file(contents, tmp_path):
    path = tmp_path / "face.pth"
    path.write_bytes(contents) if isinstance(contents, bytes) else torch.save(contents, path)
    with pytest.raises(ReangleError, match=r"face\.pth: not SphereFace"):
        load_sphereface(path)
