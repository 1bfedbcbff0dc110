import av
import numpy as np
import pytest

from reangle.io.video import read_video, write_video

# ITU-R BT.709's limited-range Y, Cb and Cr of 100% colour bars.
BT709_CODES = {
    (255, 0, 0): (63, 102, 240),
    (0, 255, 0): (173, 42, 26),
    (0, 0, 255): (32, 240, 118),
    (255, 255, 255): (235, 128, 128),
    (0, 0, 0): (16, 128, 128),
}
FRAMES = [np.full((32, 32, 3), colour, np.uint8) for colour in BT709_CODES]


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv"])
def test_write_video_encodes_and_tags_bt709(tmp_path, suffix):
    write_video(path := tmp_path / f"bars{suffix}", FRAMES, 10)
    with av.open(path) as container:
        frames = list(container.decode(video=0))
    tags = {(f.colorspace, f.color_range, f.color_primaries, f.color_trc) for f in frames}
    assert tags == {(1, 1, 1, 13)}  # BT.709 matrix, limited range, BT.709 primaries, sRGB transfer
    codes = [[bytes(plane)[0] for plane in frame.planes] for frame in frames]
    np.testing.assert_allclose(codes, list(BT709_CODES.values()), atol=1)
    np.testing.assert_allclose(list(read_video(path)), FRAMES, atol=3)


def test_read_video_decodes_untagged_video_as_bt601(tmp_path):
    with av.open(path := tmp_path / "untagged.mp4", "w") as container:
        stream = container.add_stream("libx264", 10, {"crf": "10"}, width=32, height=32)
        for frame in FRAMES:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())
    np.testing.assert_allclose(list(read_video(path)), FRAMES, atol=3)
