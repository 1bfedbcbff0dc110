import numpy as np
import trimesh
from PIL import Image

from reangle.experiments.cli.main import main
from reangle.inspection import inspect


def test_inspect_command_reports_mesh_size_and_writes_preview(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    box = trimesh.creation.box((40, 90, 50))
    box.visual.vertex_colors = (255, 0, 0)
    box.export("red box.ply")
    assert main(["inspect", "red box.ply"]) == 0
    assert "0.40 m wide, 0.90 m high, 0.50 m deep" in capsys.readouterr().out
    red, green, _ = np.array(Image.open("red box.inspect.png"))[160, 160].astype(int)
    assert red > green + 80


def test_inspect_command_rejects_unsupported_suffix_in_one_line(tmp_path, capsys):
    (tmp_path / "walk.fbx").touch()
    assert main(["inspect", str(tmp_path / "walk.fbx")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "walk.fbx" in line
    assert ".bvh" in line


def test_inspect_reports_motion_duration_and_draws_skeleton(tmp_path):
    poses = np.zeros((121, 156))
    poses[:, 0] = np.pi / 2
    np.savez(tmp_path / "t.npz", poses=poses, trans=np.zeros((121, 3)), mocap_framerate=60)
    inspection = inspect(tmp_path / "t.npz")
    assert (inspection.facts["format"], inspection.facts["duration"]) == ("AMASS", "2.0 s")
    # In a frontal view, the person's left side (red) is in the right half of the image.
    columns = np.nonzero((inspection.picture[:320, :320] == (230, 40, 40)).all(-1))[1]
    assert columns.min() > 160


def test_inspect_reports_joint_mapping_of_real_rig(shared):
    properties = inspect(shared / "data/characters_as_published/CesiumMan.glb").facts
    assert properties["left_knee"] == "leg_joint_L_2"
    assert properties["right_wrist"] == "Skeleton_arm_joint_R__3_"


def test_inspect_reads_real_wardrobe_item_and_panorama(shared):
    shoes = min((shared / "data/makehuman").rglob("shoes*.mhclo"))
    assert inspect(shoes).facts["kind"] == "MakeHuman shoes"
    panorama = inspect(shared / "data/panoramas/lebombo_1k.hdr")
    assert panorama.facts["size as used"] == "1024 by 512 pixels"
