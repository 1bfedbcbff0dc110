import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from reangle.animating import Animator
from reangle.body.animation import HUMANOID_JOINT_NAMES
from reangle.body.chart import OPEN_CHART
from reangle.body.skeleton import compute_posed_joints
from reangle.captures.reading import read_capture
from reangle.errors import ReangleError
from reangle.experiments.cli.main import main
from reangle.formats.gltf_animation import read_gltf_animation
from reangle.formats.gltf_document import GltfDocument
from reangle.formats.rigs import read_toml_rig, write_toml_rig
from reangle.geometry.cameras import Pinhole, look_at
from reangle.inference.avatar_renderer import AvatarRenderer
from reangle.inference.ego_weights import read_ego_weights
from reangle.inference.motion_export import build_mannequin
from reangle.inference.viewpoints import Orbit, read_camera
from reangle.io.video import Video, read_video
from reangle.methods.rendernet import RenderNet
from reangle.people.exporting import write_character_glb
from reangle.rendering.rasteriser import rasterise
from reangle.weights import save_model

SAMPLES = Path(__file__).parent / "samples"
CAPTURE, WALK = SAMPLES / "format-1/capture", SAMPLES / "inputs/walk.bvh"


@pytest.fixture(scope="module")
def capture():
    return read_capture(CAPTURE)


@pytest.fixture(scope="module")
def person(tmp_path_factory):
    """A rigged GLB whose left limbs are red and whose right limbs are blue."""
    path = tmp_path_factory.mktemp("person") / "person é.glb"
    write_character_glb(path, build_mannequin(np.zeros(10)))
    return path


@pytest.fixture
def write_run(capture, tmp_path):
    """Return a function that writes an untrained avatar of the sample capture."""

    def write(capture_directory=CAPTURE, **options):
        torch.manual_seed(0)
        model = RenderNet(RenderNet.Config(**{"ego": "none", "generator": None} | options))
        shape = capture.body_sequence.open_body_shape
        model.record_data_metadata((48, 32), (OPEN_CHART, OPEN_CHART), shape, 3.0)
        weights = None if model.config.ego == "none" else read_ego_weights("fast")
        model.provenance.record_training(weights, np.zeros((1, 3)))
        save_model(model, tmp_path / "run/model.safetensors")
        config = {"data": {"folder": str(capture_directory)}}
        (tmp_path / "run/config.yaml").write_text(json.dumps(config))
        return tmp_path / "run"

    return write


def compute_coverage(meshes, camera):
    """Return the fraction of each pixel that `meshes` cover, from 8 x 8 samples."""
    dense = camera.resample_sensor(8 * camera.width, 8 * camera.height, 8, 3.5)
    return rasterise(meshes, dense).mask.reshape(camera.height, 8, camera.width, 8).mean((1, 3))


def compute_alpha_error(view, coverage):
    return abs(view[..., 3] / 255 - coverage).sum() / coverage.sum()


def test_orbit_starts_in_front_and_follows_the_walk(person):
    animator = Animator(person, start=3, end=7, fps=0.5)
    assert np.linalg.norm(np.diff(animator.animation.translations, axis=0)) > 1
    first, last = animator.render_views(Orbit(size=64))
    redness = (first[..., 0].astype(int) - first[..., 2]) * first[..., 3]
    assert redness[:, 32:].sum() > 0 > redness[:, :32].sum()
    for alpha in (first[..., 3], last[..., 3]):
        assert alpha[1:-1, 16:-16].sum() == alpha.sum()
        assert alpha.any(1).sum() > 40
        assert len(np.unique(alpha)) > 8


def test_command_writes_video_with_range_and_rate(person, tmp_path):
    options = f"--motion={WALK}", "--end=0.1", "--fps=20", "--size=32"
    assert main(["animate", str(person), *options, f"--out={tmp_path / 'a.mp4'}"]) == 0
    assert [frame.shape for frame in read_video(tmp_path / "a.mp4")] == [(32, 32, 3)] * 2
    assert Video.open(tmp_path / "a.mp4").fps == 20


def test_calibrated_z_up_camera_sees_an_upright_person(person):
    y_up_camera, to_y_up = Pinhole.from_focal(48, 60, look_at((1, 1, 4), (0, 1, 0))), np.eye(4)
    to_y_up[:3, :3] = Rotation.from_rotvec((-np.pi / 2, 0, 0)).as_matrix()
    animator = Animator(person, WALK, end=0.01)
    (view,) = animator.render_views(
        y_up_camera.with_extrinsics(y_up_camera.world_to_camera @ to_y_up)
    )
    meshes = build_mannequin(np.zeros(10)).posed(animator.animation.get_pose(0))
    assert compute_alpha_error(view, compute_coverage(meshes, y_up_camera)) < 0.2


def test_glb_output_keeps_the_model_and_becomes_its_default_motion(person, tmp_path):
    animator = Animator(person, "running", end=0.3)
    animator.write_file(tmp_path / "a.glb")
    source, output = GltfDocument(person), GltfDocument(tmp_path / "a.glb")
    assert all(source.json[key] == output.json[key] for key in ("meshes", "materials", "nodes"))
    assert output.buffers[0].startswith(source.buffers[0])
    nodes = read_gltf_animation(tmp_path / "a.glb", 30)
    indices = [nodes.names.index(name) for name in HUMANOID_JOINT_NAMES[:22]]
    poses = map(animator.animation.get_pose, range(9))
    expected = [compute_posed_joints(animator.joints, pose)[:22] for pose in poses]
    np.testing.assert_allclose(nodes.transforms[..., :3, 3][:, indices], expected, atol=1e-4)
    assert Animator(tmp_path / "a.glb").animation.frame_count == 9


def test_gltf_with_matrices_and_data_uris_becomes_an_animated_glb(tmp_path):
    animator = Animator(shutil.copy(SAMPLES / "inputs/figure.gltf", tmp_path), "running", end=0.1)
    animator.write_file(tmp_path / "a.glb")
    document = GltfDocument(tmp_path / "a.glb").json
    assert not any("uri" in item for item in document["buffers"] + document["images"])
    for channel in document["animations"][0]["channels"]:
        assert "matrix" not in document["nodes"][channel["target"]["node"]]
    nodes = read_gltf_animation(tmp_path / "a.glb", 30)
    expected = compute_posed_joints(animator.joints, animator.animation.get_pose(2))[:22]
    distances = np.linalg.norm(nodes.transforms[2, :, None, :3, 3] - expected, axis=-1)
    assert distances.min(0).max() < 1e-4


def test_replay_matches_capture_with_antialiased_edges(write_run, capture):
    animator = Animator(write_run())
    assert animator.animation.frame_count == capture.frame_count
    rate, camera = animator.animation.fps, capture.camera_streams["cam01"].camera
    (view,) = Animator(write_run(), start=7 / rate, end=8 / rate).render_views("cam01")
    coverage = compute_coverage([capture.body_sequence.build_mesh(7)], camera)
    aliased_error = abs((coverage > 0.5) - coverage).sum() / coverage.sum()
    assert compute_alpha_error(view, coverage) < 0.7 * aliased_error


def test_replay_uses_the_world_of_a_z_up_calibration(write_run, tmp_path):
    directory = shutil.copytree(CAPTURE, tmp_path / "z_up", ignore=shutil.ignore_patterns("ego"))
    to_y_up = np.eye(4)
    to_y_up[:3, :3] = Rotation.from_rotvec((-np.pi / 2, 0, 0)).as_matrix()
    cameras = {
        name: camera.with_extrinsics(camera.world_to_camera @ to_y_up)
        for name, camera in read_toml_rig(CAPTURE / "cameras.toml").items()
    }
    write_toml_rig(directory / "cameras.toml", cameras)
    arrays = dict(np.load(CAPTURE / "joints.npz"))
    np.savez(directory / "joints.npz", **arrays | {"joints": arrays["joints"] @ to_y_up[:3, :3]})
    run = write_run()
    (expected,) = Animator(run, end=0.01).render_views("cam00")
    (view,) = Animator(run, end=0.01, capture=directory).render_views(
        read_camera(directory / "cameras.toml", "cam00")
    )
    assert compute_alpha_error(view, expected[..., 3] / 255) < 0.05


def test_network_avatar_keeps_its_scale_and_takes_ego_texture_from_capture(write_run, monkeypatch):
    batches, run = [], write_run(ego="memory", light=[4, 4])
    forward = RenderNet.forward
    monkeypatch.setattr(RenderNet, "forward", lambda m, b: batches.append(b) or forward(m, b))
    for motion, is_constant in ((None, False), ("walking", True)):
        batches.clear()
        list(Animator(run, motion, end=0.5, fps=4).render_views(Orbit(size=64)))
        assert [batch["parts"].shape for batch in batches] == [(4, 48, 48)] * 2
        first, last = batches[0]["ego_memory"], batches[-1]["ego_memory"]
        assert first.any()
        assert torch.equal(first, last) == is_constant


def test_interleaved_network_renders_reduce_edge_error(write_run, capture):
    renderer = AvatarRenderer(write_run(), torch.device("cpu"))
    renderer.model.config = replace(renderer.model.config, light=[4, 4])  # selects interleaving
    mesh = capture.body_sequence.build_mesh(0)
    centre = mesh.vertices.mean(0)
    camera = Pinhole.from_focal(96, 130, look_at(np.add(centre, (0, 0, 3)), centre))
    aliased, antialiased = (
        compute_alpha_error(
            renderer.render_view(mesh, {}, camera, antialias), compute_coverage([mesh], camera)
        )
        for antialias in (False, True)
    )
    assert antialiased < 0.85 * aliased


def test_avatar_without_its_capture_plays_a_motion_only_if_it_needs_no_ego_texture(write_run):
    run = write_run("/moved")
    assert next(Animator(run, WALK).render_views(Orbit(size=32))).any()
    with pytest.raises(ReangleError, match="/moved no longer exists; set --capture"):
        Animator(run)
    with pytest.raises(ReangleError, match="its ego texture"):
        next(Animator(write_run("/moved", ego="memory", light=[4, 4]), WALK).render_views())


def test_avatar_exports_as_textured_animated_glb(write_run, tmp_path):
    animator = Animator(write_run(), WALK, end=0.1)
    animator.write_file(tmp_path / "a.glb")
    assert GltfDocument(tmp_path / "a.glb").json["images"]
    nodes = read_gltf_animation(tmp_path / "a.glb", animator.animation.fps)
    expected = compute_posed_joints(animator.joints, animator.animation.get_pose(-1))
    indices = [nodes.names.index(name) for name in HUMANOID_JOINT_NAMES]
    np.testing.assert_allclose(nodes.transforms[-1, indices, :3, 3], expected, atol=1e-4)


def test_write_file_replaces_only_output_of_same_subject_and_motion(person, tmp_path):
    for end in (0.1, 0.2):
        Animator(person, "walking", end=end).write_file(tmp_path / "a.glb")
    with pytest.raises(ReangleError, match="another input"):
        Animator(person, "running", end=0.1).write_file(tmp_path / "a.glb")
    with pytest.raises(ReangleError, match="no record of writing it"):
        Animator(person, end=0.1).write_file(person)


def test_invalid_inputs_raise_specific_errors(person, write_run, tmp_path):
    animator, facing_away = Animator(person, WALK), look_at((0, 1, 9), (0, 1, 10))
    invalid_calls = {
        "ends in .mp4, .mov, .mkv, .glb": lambda: animator.write_file(tmp_path / "a.gif"),
        "a GLB has no viewpoint": lambda: animator.write_file(tmp_path / "a.glb", Orbit()),
        "does not see": lambda: next(animator.render_views(Pinhole.from_focal(32, 9, facing_away))),
        "has no cameras": lambda: next(animator.render_views("cam00")),
        "one of cam00, cam01": lambda: next(Animator(write_run()).render_views("left")),
        "dancing: no such file": lambda: Animator(person, "dancing"),
        "has no animation": lambda: Animator(person, person),
        "lasts only": lambda: Animator(person, WALK, start=60),
        "--end 1: expected more": lambda: Animator(person, start=2, end=1),
        "--fps 0: expected": lambda: Animator(person, fps=0),
        "applies to an avatar": lambda: Animator(person, capture=CAPTURE),
        "expected an avatar's run": lambda: Animator(SAMPLES / "inputs/wedge.obj"),
    }
    for message, invalid_call in invalid_calls.items():
        with pytest.raises(ReangleError, match=message):
            invalid_call()
