import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from reangle.errors import ReangleError
from reangle.formats.photos import Photo, read_mask, read_photo

PERSON = np.zeros((320, 240), "u1")
cv2.ellipse(PERSON, (110, 140), (40, 70), 5, 0, 360, 1, -1)
cv2.circle(PERSON, (115, 55), 22, 1, -1)
for limb in ((95, 190, 80, 295), (125, 190, 150, 290), (135, 95, 205, 150), (85, 95, 50, 190)):
    cv2.line(PERSON, limb[:2], limb[2:], 1, 22)
BINARY, SOFT = 255 * PERSON, cv2.GaussianBlur(255 * PERSON, (0, 0), 3)
HALO = cv2.dilate(PERSON, np.ones((25, 25), "u1"))
BANDS = np.arange(320, dtype="u2")[:, None] // 32
RNG = np.random.default_rng(0)

# The transposition that stores an upright image under each EXIF orientation.
INVERSE_TRANSPOSITIONS = dict(
    zip(range(2, 9), map(Image.Transpose, (0, 3, 1, 5, 2, 6, 4)), strict=True)
)


def compute_iou(first, second):
    first, second = first > 127, second > 127
    return (first & second).sum() / (first | second).sum()


def write_and_read(path, mask, **options):
    Image.fromarray(mask).save(path, **options)
    return read_mask(path, Photo.from_pixels(np.dstack([PERSON] * 3)))


@pytest.mark.parametrize(
    ("suffix", "quality"), [(".jpg", 30), (".jpg", 70), (".webp", 30), (".webp", 80), (".avif", 50)]
)
@pytest.mark.parametrize(
    "mask",
    [BINARY, SOFT, 100 * PERSON, np.maximum(BINARY, 20), (PERSON * (40 + 20 * BANDS)).astype("u1")],
    ids=["binary", "soft", "dim", "grey background", "labels"],
)
def test_lossy_mask_matches_lossless_mask(tmp_path, mask, suffix, quality):
    matte = write_and_read(tmp_path / f"mask{suffix}", mask, quality=quality, speed=10)
    assert compute_iou(matte, BINARY) >= 0.98
    assert np.median(matte[PERSON > 0]) >= 250
    assert matte[HALO == 0].mean() < 1


@pytest.mark.parametrize(
    "haze",
    [HALO, 25 * HALO, RNG.integers(0, 5, PERSON.shape, "u1"), cv2.blur(20 * HALO, (21, 21))],
    ids=["one", "strong", "noise", "ramp"],
)
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_faint_haze_is_background(tmp_path, haze, scale):
    matte = write_and_read(tmp_path / "mask.png", np.maximum(BINARY, haze) * scale)
    np.testing.assert_array_equal(matte, BINARY)


@pytest.mark.parametrize(
    "labels",
    [
        PERSON * (1 + BANDS),
        PERSON * (1 + 16 * BANDS),
        PERSON * np.select([BANDS < 3, BANDS < 6], [13, 130], 255),
        PERSON * np.where(BANDS == 4, 255, 1 + BANDS),
        PERSON * np.where(BANDS < 4, 150, 200),
        np.where(cv2.erode(PERSON, np.ones((5, 5), "u1")), 15, BINARY),
    ],
    ids=["indices", "sparse", "spread", "with 255", "high", "outlined"],
)
def test_every_label_is_opaque(tmp_path, labels):
    np.testing.assert_array_equal(write_and_read(tmp_path / "a.png", labels.astype("u1")), BINARY)


def test_interpolated_label_map_keeps_its_lowest_label(tmp_path):
    labels = cv2.blur((PERSON * np.where(BANDS < 4, 1, 18)).astype("u1"), (3, 3))
    assert write_and_read(tmp_path / "mask.png", labels)[labels > 0].all()


@pytest.mark.parametrize(
    ("name", "mask"), [("a.png", SOFT), ("a.png", SOFT * np.uint16(257)), ("a.tif", SOFT / 255)]
)
def test_soft_mask_keeps_its_opacity(tmp_path, name, mask):
    np.testing.assert_array_equal(write_and_read(tmp_path / name, mask), SOFT)


def test_hard_speck_does_not_make_soft_mask_a_label_map(tmp_path):
    mask = cv2.GaussianBlur(BINARY, (0, 0), 5)
    mask[5:7, 5:7] = 255
    np.testing.assert_array_equal(write_and_read(tmp_path / "mask.png", mask), mask)


def write_rotated_photo(directory, orientation, colour, is_mask_upright, mask_has_tag=False):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    transposition, mask = INVERSE_TRANSPOSITIONS[orientation], Image.fromarray(BINARY)
    Image.fromarray(colour).transpose(transposition).save(directory / "me.jpg", exif=exif)
    mask = mask if is_mask_upright else mask.transpose(transposition)
    mask.save(directory / "me_mask.png", exif=exif if mask_has_tag else None)
    return directory / "me.jpg"


@pytest.mark.parametrize("is_mask_upright", [True, False])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_mask_follows_exif_orientation_of_photo(tmp_path, orientation, is_mask_upright):
    clutter = cv2.resize(np.random.default_rng(1).integers(60, 200, (40, 30, 3), "u1"), (240, 320))
    colour = np.where(PERSON[..., None], np.uint8([180, 90, 70]), clutter)
    photo = read_photo(write_rotated_photo(tmp_path, orientation, colour, is_mask_upright))
    np.testing.assert_array_equal(photo.alpha, BINARY)


def test_ambiguous_mask_orientation_is_rejected_unless_tagged(tmp_path):
    with pytest.raises(ReangleError, match=r"me_mask\.png: .*EXIF orientation 3"):
        read_photo(write_rotated_photo(tmp_path, 3, 0 * BINARY, False))
    photo = read_photo(write_rotated_photo(tmp_path, 3, 0 * BINARY, False, mask_has_tag=True))
    np.testing.assert_array_equal(photo.alpha, BINARY)
