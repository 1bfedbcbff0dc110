import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from reangle.errors import ReangleError
from reangle.formats.photos import Photo, read_mask, read_photo
from reangle.io import images
from reangle.io.directories import find_files
from reangle.io.images import IMAGE_SUFFIXES, read_rgba

GREY = np.add.outer(np.arange(96), 2 * np.arange(64)).astype("u1")
RGB = np.dstack([GREY] * 3)
DISC = cv2.circle(np.zeros((96, 64), "u1"), (32, 40), 24, 1, -1)


def save_image(path, image, **options):
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)
    return path


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("grey.png", GREY),
        ("sixteen.png", GREY.astype("u2") * 257),
        ("palette.png", Image.fromarray(GREY).convert("P")),
        ("cmyk.jpg", Image.fromarray(RGB).convert("CMYK")),
        ("opaque.png", Image.fromarray(RGB).convert("RGBA")),
        ("José at the café.JPG", RGB),
    ],
)
def test_read_photo_converts_all_colour_modes(tmp_path, name, image):
    photo = read_photo(save_image(tmp_path / name, image, quality=98))
    assert np.abs(photo.colour.astype(int) - RGB).max() <= 3
    assert photo.alpha is None


def test_read_photo_applies_exif_orientation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo = read_photo(save_image(tmp_path / "phone.png", np.rot90(RGB), exif=exif))
    np.testing.assert_array_equal(photo.colour, RGB)


def test_read_photo_ignores_transparent_padding(tmp_path):
    padded = np.pad(np.dstack([RGB, np.full_like(GREY, 255)]), [(9, 9), (9, 9), (0, 0)])
    assert read_photo(save_image(tmp_path / "padded.png", padded)).alpha is None


@pytest.mark.parametrize(
    ("name", "mask"),
    [
        ("ones.png", DISC),
        ("bytes.png", 255 * DISC),
        ("bits.png", DISC > 0),
        ("sixteen.png", 65535 * DISC.astype("u2")),
        ("labels.png", DISC * (1 + np.arange(96, dtype="u1")[:, None] // 12 * 3)),
        ("colours.png", np.dstack([128 * DISC * (GREY < 99), 255 * DISC * (GREY >= 99), 0 * DISC])),
        ("lossy.jpg", 255 * DISC),
        ("soft.png", cv2.GaussianBlur(255 * DISC, (0, 0), 2)),
        ("alpha.png", np.dstack([0 * RGB, 255 * DISC])),
        ("large.png", np.kron(255 * DISC, np.ones((3, 3), "u1"))),
    ],
)
def test_read_mask_accepts_all_encodings(tmp_path, name, mask):
    matte = read_mask(save_image(tmp_path / name, mask), Photo.from_pixels(RGB))
    assert ((matte > 127) != DISC).sum() < 0.01 * DISC.sum()


def test_read_photo_finds_sidecar_mask(tmp_path):
    save_image(tmp_path / "me_mask.PNG", DISC)
    np.testing.assert_array_equal(
        read_photo(save_image(tmp_path / "me.jpg", RGB)).alpha, 255 * DISC
    )


@pytest.mark.parametrize(
    ("mask", "cause"), [(0 * DISC, "constant"), (1 - DISC, "invert"), (DISC.T, "96x64.*64x96")]
)
def test_read_mask_rejects_invalid_mask(tmp_path, mask, cause):
    with pytest.raises(ReangleError, match=cause):
        read_mask(save_image(tmp_path / "mask.png", mask), Photo.from_pixels(RGB))


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
@pytest.mark.parametrize("kept_fraction", [0, 0.02, 0.5])
def test_read_rgba_rejects_truncated_file(tmp_path, suffix, kept_fraction):
    path = save_image(
        tmp_path / f"cut{suffix}", np.random.default_rng(0).integers(0, 256, RGB.shape, "u1")
    )
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    with pytest.raises(ReangleError, match=path.name):
        read_rgba(path)


def test_read_rgba_rejects_oversized_image(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", GREY.size - 1)
    with pytest.raises(ReangleError, match="scale it down"):
        read_rgba(save_image(tmp_path / "huge.png", GREY))


def test_find_files_sorts_in_natural_order(tmp_path):
    for name in ("frame10.png", "frame2.PNG", "._frame2.png", "notes.txt"):
        (tmp_path / name).touch()
    assert [path.name for path in find_files(tmp_path, IMAGE_SUFFIXES)] == [
        "frame2.PNG",
        "frame10.png",
    ]


@pytest.mark.parametrize(("focal_mm", "expected_px"), [(24, 240), (0, None), (None, None)])
@pytest.mark.parametrize("orientation", [1, 6])
def test_read_photo_converts_exif_focal_length_to_pixels(
    tmp_path, focal_mm, expected_px, orientation
):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    if focal_mm is not None:
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = focal_mm
    Image.new("RGB", (360, 240)).save(tmp_path / "me.jpg", exif=exif)
    assert read_photo(tmp_path / "me.jpg").focal_px == pytest.approx(expected_px)
