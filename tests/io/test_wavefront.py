import pytest

from reangle.errors import ReangleError
from reangle.io.wavefront import read_wavefront

SQUARE = "v 9 9 9\nv 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\nvt 0 0\nvt 1 0.25\ng wall\n"


def test_read_wavefront_preserves_vertex_indices_and_triangulates_quads(tmp_path):
    (tmp_path / "a.obj").write_text(SQUARE + "f 2/1/1 3/2/1 4/2/1 5/1/1\n")
    mesh = read_wavefront(tmp_path / "a.obj")
    assert mesh.faces.tolist() == [[1, 2, 3], [1, 3, 4]]
    assert mesh.uv[0].tolist() == [[0, 1], [1, 0.75], [1, 0.75]]
    assert mesh.face_groups.tolist() == ["wall", "wall"]


@pytest.mark.parametrize(
    "face", ["", "f 2 3 4", "f 2//1 3//1 4//1", "f 2/1 3/1 6/1", "f 0/1 3/1 4/1"]
)
def test_read_wavefront_rejects_missing_uvs_or_invalid_indices(tmp_path, face):
    (tmp_path / "a.obj").write_text(SQUARE + face)
    with pytest.raises(ReangleError, match=r"a\.obj: not a whole OBJ"):
        read_wavefront(tmp_path / "a.obj")
