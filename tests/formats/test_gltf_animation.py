import base64
import json

import numpy as np
import pytest

from reangle.errors import ReangleError
from reangle.formats.gltf_animation import read_gltf_animation


def write_gltf(path, name, values, interpolation="LINEAR", key_times=(1, 2)):
    """Write a root, whose property `name` is animated, with a child at x = 1."""
    arrays = [np.array(key_times, "f4")[:, None], np.array(values, "f4")]
    encoded = [base64.b64encode(array.tobytes()).decode() for array in arrays]
    types = "SCALAR", f"VEC{arrays[1].shape[1]}"
    document = {
        "scenes": [{"nodes": [1]}],
        "nodes": [{"name": "child", "translation": [1, 0, 0]}, {"name": "root", "children": [0]}],
        "buffers": [{"uri": f"data:application/octet-stream;base64,{text}"} for text in encoded],
        "bufferViews": [{"buffer": n, "byteLength": a.nbytes} for n, a in enumerate(arrays)],
        "accessors": [
            {"bufferView": n, "componentType": 5126, "count": len(array), "type": types[n]}
            for n, array in enumerate(arrays)
        ],
        "animations": [
            {
                "samplers": [{"input": 0, "output": 1, "interpolation": interpolation}],
                "channels": [{"sampler": 0, "target": {"node": 1, "path": name}}],
            }
        ],
    }
    path.write_text(json.dumps(document))
    return path


@pytest.mark.parametrize(
    ("interpolation", "heights", "expected"),
    [
        ("LINEAR", [0, 32], [0, 8, 16, 24, 32]),
        ("STEP", [0, 32], [0, 0, 0, 0, 32]),
        ("CUBICSPLINE", [0, 0, 0, 0, 32, 0], [0, 5, 16, 27, 32]),
        ("CUBICSPLINE", [99, 0, 32, 32, 32, 99], [0, 8, 16, 24, 32]),
    ],
)
def test_read_gltf_animation_interpolates_translation(interpolation, heights, expected, tmp_path):
    values = np.outer(heights, (0, 1, 0))
    path = write_gltf(tmp_path / "a.gltf", "translation", values, interpolation)
    animation = read_gltf_animation(path, fps=4)
    assert animation.names == ["root", "child"]
    np.testing.assert_allclose(animation.transforms[:, 1, 1, 3], expected, atol=1e-6)


def test_read_gltf_animation_rotates_children_along_shortest_arc(tmp_path):
    quaternions = [(0, 0, 0, 1), (0, 0, -(0.5**0.5), -(0.5**0.5))]
    animation = read_gltf_animation(write_gltf(tmp_path / "a.gltf", "rotation", quaternions), 3)
    angles = np.radians([0, 30, 60, 90])
    expected = np.column_stack([np.cos(angles), np.sin(angles)])
    np.testing.assert_allclose(animation.transforms[:, 1, :2, 3], expected, atol=1e-6)


def test_read_gltf_animation_ignores_morph_weights(tmp_path):
    assert read_gltf_animation(write_gltf(tmp_path / "a.gltf", "weights", np.eye(2)), 30) is None


@pytest.mark.parametrize(
    ("values", "key_times"),
    [
        (np.full((2, 3), np.nan), (0, 1)),
        (np.ones((2, 3)), (0, 1e9)),
        (np.ones((2, 3)), (0, np.nan)),
        (np.ones((3, 3)), (0, 1)),
    ],
)
def test_read_gltf_animation_rejects_invalid_keys(values, key_times, tmp_path):
    path = write_gltf(tmp_path / "a.gltf", "translation", values, key_times=key_times)
    with pytest.raises(ReangleError, match=r"a\.gltf: not a valid glTF"):
        read_gltf_animation(path, 30)
