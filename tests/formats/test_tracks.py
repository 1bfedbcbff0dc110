import json
from types import SimpleNamespace

import numpy as np
import pytest

from reangle.body.skeleton import JOINTS
from reangle.errors import ReangleError
from reangle.formats.tracks import read_smpl_frames, read_trc

SMPL_STUB = SimpleNamespace(
    name="smpl", origin=np.zeros((11, 3)), compute_joints=lambda shape: np.zeros((24, 3))
)


def write_trc(path, numbers, first_time_s=0.0, frame_count=12, start_frame=None):
    header = {"DataRate": 10, "NumFrames": frame_count, "Units": "m"}
    header |= {} if start_frame is None else {"OrigDataStartFrame": start_frame}
    rows = [
        ["PathFileType", 4, "(X/Y/Z)", path.name],
        header,
        header.values(),
        ["Frame#", "Time", "Neck", "", ""],
        ["", "", "X1", "Y1", "Z1"],
        *([n, first_time_s + index / 10, 0.1, 1.5, "0.024500"] for index, n in enumerate(numbers)),
    ]
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
    return path


@pytest.mark.parametrize(
    ("first_number", "first_time_s", "start_frame", "expected"),
    [
        (0, 0.0, 0, 0),
        (20, 2.0, 20, 20),
        (1, 0.1, 1, 1),
        (1, 0.1, 0, 0),  # earlier Pose2Sim counts rows from 1
        (1, 0.1, 20, 20),
        (1, 0.0, 1, 0),  # the TRC standard counts from 1, at time 0
        (1, 0.0, None, 0),
        (20, 2.0, None, 20),
        (21, 2.0, None, 20),
        (20, 2.0, 0, 20),
    ],
)
def test_read_trc_finds_start_frame(tmp_path, first_number, first_time_s, start_frame, expected):
    numbers = range(first_number, first_number + 12)
    path = write_trc(tmp_path / "a.trc", numbers, first_time_s, start_frame=start_frame)
    assert read_trc(path)[1] == expected


@pytest.mark.parametrize(
    ("name", "numbers"), [("0-11", range(11)), ("1-6", range(1, 6)), ("4-9", range(4, 9))]
)
def test_read_trc_accepts_filtered_file_with_stale_header(tmp_path, name, numbers):
    path = tmp_path / f"trial_{name}_filt_butterworth.trc"
    track, start_frame = read_trc(write_trc(path, numbers, numbers[0] / 10, start_frame=0))
    assert (start_frame, len(track.joints)) == (numbers[0], len(numbers))


def test_read_trc_rejects_truncation_but_not_missing_newline(tmp_path):
    path = write_trc(tmp_path / "trial_0-12_filt_kalman.trc", range(12))
    text = path.read_text()
    path.write_text(text[:-1])
    assert read_trc(path)[0].joints[-1, 0, 0] == 0.0245
    for size in (*range(len(text) - 16, len(text) - 1), text.index("\n9\t") + 1):
        path.write_text(text[:size])
        with pytest.raises(ReangleError, match=r"kalman\.trc: .*(truncated|ends after 9)"):
            read_trc(path)


def read_pose(path, values):
    person = {"poses": [values.tolist()], "shapes": [[0] * 10], "Rh": [[0] * 3], "Th": [[0] * 3]}
    path.write_text(json.dumps([person]))
    return read_smpl_frames([path], SMPL_STUB).rotations[0]


@pytest.mark.parametrize("has_root", [True, False])
@pytest.mark.parametrize("length", [66, 72, 78, 87, 156, 165])
def test_read_smpl_frames_aligns_joints_for_each_pose_length(tmp_path, length, has_root):
    values, expected = np.zeros(length), np.zeros((24, 3))
    values[12] = expected[JOINTS.index("left_knee"), 0] = 1.4
    values[63] = expected[JOINTS.index("right_wrist"), 0] = 0.3
    values[66:], expected[22:] = 0.2, 0.2 * (length == 72)
    actual = read_pose(tmp_path / "0.json", values if has_root else values[3:])
    np.testing.assert_allclose(actual, expected)


def test_read_smpl_frames_rejects_unknown_pose_length(tmp_path):
    with pytest.raises(ReangleError, match=r"0\.json: .*poses has 81 values"):
        read_pose(tmp_path / "0.json", np.zeros(81))
