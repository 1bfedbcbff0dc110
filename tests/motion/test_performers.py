from pathlib import Path

import numpy as np

from reangle.motion.performers import identify_performers
from reangle.synthetic.assets import scan_assets, select_split_paths

WALK_PATH = Path(__file__).parents[1] / "samples" / "inputs" / "walk.bvh"
SPLITS = "train", "val", "test"


def write_bvh(path, scale):
    """Write the sample walk with its bone offsets multiplied by `scale`."""
    lines = [
        "OFFSET " + " ".join(str(scale * float(token)) for token in line.split()[1:])
        if "OFFSET" in line
        else line
        for line in WALK_PATH.read_text().splitlines()
    ]
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(lines))
    return path


def group_stems(paths):
    performers = identify_performers(paths)
    names = set(performers.values())
    return sorted(sorted(path.stem for path in paths if performers[path] == name) for name in names)


def test_identify_performers_groups_by_subject_number_or_skeleton(tmp_path):
    scales = {"01_01": 1, "1_02": 1.01, "77_03": 1.1, "139_04": 1.1, "jump": 1.2, "run": 1.2}
    paths = [write_bvh(tmp_path / f"{stem}.bvh", scale) for stem, scale in scales.items()]
    assert group_stems(paths) == [["01_01", "1_02"], ["139_04", "77_03"], ["jump", "run"]]


def test_identify_performers_groups_amass_files_by_shape(tmp_path):
    for index, stem in enumerate("abcdef"):
        np.savez(tmp_path / f"{stem}.npz", betas=np.full(16, 1 + index // 2))
    assert group_stems(sorted(tmp_path.iterdir())) == [["a", "b"], ["c", "d"], ["e", "f"]]


def test_identify_performers_ignores_skeleton_shared_by_all_files(tmp_path):
    paths = [write_bvh(tmp_path / f"{stem}.bvh", 1) for stem in ("01_01", "01_02", "02_01", "sit")]
    assert group_stems(paths) == [["01_01", "01_02"], ["02_01"], ["sit"]]


def test_splits_share_no_performer(tmp_path):
    for subject in range(4):
        for trial in range(5):
            write_bvh(tmp_path / "motion" / f"{subject}_{trial}.bvh", 1 + subject / 50)
    assets = scan_assets(tmp_path)
    subjects = [{path.stem[0] for path in assets.select_split(split).motions} for split in SPLITS]
    assert list(map(len, subjects)) == [2, 1, 1]
    assert len(set.union(*subjects)) == 4


def test_subject_with_most_files_is_in_train_split():
    for largest in "abc":
        paths = [Path(name) for name in (*"abc", *(f"{largest}{index}" for index in range(5)))]
        assert len(select_split_paths(paths, "train", lambda path: path.name[0])) == 6
