import json

import pytest
from PIL import Image

from reangle.captures.layout import SETTINGS_FILE
from reangle.errors import ReangleError
from reangle.synthetic import studio

CONFIG = studio.StudioConfig(frames=10, cameras=2, size=32)


@pytest.fixture
def rendered_directories(monkeypatch):
    """Replace the renderer, and return the list of directories that it writes."""
    directories = []

    class StubRenderer:
        def __init__(self, directory, config, assets):
            directories.append(directory)

        def write_files(self, workers):
            (directories[-1] / SETTINGS_FILE).touch()

    monkeypatch.setattr(studio, "_CaptureRenderer", StubRenderer)
    return directories


def write_assets(directory, name="a.png"):
    (directory / "textures/floor").mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (8, 8)).save(directory / "textures/floor" / name)
    return directory


def test_write_capture_rejects_rerun_with_other_assets(tmp_path, rendered_directories):
    assets, output_directory = write_assets(tmp_path / "first"), tmp_path / "capture"
    for _ in range(2):
        studio.write_capture(output_directory, CONFIG, assets, 0)
    assert rendered_directories == [output_directory]
    for other in (write_assets(tmp_path / "second", "b.png"), write_assets(assets, "c.png"), None):
        with pytest.raises(ReangleError, match="same settings and assets"):
            studio.write_capture(output_directory, CONFIG, other, 0)


def test_cached_capture_without_assets_key_is_reused(tmp_path, monkeypatch, rendered_directories):
    monkeypatch.setenv("REANGLE_CACHE", str(tmp_path / "cache"))
    assets = write_assets(tmp_path / "assets")
    directory = studio.ensure_default_capture(CONFIG, assets, 0)
    path = directory / studio.MANIFEST_FILE
    path.write_text(json.dumps(json.loads(path.read_text()) | {"assets": True}))
    assert [studio.ensure_default_capture(CONFIG, assets, 0)] == rendered_directories
