"""Decoding videos as devices save them. The inputs are encoded without reangle's writer."""

from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from reangle.errors import ReangleError
from reangle.io.frames import FrameReader
from reangle.io.video import Video, read_video, write_video

NOISE = np.random.default_rng(0).integers(64, 192, (20, 48, 64, 3), np.uint8)
COLOURS = np.array([(220, 30, 40), (255, 255, 255), (152, 152, 152), (60, 140, 90), (0, 0, 0)])
LUMA_WEIGHTS = {1: (0.2126, 0.0722), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}  # by H.273 code
BT709_TO_BT2020 = np.array(
    [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
)
VARIABLE_TIMES_MS = [0, 20, 40, 60, 160, 260, 360, 380, 400, 420]


def encode_video(path, images, codec="libx264", times_ms=None, configure=None, **open_options):
    with av.open(path, "w", **open_options) as container:
        stream = container.add_stream(codec, 25, width=images[0].shape[1], height=len(images[0]))
        if codec == "mjpeg":
            stream.codec_context.pix_fmt = "yuvj420p"
        if times_ms:
            stream.codec_context.time_base = Fraction(1, 1000)
        if configure:
            configure(stream)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), format="rgb24")
            frame.pts = times_ms[index] if times_ms else index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read_timestamps(path, fps=None):
    return [frame.timestamp for frame in FrameReader.open(path, fps)]


def generate_ramp(count):
    return [np.full((48, 64, 3), 10 * index, np.uint8) for index in range(count)]


@pytest.mark.parametrize(
    ("name", "container", "codec"),
    [
        ("a.ts", "mpegts", "libx264"),
        ("a.m2ts", "mpegts", "libx264"),
        ("a.LRV", "mp4", "libx264"),
        ("a.flv", "flv", "libx264"),
        ("a.avi", "avi", "libx264"),
        ("a.h264", "h264", "libx264"),
        ("a.m2v", "mpeg2video", "mpeg2video"),
        ("a.mjpeg", "mjpeg", "mjpeg"),
        ("no suffix", "nut", "mpeg4"),
    ],
)
def test_frame_reader_opens_any_container(tmp_path, name, container, codec):
    frames = list(
        FrameReader.open(encode_video(tmp_path / name, generate_ramp(20), codec, format=container))
    )
    np.testing.assert_allclose([f.image.mean() for f in frames], 10 * np.arange(20), atol=4)
    np.testing.assert_allclose([f.timestamp for f in frames], np.arange(20) / 25, atol=1e-6)


def test_frame_reader_distinguishes_animations_images_and_text(tmp_path):
    first, *others = map(Image.fromarray, generate_ramp(3))
    first.save(tmp_path / "a.gif", append_images=others, duration=[100, 300, 100])
    assert read_timestamps(tmp_path / "a.gif") == pytest.approx([0, 0.1, 0.4])
    first.save(tmp_path / "a.dat", "PNG")
    assert read_timestamps(tmp_path / "a.dat") == [None]
    (tmp_path / "a.txt").write_text("not a video\n" * 500)
    with pytest.raises(ReangleError, match=r"a\.txt: .*video"):
        FrameReader.open(tmp_path / "a.txt")


@pytest.mark.parametrize("start_ms", [0, 7000])
@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
def test_timestamps_follow_variable_rate_from_first_frame(tmp_path, suffix, start_ms):
    times_ms = [start_ms + time for time in VARIABLE_TIMES_MS]
    path = encode_video(tmp_path / f"a{suffix}", generate_ramp(10), times_ms=times_ms)
    assert read_timestamps(path) == [time / 1000 for time in VARIABLE_TIMES_MS]


def test_timestamps_continue_across_concatenated_recordings(tmp_path):
    path = encode_video(tmp_path / "a.ts", generate_ramp(10))
    path.write_bytes(2 * path.read_bytes())
    np.testing.assert_allclose(read_timestamps(path), np.arange(20) / 25)


def test_fps_retimes_only_constant_rate_video(tmp_path, caplog):
    assert read_timestamps(encode_video(tmp_path / "a.mp4", NOISE[:3]), 100) == [0, 0.01, 0.02]
    path = encode_video(tmp_path / "b.mp4", NOISE[:10], times_ms=VARIABLE_TIMES_MS)
    assert read_timestamps(path, 100)[-1] == 0.42
    assert "b.mp4: has a variable frame rate" in caplog.text


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_write_video_keeps_timestamps(tmp_path, suffix):
    timestamps = [time / 1000 for time in VARIABLE_TIMES_MS]
    write_video(tmp_path / f"a{suffix}", generate_ramp(10), 20, timestamps)
    assert read_timestamps(tmp_path / f"a{suffix}") == timestamps


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_read_video_applies_display_matrix(tmp_path, quarter_turns, is_mirrored):
    image = np.zeros((32, 48, 3), np.uint8)
    image[:16, :16] = 255

    def configure(stream):
        stream.set_display_rotation(90 * quarter_turns, hflip=is_mirrored)  # anticlockwise

    (actual,) = read_video(encode_video(tmp_path / "a.mp4", [image], configure=configure))
    expected = np.rot90(image, quarter_turns)
    np.testing.assert_allclose(actual, np.fliplr(expected) if is_mirrored else expected, atol=8)


@pytest.mark.parametrize(("degrees", "shape"), [(0, (48, 96)), (90, (96, 48))])
def test_non_square_pixels_are_scaled_unless_calibrated_as_stored(tmp_path, degrees, shape):
    def configure(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)
        stream.set_display_rotation(degrees)

    frames = FrameReader.open(encode_video(tmp_path / "a.mp4", NOISE[:1], configure=configure))
    assert next(iter(frames)).image.shape[:2] == shape
    for height, width in (shape, np.minimum(shape, 64)):
        (frame,) = frames.adapt_to_calibration(2 * width, 2 * height)
        assert frame.image.shape[:2] == (height, width)


def decode_colour_bars(path, signal, matrix, is_full_range=False, transfer=2, primaries=2):
    """Encode non-linear RGB `signal` as 10-bit bars, and return the decoded colours."""
    red_weight, blue_weight = LUMA_WEIGHTS[matrix]
    luma = signal @ (red_weight, 1 - red_weight - blue_weight, blue_weight)
    chroma = (signal[:, [2, 0]].T - luma) / [[2 - 2 * blue_weight], [2 - 2 * red_weight]]
    codes = (
        (1023 * luma, *(512 + 1023 * chroma))
        if is_full_range
        else (64 + 876 * luma, *(512 + 896 * chroma))
    )
    frame = av.VideoFrame(32 * len(signal), 16, "yuv420p10le")
    for plane, row in zip(frame.planes, codes, strict=True):
        pixels = np.zeros((plane.height, plane.line_size // 2), np.uint16)
        pixels[:, : plane.width] = np.rint(row).repeat(plane.width // len(row))
        plane.update(pixels)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 25, {"qp": "0"}, width=frame.width, height=16)
        stream.codec_context.pix_fmt = frame.format.name
        for target in (frame, stream.codec_context):
            target.colorspace, target.color_range = matrix, 1 + is_full_range
            target.color_trc, target.color_primaries = transfer, primaries
        container.mux(stream.encode(frame))
        container.mux(stream.encode())
    (image,) = read_video(path)
    return image[8, 16::32]


@pytest.mark.parametrize("is_full_range", [False, True])
@pytest.mark.parametrize("matrix", LUMA_WEIGHTS)
def test_read_video_applies_matrix_and_range(tmp_path, matrix, is_full_range):
    actual = decode_colour_bars(tmp_path / "a.mp4", COLOURS / 255, matrix, is_full_range)
    np.testing.assert_allclose(actual, COLOURS, atol=2)


def encode_pq(linear):
    power = (203 * linear / 10000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def encode_hlg(linear):
    display = 203 * linear / 1000
    luminance = display @ (0.2627, 0.678, 0.0593)
    scene = display * np.maximum(luminance, 1e-9)[:, None] ** (1 / 1.2 - 1)
    logarithm = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), logarithm)


def encode_srgb(linear):
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


@pytest.mark.parametrize(
    ("transfer", "encode"), [(16, encode_pq), (18, encode_hlg), (13, encode_srgb)]
)
def test_read_video_converts_bt2020_to_srgb(tmp_path, transfer, encode):
    values = COLOURS / 255
    linear = np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)
    signal = encode(linear @ BT709_TO_BT2020.T)
    actual = decode_colour_bars(tmp_path / "a.mp4", signal, 9, transfer=transfer, primaries=9)
    np.testing.assert_allclose(actual, COLOURS, atol=3 if encode is encode_srgb else 10)


@pytest.mark.parametrize(
    ("suffix", "codec", "options"),
    [
        (".mp4", "libx264", {}),
        (".mp4", "libx264", {"movflags": "faststart"}),
        (".mp4", "libx264", {"movflags": "frag_keyframe+empty_moov"}),
        (".mkv", "libx264", {}),
        (".webm", "libvpx", {}),
        (".avi", "mjpeg", {}),
        (".avi", "libx264", {}),
        (".flv", "libx264", {}),
        (".ts", "libx264", {}),
        (".m2ts", "libx264", {}),
        (".mpg", "mpeg2video", {}),
    ],
)
def test_read_video_rejects_truncated_file(tmp_path, suffix, codec, options):
    path = encode_video(tmp_path / f"clip{suffix}", NOISE, codec, options=options)
    assert len(list(read_video(path))) == 20
    data = path.read_bytes()
    with av.open(path) as container:
        frame_boundary = [packet.pos for packet in container.demux() if packet.pos][-2]
    sizes = [len(data) * 6 // 10, frame_boundary]
    if suffix in (".ts", ".m2ts"):  # inside a transport packet, and after three whole packets
        sizes = [frame_boundary + 100, frame_boundary + 3 * (188 if suffix == ".ts" else 192)]
    elif suffix in (".flv", ".mpg"):  # no size is declared, so a cut between frames is valid
        sizes[1] += 100
    for size in sizes:
        path.write_bytes(data[:size])
        with pytest.raises(ReangleError, match=rf"clip\{suffix}: (is truncated|not a valid)"):
            list(read_video(path))


def test_transport_stream_without_last_b_frames_is_rejected(tmp_path):
    def configure(stream):
        stream.codec_context.options = {"x264-params": "bframes=3:b-adapt=0:scenecut=0"}

    path = encode_video(tmp_path / "a.ts", NOISE, configure=configure)
    with av.open(path) as container:
        size = [packet.pos for packet in container.demux()][10]
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(ReangleError, match=r"a\.ts: is truncated"):
        Video.open(path)


def test_live_matroska_without_declared_size_is_accepted(tmp_path):
    path = encode_video(tmp_path / "a.mkv", NOISE, options={"live": "1"})
    assert len(list(read_video(path))) == 20
