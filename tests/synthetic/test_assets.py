import logging
from pathlib import Path

import cv2
import numpy as np
import pytest

from reangle.errors import ReangleError
from reangle.synthetic.assets import Assets, scan_assets
from reangle.synthetic.population import PersonSampler


def test_scan_assets_logs_skips_and_counts_invalid_file(tmp_path, caplog):
    (tmp_path / "Panoramas").mkdir()
    (tmp_path / "motion").mkdir()
    (tmp_path / "motion" / "truncated.bvh").write_text("HIERARCHY\nROOT")
    with pytest.raises(ReangleError, match=r"no valid assets \(1 skipped\)"):
        scan_assets(tmp_path)

    cv2.imwrite(str(tmp_path / "Panoramas" / "sky.hdr"), np.ones((8, 16, 3), "f4"))
    with caplog.at_level(logging.INFO):
        assert [path.name for path in scan_assets(tmp_path).panoramas] == ["sky.hdr"]
    assert "truncated.bvh" in caplog.text
    assert "1 skipped" in caplog.text


@pytest.mark.parametrize("count", [1, 3, 40])
def test_splits_share_no_clip_or_character(count):
    clips = [Path(dialect, f"{index}.bvh") for index in range(count) for dialect in "ab"]
    assets = Assets(motions=clips, characters=[Path(f"{index}.glb") for index in range(count)])
    splits = [assets.select_split(split) for split in ("train", "val", "test")]
    for asset_type in ("motions", "characters"):
        names = [{path.stem for path in getattr(split, asset_type)} for split in splits]
        assert sum(map(len, names)) == len(set.union(*names)) == count
        assert all(names) or (count < 3 and names[0])


def test_shared_assets_load_and_sampled_people_are_grounded(shared, caplog):
    assets = scan_assets(shared / "data")
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert (len(assets.motions), len(assets.characters), len(assets.panoramas)) == (807, 95, 16)
    sampler = PersonSampler(assets)
    for seed in range(30):
        meshes = sampler.sample_meshes(np.random.default_rng(seed))
        assert abs(min(mesh.vertices[:, 1].min() for mesh in meshes)) < 0.2
