import io
import itertools
import struct

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, ImageOps
from PIL.PngImagePlugin import PngInfo

from reangle.errors import ReangleError
from reangle.io.images import (
    IMAGE_SUFFIXES,
    apply_orientation,
    get_applied_orientation,
    open_image,
    read_rgba,
)

SRGB_RED, P3_RED, ADOBE_RED = (220, 30, 40), (202, 54, 50), (189, 35, 44)
# The D50 XYZ of each primary, as in the standard profiles.
P3 = (0.5151, 0.2412, -0.0011), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)
ADOBE = (0.6097, 0.3111, 0.0195), (0.2053, 0.6257, 0.0609), (0.1492, 0.0632, 0.7446)
D50 = 0.9642, 1, 0.8249


def encode_fixed(*numbers):
    return b"".join(struct.pack(">i", round(number * 2**16)) for number in numbers)


def build_profile(space, tags, device=b"mntr", connection=b"XYZ "):
    """Serialise a version 2 ICC profile."""
    tags = {b"wtpt": b"XYZ \0\0\0\0" + encode_fixed(*D50), **tags}
    table, data, start = struct.pack(">I", len(tags)), b"", 132 + 12 * len(tags)
    for name, tag in tags.items():
        table += name + struct.pack(">II", start + len(data), len(tag))
        data += tag + bytes(-len(tag) % 4)
    header = struct.pack(">I4xI", start + len(data), 0x02100000) + device + space + connection
    header = (header + bytes(12) + b"acsp").ljust(68, b"\0") + encode_fixed(*D50)
    return header.ljust(128, b"\0") + table + data


def build_curve(linear):
    return b"curv" + struct.pack(">4xI", len(linear)) + (65535 * linear).astype(">u2").tobytes()


def build_rgb_profile(primaries, linear):
    tags = {}
    for channel, xyz in zip((b"r", b"g", b"b"), primaries, strict=True):
        tags[channel + b"XYZ"] = b"XYZ \0\0\0\0" + encode_fixed(*xyz)
        tags[channel + b"TRC"] = build_curve(linear)
    return build_profile(b"RGB ", tags)


SIGNAL = np.linspace(0, 1, 256)
SRGB_CURVE = np.where(SIGNAL <= 0.04045, SIGNAL / 12.92, ((SIGNAL + 0.055) / 1.055) ** 2.4)
P3_PROFILE, ADOBE_PROFILE = build_rgb_profile(P3, SRGB_CURVE), build_rgb_profile(ADOBE, SIGNAL**2.2)
LINEAR_GREY_PROFILE = build_profile(b"GRAY", {b"kTRC": build_curve(SIGNAL)})


def encode_image(image, image_format, **options):
    file = io.BytesIO()
    image.save(file, image_format, **options)
    return io.BytesIO(file.getvalue())


def assert_colour(file, expected, tolerance=3):
    np.testing.assert_allclose(read_rgba(file)[8, 8, : len(expected)], expected, atol=tolerance)


def build_patch(colour, mode="RGB"):
    return Image.new(mode, (16, 16), colour)


@pytest.mark.parametrize(
    "suffix", [".HEIC", ".hif", ".avif", ".jfif", ".gif", ".jp2", ".tga", ".ppm", ".qoi", ".mpo"]
)
def test_read_rgba_decodes_format(tmp_path, suffix):
    assert suffix.lower() in IMAGE_SUFFIXES
    build_patch(SRGB_RED).save(tmp_path / f"a{suffix}")
    assert_colour(tmp_path / f"a{suffix}", SRGB_RED)


def test_open_image_does_not_interpret_postscript():
    with pytest.raises(ReangleError, match="not an image"):
        open_image(encode_image(build_patch(SRGB_RED), "EPS"))


@pytest.mark.parametrize("image_format", ["HEIF", "AVIF"])
def test_open_image_rejects_truncated_file(image_format):
    noise = np.random.default_rng(0).integers(0, 256, (32, 32, 3), "u1")
    data = encode_image(Image.fromarray(noise), image_format).getvalue()
    with pytest.raises(ReangleError):
        open_image(io.BytesIO(data[:-200]))


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF"])
@pytest.mark.parametrize(
    ("profile", "stored"), [(P3_PROFILE, P3_RED), (ADOBE_PROFILE, ADOBE_RED)], ids=["p3", "adobe"]
)
def test_read_rgba_converts_icc_profile_to_srgb(image_format, profile, stored):
    file = encode_image(build_patch(stored), image_format, icc_profile=profile, quality=100)
    assert_colour(file, SRGB_RED, 4)


@pytest.mark.parametrize("mode", ["RGBA", "P"])
def test_profile_conversion_keeps_alpha(mode):
    image = build_patch((*P3_RED, 100), "RGBA")
    image = image.quantize() if mode == "P" else image
    assert_colour(encode_image(image, "PNG", icc_profile=P3_PROFILE), (*SRGB_RED, 100))


@pytest.mark.parametrize(("mode", "value"), [("L", 55), ("LA", (55, 9)), ("I;16", 55 * 257)])
def test_read_rgba_converts_grey_profile(mode, value):
    file = encode_image(build_patch(value, mode), "PNG", icc_profile=LINEAR_GREY_PROFILE)
    assert_colour(file, (128, 128, 128), 1)


@pytest.mark.parametrize("image_format", ["JPEG", "TIFF"])
def test_read_rgba_converts_cmyk_profile(image_format):
    # In this profile cyan ink prints as a grey of L* = 50, and black ink as black.
    inks = itertools.product((0, 1), repeat=4)
    grid = b"".join(bytes([(255 - 127 * c) * (1 - k), 128, 128]) for c, _, _, k in inks)
    ramp = bytes(range(256))
    table = b"mft1\0\0\0\0\4\3\2\0" + encode_fixed(*np.eye(3).flat) + 4 * ramp + grid + 3 * ramp
    profile = build_profile(b"CMYK", {b"A2B0": table}, b"prtr", b"Lab ")
    file = encode_image(build_patch((255, 0, 0, 0), "CMYK"), image_format, icc_profile=profile)
    assert_colour(file, (119, 119, 119))


@pytest.mark.parametrize(
    "profile",
    [ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), b"x", LINEAR_GREY_PROFILE],
    ids=["srgb", "corrupt", "mismatched"],
)
def test_srgb_and_unusable_profiles_leave_pixels_unchanged(profile):
    pixels = np.random.default_rng(0).integers(0, 256, (16, 16, 3), "u1")
    file = encode_image(Image.fromarray(pixels), "PNG", icc_profile=profile)
    np.testing.assert_array_equal(read_rgba(file)[..., :3], pixels)


def test_read_rgba_keeps_palette_and_transparency_in_every_strip(tmp_path):
    indices = (np.arange(600 * 2).reshape(600, 2) % 7).astype(np.uint8)
    image = Image.fromarray(indices)
    image.putpalette(range(21))
    image.save(tmp_path / "tall.png", transparency=3)
    palette = np.c_[np.arange(21).reshape(7, 3), 255 * (np.arange(7) != 3)]
    np.testing.assert_array_equal(read_rgba(tmp_path / "tall.png"), palette[indices])


def test_read_rgba_can_ignore_profile():
    file = encode_image(build_patch(P3_RED), "PNG", icc_profile=P3_PROFILE)
    assert tuple(read_rgba(file, ignore_profile=True)[0, 0, :3]) == P3_RED


# ITU-R BT.2408 puts a grey card at 26 nits, which is 38% in both PQ and HLG.
# Relative to its white of 203 nits, that is 100 in sRGB.
@pytest.mark.parametrize(
    ("codes", "stored", "expected"),
    [
        ((12, 13), P3_RED, SRGB_RED),
        ((9, 16), (148,) * 3, (255,) * 3),
        ((9, 16), (97,) * 3, (100,) * 3),
        ((9, 18), (191,) * 3, (255,) * 3),
        ((9, 18), (97,) * 3, (100,) * 3),
    ],
)
def test_read_rgba_converts_png_cicp(codes, stored, expected):
    chunks = PngInfo()
    chunks.add(b"cICP", bytes([*codes, 0, 1]))
    assert_colour(encode_image(build_patch(stored), "PNG", pnginfo=chunks), expected)


def test_read_rgba_converts_nclx_of_heic_and_avif():
    options = {"color_primaries": 12, "transfer_characteristic": 13, "quality": 100}
    assert_colour(encode_image(build_patch(P3_RED), "HEIF", **options), SRGB_RED, 4)
    data = encode_image(build_patch(P3_RED), "AVIF", quality=100).getvalue()
    assert_colour(io.BytesIO(data.replace(b"nclx\0\1", b"nclx\0\x0c")), SRGB_RED, 4)


def test_read_rgba_converts_adobe_rgb_marked_only_in_exif():
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.IFD.Interop] = {ExifTags.Interop.InteropIndex: "R03"}
    assert_colour(encode_image(build_patch(ADOBE_RED), "JPEG", exif=exif, quality=100), SRGB_RED)


@pytest.mark.parametrize("value", [0.4, 102.0])
def test_read_rgba_scales_floating_point_image(value):
    assert_colour(encode_image(build_patch(value, "F"), "TIFF"), (102, 102, 102), 0)


@pytest.mark.parametrize("image_format", ["PNG", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once_and_recorded(image_format, orientation):
    stored = np.kron(np.arange(6, dtype="u1").reshape(2, 3) * 50, np.ones((8, 8), "u1"))
    image = Image.fromarray(stored)
    image.getexif()[ExifTags.Base.Orientation] = orientation
    expected = np.asarray(ImageOps.exif_transpose(image))
    np.testing.assert_array_equal(apply_orientation(stored, orientation), expected)
    opened = open_image(encode_image(image, image_format, exif=image.getexif().tobytes()))
    assert get_applied_orientation(opened) == orientation
    np.testing.assert_allclose(np.asarray(opened.convert("L"), int), expected, atol=20)


def test_corrupt_exif_does_not_prevent_reading():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.IFD.Interop] = {ExifTags.Interop.InteropIndex: "R98"}
    data = exif.tobytes()
    for index in range(14, len(data)):
        corrupt = data[:index] + b"\xee" + data[index + 1 :]
        assert_colour(encode_image(build_patch(SRGB_RED), "JPEG", exif=corrupt), SRGB_RED)
