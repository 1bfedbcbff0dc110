import numpy as np
import pytest
import scipy.io
from scipy.spatial.transform import Rotation

from reangle.body.skeleton import JOINTS, Pose, compute_joint_transforms, compute_posed_joints
from reangle.errors import ReangleError
from reangle.formats import bvh as bvh_format
from reangle.motion.bones import LIMB_BONES, STANDARD_JOINTS
from reangle.motion.clips import load_clips, read_motion

Z_UP = Rotation.from_euler("x", 90, degrees=True)
FOOT_JOINTS = [7, 8, 10, 11]
PARTS = ("hip", "knee", "ankle", "foot", "collar", "shoulder", "elbow", "wrist", "hand")
NAMING_SCHEMES = {
    "mixamorig:{Side}{}": "UpLeg Leg Foot ToeBase Shoulder Arm ForeArm Hand HandMiddle1",
    "{s}{}": "Thigh Shin Foot Toe Collar Shldr ForeArm Hand Mid1",
    "{Side}{}": "Hip Knee Ankle Toe Collar Shoulder Elbow Wrist Fingers",
    "{}_{S}": "UpperLeg LowerLeg Foot Toes Shoulder UpperArm LowerArm Hand Middle",
    "{}_{s}": "thigh calf foot ball clavicle upperarm lowerarm hand middle_01",
    "Bip01 {S} {}": "Thigh Calf Foot Toe0 Clavicle UpperArm Forearm Hand Finger2",
    "DEF-{}.{S}": "thigh shin foot toe shoulder upper_arm forearm hand f_middle.01",
    "CC_Base_{S}_{}": "Thigh Calf Foot ToeBase Clavicle Upperarm Forearm Hand Mid1",
    "J_Bip_{S}_{}": "UpperLeg LowerLeg Foot ToeBase Shoulder UpperArm LowerArm Hand Middle1",
    "{Side}_{}": "leg knee ankle toe shoulder arm elbow wrist hand",
    "{s}{}1": "femur tibia foot toes clavicle humerus radius wrist hand",
}


def build_joint_names(scheme):
    part_names = dict(zip(PARTS, NAMING_SCHEMES[scheme].split(), strict=True))
    names = []
    for name in JOINTS:
        side, _, part = name.rpartition("_")
        fields = {"Side": side.title(), "S": side[:1].upper(), "s": side[:1]}
        names.append(scheme.format(part_names[part], **fields) if side else name)
    return names


def write_and_load_clip(tmp_path, text, name="clip.bvh"):
    (tmp_path / name).write_text(text, encoding="utf-8", newline="")
    (clip,) = load_clips(tmp_path / name)
    return clip


def compute_rotation_errors(clip, poses):
    """Return each joint's mean world rotation error, including twist, in degrees."""
    assert len(clip.rotations) == len(poses)
    angles = []
    for frame, pose in enumerate(poses):
        actual, expected = (
            Rotation.from_matrix(compute_joint_transforms(STANDARD_JOINTS, p)[:, :3, :3])
            for p in (clip.pose(frame / clip.rate), pose)
        )
        angles.append((actual.inv() * expected).magnitude())
    return np.degrees(np.mean(angles, axis=0))


@pytest.mark.parametrize("scheme", NAMING_SCHEMES)
def test_load_clips_recovers_rotations_for_each_naming_scheme(
    tmp_path, format_bvh, sample_poses, scheme
):
    target_poses = sample_poses()
    assert (
        compute_rotation_errors(
            write_and_load_clip(tmp_path, format_bvh(target_poses, build_joint_names(scheme))),
            target_poses,
        ).max()
        < 5
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("up", ["y", "z"])
def test_load_clips_recovers_twist_with_random_zero_pose_and_units(
    tmp_path, format_bvh, sample_poses, seed, up
):
    target_poses, rng = sample_poses(seed=seed), np.random.default_rng(seed)
    text = format_bvh(
        target_poses,
        axes=Rotation.random(24, rng=rng).as_matrix(),
        world=Z_UP.as_matrix() if up == "z" else None,
        scale=10 ** rng.uniform(0, 3),
        has_position_channels=seed % 2,
    )
    clip = write_and_load_clip(tmp_path, text)
    assert compute_rotation_errors(clip, target_poses)[[1, 2, 4, 5, 16, 17]].max() < 3
    assert compute_rotation_errors(clip, target_poses).mean() < 7
    displacement = clip.pose(clip.duration).translation - clip.pose(0).translation
    np.testing.assert_allclose(
        displacement, target_poses[-1].translation - target_poses[0].translation, atol=0.05
    )


def test_load_clips_keeps_y_up_for_person_lying_along_z(tmp_path, format_bvh):
    rotations = np.zeros((24, 3))
    rotations[0, 0] = np.pi / 2
    target_poses = [Pose(rotations, np.array([0, -0.8, 3]))] * 5
    assert (
        compute_rotation_errors(
            write_and_load_clip(tmp_path, format_bvh(target_poses)), target_poses
        )[0]
        < 1
    )


def test_load_clips_drops_leading_rest_frame(tmp_path, format_bvh, sample_poses):
    target_poses = sample_poses()
    assert (
        compute_rotation_errors(
            write_and_load_clip(tmp_path, format_bvh([Pose.rest(), *target_poses])), target_poses
        ).max()
        < 5
    )


def test_load_clips_drops_first_frame_at_low_rate_only_if_rest_pose(
    tmp_path, format_bvh, sample_poses
):
    first, *_, last = sample_poses()
    assert (
        len(write_and_load_clip(tmp_path, format_bvh([first, *[last] * 5], rate=3)).rotations) == 6
    )
    assert (
        len(
            write_and_load_clip(
                tmp_path, format_bvh([Pose.rest(), *[last] * 5], rate=3), "b.bvh"
            ).rotations
        )
        == 5
    )


def test_load_clips_subsamples_high_rate_and_keeps_duration(tmp_path, format_bvh, sample_poses):
    clip = write_and_load_clip(tmp_path, format_bvh(sample_poses(frame_count=41), rate=120))
    assert (len(clip.rotations), clip.duration) == (11, pytest.approx(40 / 120))


def test_load_clips_accepts_bom_and_crlf(tmp_path, format_bvh, sample_poses):
    text = format_bvh(sample_poses())
    windows_text = (
        "\ufeff" + text.replace("\n", " \r\n").replace("Frames: ", "Frames:\t") + "\r\n\r\n"
    )
    clip = write_and_load_clip(tmp_path, windows_text, "marche à pied.BVH")
    np.testing.assert_array_equal(clip.rotations, write_and_load_clip(tmp_path, text).rotations)


def test_retargeted_clip_keeps_feet_on_ground(tmp_path, format_bvh, sample_poses):
    joints = STANDARD_JOINTS * (1, 1.15, 1)
    clip = write_and_load_clip(tmp_path, format_bvh(sample_poses("walking"))).on(joints)
    for seconds in np.linspace(0, clip.duration, 17):
        heights = (compute_posed_joints(joints, clip.pose(seconds)) - joints)[FOOT_JOINTS, 1]
        assert heights.min() == pytest.approx(0, abs=1e-6)


def test_unmatched_joints_are_reported_and_mapped_by_hints(tmp_path, format_bvh, sample_poses):
    target_poses, names = sample_poses(), [name.replace("left_knee", "genou") for name in JOINTS]
    (tmp_path / "takes").mkdir()
    with pytest.raises(ReangleError, match=r"matches left_knee among .*genou.*hints\.yaml"):
        write_and_load_clip(tmp_path / "takes", format_bvh(target_poses, names))
    (tmp_path / "hints.yaml").write_text("\ufeffjoints: {left_knee: genou}", encoding="utf-8")
    assert (
        compute_rotation_errors(
            write_and_load_clip(tmp_path / "takes", format_bvh(target_poses, names)), target_poses
        ).max()
        < 5
    )


@pytest.mark.parametrize(
    ("hints", "message"),
    [
        ("joints: {left_knee: right_knee}", "do not form a limb"),
        ("joints: {left_kne: left_knee}", "left_kne, not one of"),
        ("joint: {}", "not valid"),
        ("up: [", "not valid"),
        ("- 1", "not valid"),
    ],
)
def test_load_clips_rejects_invalid_hints(tmp_path, format_bvh, sample_poses, hints, message):
    (tmp_path / "hints.yaml").write_text(hints)
    with pytest.raises(ReangleError, match=message):
        write_and_load_clip(tmp_path, format_bvh(sample_poses(frame_count=4)))


def test_load_clips_rejects_swapped_sides(tmp_path, format_bvh, sample_poses):
    names = [
        n.replace("left", "right") if "left" in n else n.replace("right", "left") for n in JOINTS
    ]
    with pytest.raises(ReangleError, match="left and right are swapped"):
        write_and_load_clip(tmp_path, format_bvh(sample_poses(), names))


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda text: "",
        lambda text: text[: len(text) // 2],
        lambda text: text[:-30],
        lambda text: text.replace("}", "", 1),
        lambda text: text.replace("}", "}}", 1),
        lambda text: text.replace("Zrotation", "Wrotation", 1),
        lambda text: text.rpartition(" ")[0] + " nan",
        lambda text: text.replace("Frame Time: 0.0", "Frame Time: -0.0"),
    ],
)
def test_load_clips_rejects_corrupt_bvh(tmp_path, format_bvh, sample_poses, corrupt):
    with pytest.raises(ReangleError, match=r"clip\.bvh: not a valid BVH"):
        write_and_load_clip(tmp_path, corrupt(format_bvh(sample_poses())))


def test_load_clips_rejects_oversized_bvh(tmp_path, format_bvh, sample_poses, monkeypatch):
    monkeypatch.setattr(bvh_format, "MAX_BYTES", 1000)
    with pytest.raises(ReangleError, match="split it"):
        write_and_load_clip(tmp_path, format_bvh(sample_poses(frame_count=4)))


def build_z_up_arrays(target_poses, width):
    pose_vectors = np.full(
        (len(target_poses), width), 0.7
    )  # non-body columns, which must be ignored
    pose_vectors[:, :66] = [pose.rotations[:22].ravel() for pose in target_poses]
    pose_vectors[:, :3] = (Z_UP * Rotation.from_rotvec(pose_vectors[:, :3])).as_rotvec()
    return pose_vectors, Z_UP.apply([pose.translation for pose in target_poses])


@pytest.mark.parametrize(("width", "key"), [(156, "mocap_framerate"), (165, "mocap_frame_rate")])
def test_load_clips_converts_amass_to_y_up_without_fingers(tmp_path, sample_poses, width, key):
    target_poses = sample_poses("walking")
    pose_vectors, translations = build_z_up_arrays(target_poses, width)
    extra = {key: 60.0, "markers": np.array({}, dtype=object)}
    np.savez(tmp_path / "walk_poses.npz", poses=pose_vectors, trans=translations, **extra)
    (clip,) = load_clips(tmp_path / "walk_poses.npz")
    assert clip.rate == 30
    assert compute_rotation_errors(clip, target_poses[::2]).max() < 0.01
    start = target_poses[0].translation * (1, 0, 1)
    np.testing.assert_allclose(
        clip.pose(0.5).translation, target_poses[30].translation - start, atol=0.02
    )


def test_load_clips_returns_one_clip_per_surreal_sequence(tmp_path, sample_poses):
    arrays = {"maleshapes": np.zeros((3, 10))}
    for name, frame_count in (("01_01", 9), ("ung_02_01", 17)):
        arrays[f"pose_{name}"], arrays[f"trans_{name}"] = build_z_up_arrays(
            sample_poses(frame_count=frame_count), 72
        )
    np.savez(tmp_path / "smpl_data.npz", **arrays)
    durations = [clip.duration for clip in load_clips(tmp_path / "smpl_data.npz")]
    assert durations == pytest.approx([8 / 120, 16 / 120])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"betas": np.zeros(16)}, "holds no poses"),
        ({"poses": np.zeros((4, 156)), "trans": np.zeros((4, 3))}, "mocap_framerate"),
        (
            {"poses": np.zeros((4, 45)), "trans": np.zeros((4, 3)), "mocap_framerate": 30},
            "15 joints",
        ),
        ({"poses": np.array([{}]), "trans": np.zeros((1, 3)), "mocap_framerate": 30}, "pickle"),
    ],
)
def test_load_clips_rejects_archive_without_valid_motion(tmp_path, arrays, message):
    np.savez(tmp_path / "shape.npz", **arrays)
    with pytest.raises(ReangleError, match=message):
        load_clips(tmp_path / "shape.npz")


@pytest.mark.parametrize("name", ["a.npz", "a_info.mat", "a.bvh"])
def test_load_clips_rejects_random_bytes(tmp_path, name):
    (tmp_path / name).write_bytes(np.random.default_rng(0).bytes(999))
    with pytest.raises(ReangleError, match=name):
        load_clips(tmp_path / name)


def test_load_clips_inverts_surreal_axes_and_z_rotation(tmp_path, sample_poses):
    target_poses, z_rotation = sample_poses("walking", frame_count=9), Rotation.from_euler("z", 1.1)
    pose_vectors, _ = build_z_up_arrays(target_poses, 72)
    pose_vectors[:, :3] = (z_rotation.inv() * Rotation.from_rotvec(pose_vectors[:, :3])).as_rotvec()
    expected = np.array([compute_posed_joints(STANDARD_JOINTS, pose) for pose in target_poses])
    info = {
        "pose": pose_vectors.T,
        "zrot": np.full((9, 1), 1.1),
        "joints3D": (expected * (1, -1, -1)).T,
    }
    scipy.io.savemat(tmp_path / "walk_info.mat", info)
    (clip,) = load_clips(tmp_path / "walk_info.mat")
    actual = np.array([compute_posed_joints(clip.joints, clip.pose(t / 30)) for t in range(9)])
    np.testing.assert_allclose(actual - actual[:, :1], expected - expected[:, :1], atol=1e-4)


def test_imported_joints_match_real_surreal_file(shared):
    (path,) = (shared / "samples/surreal").glob("*_info.mat")
    expected = scipy.io.loadmat(path)["joints3D"].T * (1, -1, -1)
    (clip,) = load_clips(path)
    actual = np.array(
        [compute_posed_joints(clip.joints, clip.pose(t / 30)) for t in range(len(expected))]
    )
    np.testing.assert_allclose(actual - actual[:, :1], expected - expected[:, :1], atol=1e-4)
    np.testing.assert_allclose(
        (actual - actual[0])[..., ::2], (expected - expected[0])[..., ::2], atol=1e-4
    )


def test_read_motion_keeps_limb_directions_and_drops_rest_frames_of_real_clips(shared):
    directory = shared / "data/motion"
    rows = [line.split("\t") for line in (directory / "cmu/clips.tsv").read_text().splitlines()]
    paths_with_rest_frame = {directory / "cmu" / row[0] for row in rows if row[2] == "yes"}
    joints = STANDARD_JOINTS + np.random.default_rng(0).normal(0, 0.003, (24, 3))
    starts, ends = np.transpose(LIMB_BONES)
    for path in directory.rglob("*.bvh"):
        (imported,) = read_motion(path)
        assert (imported.metadata["rest frame"] != "none") == (path in paths_with_rest_frame)
        clip, angles = imported.clip.on(joints), []
        for frame in np.linspace(0, len(clip.rotations) - 1, 8).astype(int):
            pair = (
                compute_posed_joints(joints, clip.pose(frame / clip.rate)),
                imported.source_joints[frame],
            )
            actual_bones, expected_bones = (
                posed_joints[ends] - posed_joints[starts] for posed_joints in pair
            )
            sines = np.linalg.norm(np.cross(actual_bones, expected_bones), axis=1)
            angles.append(np.arctan2(sines, (actual_bones * expected_bones).sum(1)))
        assert np.degrees(np.mean(angles)) < 5, path
