import cv2
import numpy as np
import pytest
from PIL import Image

from reangle.errors import ReangleError
from reangle.formats.iuv import IUV, read_iuv, write_iuv


@pytest.fixture
def channels():
    rng = np.random.default_rng(0)
    parts = rng.integers(25, size=(1, 9, 7), dtype=np.uint8)
    return np.concatenate([parts, rng.integers(256, size=(2, 9, 7), dtype=np.uint8) * (parts > 0)])


def test_write_iuv_uses_densepose_order_and_stores_chart(channels, tmp_path):
    write_iuv(tmp_path / "a.png", IUV(channels[0], channels[1:], "open-chart-1"))
    assert (cv2.imread(str(tmp_path / "a.png")).transpose(2, 0, 1) == channels).all()
    assert read_iuv(tmp_path / "a.png").chart == "open-chart-1"


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 1, 0]])
@pytest.mark.parametrize("v_limit", [255, 3])
def test_read_iuv_accepts_both_channel_orders(channels, tmp_path, order, v_limit):
    channels[2] %= np.uint8(v_limit)
    Image.fromarray(np.dstack(channels[order])).save(tmp_path / "é b.PNG")
    iuv = read_iuv(tmp_path / "é b.PNG")
    assert (iuv.parts == channels[0]).all() and (iuv.uv == channels[1:]).all()
    assert iuv.chart == "densepose"


def test_read_iuv_rejects_chart_mismatch(channels, tmp_path):
    Image.fromarray(np.dstack(channels)).save(tmp_path / "a.png")
    with pytest.raises(ReangleError, match=r"a\.png.*`densepose`.*UV_Processed\.mat"):
        read_iuv(tmp_path / "a.png", "open-chart-1")


@pytest.mark.parametrize(
    ("name", "mode", "colour", "cause"),
    [
        ("a.jpg", "RGB", 0, "lossless"),
        ("a.png", "L", 3, "colour"),
        ("a.png", "RGB", "pink", "0-24"),
    ],
)
def test_read_iuv_rejects_non_iuv_image(tmp_path, name, mode, colour, cause):
    Image.new(mode, (4, 4), colour).save(tmp_path / name)
    with pytest.raises(ReangleError, match=cause):
        read_iuv(tmp_path / name)


def test_real_iuv_images_have_head_above_torso(shared):
    paths = sorted((shared / "samples/densepose").glob("part_in_*/*_[iI][uU][vV].png"))
    assert len(paths) == 2
    for path in paths:
        iuv = read_iuv(path)
        head, torso = (np.isin(iuv.parts, parts) for parts in ((23, 24), (1, 2)))
        assert head.nonzero()[0].mean() < torso.nonzero()[0].mean()
        assert np.corrcoef(torso.nonzero()[0], iuv.uv[0][torso])[0, 1] > 0.9  # U grows with the row
