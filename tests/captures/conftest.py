"""A short synthetic recording, written in each tool's layout without reangle's format writers."""

import json
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from reangle.body.markers import BODY_25, Markers
from reangle.body.open_body import open_body
from reangle.body.skeleton import JOINTS, Pose, compute_joint_transforms
from reangle.io.video import write_video
from reangle.people.fitted_body import ShapedBody

Z_UP = Rotation.from_rotvec((np.pi / 2, 0, 0))
WIDTH, HEIGHT, FRAME_COUNT = 96, 128, 10
CAMERA_MATRIX = np.array([[170.0, 0, 46], [0, 172, 65], [0, 0, 1]])
DISTORTION = np.array([-0.4, 0.1, 0.002, -0.001])
SKIN_COLOUR = 200, 120, 40


class Recording:
    """A person moving past four cameras in a z-up world, projected with OpenCV."""

    def __init__(self):
        self.shaped_body, rotations = ShapedBody(open_body(), np.zeros(10)), np.zeros((24, 3))
        rotations[[JOINTS.index("left_shoulder"), JOINTS.index("right_shoulder")], 2] = -0.9, 1.2
        rotations[0] = Z_UP.as_rotvec()
        pelvis = self.shaped_body.joints[0]
        self.poses = [
            Pose(rotations, Z_UP.apply(pelvis) - pelvis + (0.03 * frame, 0, 0))
            for frame in range(FRAME_COUNT)
        ]
        self.extrinsics = [self._compute_extrinsics(np.radians(yaw)) for yaw in (0, 80, 190, 300)]
        self.masks = [[self._render_mask(pose, n) for pose in self.poses] for n in range(4)]

    @staticmethod
    def _compute_extrinsics(yaw):
        forward = np.array([-np.sin(yaw), np.cos(yaw), 0])
        rotation = np.array([np.cross((0, 0, -1), forward), (0, 0, -1), forward])
        return cv2.Rodrigues(rotation)[0].ravel(), -rotation @ ((0, 0, 0.9) - 3.2 * forward)

    def _render_mask(self, pose, camera):
        mesh, mask = self.shaped_body.build_mesh(pose), np.zeros((4 * HEIGHT, 4 * WIDTH), np.uint8)
        for x, y in np.rint(4 * self.project_points(mesh.vertices[::2], camera) + 1.5).astype(int):
            mask[y, x] = 255
        mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((13, 13), np.uint8))
        return cv2.resize(mask, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)

    def project_points(self, points, camera):
        points = np.ascontiguousarray(points, float)
        return cv2.projectPoints(points, *self.extrinsics[camera], CAMERA_MATRIX, DISTORTION)[0][
            :, 0
        ]

    def compute_joints(self, names=JOINTS):
        markers = Markers.from_names(names)
        rest = np.c_[self.shaped_body.joints[markers.joints] + markers.offsets, np.ones(len(names))]
        transforms = [
            compute_joint_transforms(self.shaped_body.joints, pose)[markers.joints]
            for pose in self.poses
        ]
        return np.einsum("tmab,mb->tma", transforms, rest)[..., :3]

    def render_images(self, camera):
        return [
            np.where(mask[..., None] > 0, SKIN_COLOUR, 90).astype(np.uint8)
            for mask in self.masks[camera]
        ]


@dataclass
class CaptureWriter:
    """Writes `recording` into `directory` in any supported layout."""

    recording: Recording
    directory: Path

    def prepare_path(self, name):
        (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
        return self.directory / name

    def write_frames(self, pattern, names, masks=False, mask_value=255):
        for camera, name in enumerate(names):
            for frame, image in enumerate(self.recording.render_images(camera)):
                mask = (self.recording.masks[camera][frame] > 127) * np.uint8(mask_value)
                path = self.prepare_path(pattern.format(name, frame))
                cv2.imwrite(str(path), mask if masks else image[..., ::-1])

    def write_toml(self, name, names, width=WIDTH, unit=1):
        tables = [
            f'[{camera}]\nname = "{camera}"\nsize = [{width}.0, {HEIGHT}.0]\n'
            f"matrix = {CAMERA_MATRIX.tolist()}\ndistortions = {DISTORTION.tolist()}\n"
            f"rotation = {rotation.tolist()}\ntranslation = {(unit * translation).tolist()}\n"
            for camera, (rotation, translation) in zip(
                names, self.recording.extrinsics, strict=True
            )
        ]
        self.prepare_path(name).write_text("\n".join([*tables, "[metadata]\nadjusted = false\n"]))

    def write_keypoints(self):
        for frame, joints in enumerate(self.recording.compute_joints(BODY_25)):
            people = [{"id": 0, "keypoints3d": np.c_[joints, np.ones(25)].tolist()}]
            self.prepare_path(f"keypoints3d/{frame:06d}.json").write_text(json.dumps(people))

    def write_reangle(self):
        self.write_toml("cameras.toml", "abcd")
        self.write_frames("images/{}/frame{}.png", "abcd")
        self.write_frames("masks/{}/frame{}.png", "abcd", masks=True)
        np.savez(
            self.prepare_path("joints.npz"),
            joints=self.recording.compute_joints(),
            joint_names=JOINTS,
        )
        return self.directory

    def write_easymocap(self):
        """`intri.yml` and `extri.yml` list different cameras, and `names` includes "none"."""
        intri, extri = (
            cv2.FileStorage(str(self.prepare_path(name)), cv2.FILE_STORAGE_WRITE)
            for name in ("intri.yml", "extri.yml")
        )
        for storage in (intri, extri):
            storage.write("names", ["1", "2", "3", "10", "none"])
        for name in ("1", "2", "3", "10", "11"):
            intri.write(f"K_{name}", CAMERA_MATRIX)
            intri.write(f"dist_{name}", np.append(DISTORTION, [0] * (name == "2"))[None])
        for name, (rotation, translation) in zip(
            ("1", "2", "3", "10"), self.recording.extrinsics, strict=True
        ):
            extri.write(f"R_{name}", rotation[:, None])
            extri.write(f"T_{name}", translation[:, None])
        intri.release()
        extri.release()
        self.write_frames("images/{}/{:06d}.jpg", ("1", "2", "3", "10"))
        self.write_keypoints()
        return self.directory

    def write_zju(self):
        """Translations are in millimetres, and masks are label maps."""
        names = [f"Camera_B{number}" for number in range(1, 5)]
        rotations, translations = zip(*self.recording.extrinsics, strict=True)
        cameras = {
            "K": [CAMERA_MATRIX] * 4,
            "D": [np.append(DISTORTION, 0)[:, None]] * 4,
            "R": [cv2.Rodrigues(rotation)[0] for rotation in rotations],
            "T": [1000 * translation[:, None] for translation in translations],
        }
        frame_entries = [
            {"ims": [f"{name}/{n:06d}.jpg" for name in names]} for n in range(FRAME_COUNT)
        ]
        np.save(self.prepare_path("annots.npy"), {"cams": cameras, "ims": frame_entries})
        self.write_frames("{}/{:06d}.jpg", names)
        self.write_frames("mask_cihp/{}/{:06d}.png", names, masks=True, mask_value=5)
        self.write_keypoints()
        return self.directory

    def write_pose2sim(self):
        """The joints are y up and in millimetres, and the calibration is 8 pixels too wide."""
        self.write_toml("calibration/Calib.toml", [f"cam_0{n}" for n in range(4)], WIDTH + 8)
        for camera in range(4):
            write_video(
                self.prepare_path(f"videos/cam0{camera}.mp4"),
                self.recording.render_images(camera),
                60,
            )
        rows = 1000 * self.recording.compute_joints(BODY_25)[..., [1, 2, 0]].reshape(
            FRAME_COUNT, -1
        )
        lines = [
            "PathFileType\t4\t(X/Y/Z)\twalk.trc",
            "DataRate\tCameraRate\tNumFrames\tNumMarkers\tUnits\tOrigDataStartFrame",
            f"60\t60\t{FRAME_COUNT}\t25\tmm\t0",
            "Frame#\tTime\t" + "\t\t\t".join(BODY_25),
            "\t\t" + "\t".join(f"{axis}{n}" for n in range(1, 26) for axis in "XYZ"),
            *("\t".join(map(str, [n + 1, n / 60, *row])) for n, row in enumerate(rows)),
        ]
        self.prepare_path("pose-3d/walk.trc").write_text("\r\n".join(lines))
        return self.directory


@pytest.fixture(scope="session")
def recording():
    return Recording()


@pytest.fixture
def writer(recording, tmp_path):
    return CaptureWriter(recording, tmp_path / "capture é")
