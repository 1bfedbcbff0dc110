import errno

import pytest

from reangle.errors import ReangleError
from reangle.experiments.cli.main import main
from reangle.outputs import MANIFEST_NAME, OutputManifest
from reangle.storage import write_atomically


def write_output(path, text, input_key):
    with OutputManifest(path.parent).write_file(path, input_key) as temporary_path:
        temporary_path.write_text(text)


def test_manifest_replaces_only_unmodified_output_of_the_same_input(tmp_path):
    write_output(path := tmp_path / "out.txt", "first", "a")
    write_output(path, "second", "a")
    with pytest.raises(ReangleError, match="another input"):
        write_output(path, "third", "b")
    assert path.read_text() == "second"
    path.write_text("edited")
    with pytest.raises(ReangleError, match="has changed"):
        write_output(path, "third", "a")
    path.unlink()
    write_output(path, "third", "b")
    assert path.read_text() == "third"


def test_manifest_survives_a_truncated_line(tmp_path):
    (tmp_path / MANIFEST_NAME).write_text('["other.txt", "12')
    write_output(path := tmp_path / "out.txt", "first", "a")
    assert OutputManifest(tmp_path).find_conflict(path, "a") is None


def test_manifest_keeps_a_file_that_appears_during_the_write(tmp_path):
    manifest, path = OutputManifest(tmp_path), tmp_path / "out.txt"
    with pytest.raises(ReangleError), manifest.write_file(path, "a") as temporary_path:
        temporary_path.write_text("output")
        path.write_text("user data")
    assert path.read_text() == "user data"


def test_full_disk_error_names_the_output(tmp_path):
    manifest, path = OutputManifest(tmp_path), tmp_path / "out.txt"
    with (
        pytest.raises(OSError) as raised,
        manifest.write_file(path, "a") as outer,
        write_atomically(outer),
    ):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert raised.value.filename == str(path)
    assert not list(tmp_path.iterdir())


def test_inspect_replaces_only_its_own_image(tmp_path, request):
    lens = request.config.rootpath / "tests" / "samples" / "inputs" / "lens.json"
    arguments = ["inspect", str(lens), "--out", str(path := tmp_path / "photo.png")]
    assert [main(arguments), main(arguments)] == [0, 0]
    path.write_text("user data")
    assert main(arguments) == 1
    assert path.read_text() == "user data"
