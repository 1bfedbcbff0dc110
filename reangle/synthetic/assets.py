"""Discovery, validation and train/val/test splitting of the files under `assets=DIR`."""

import logging
import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from reangle.errors import ReangleError
from reangle.formats.textures import read_texture
from reangle.io.directories import find_files
from reangle.io.images import IMAGE_SUFFIXES
from reangle.io.validation import FileValidator
from reangle.motion.clips import MOTION_SUFFIXES, load_clips
from reangle.motion.performers import identify_performers
from reangle.people.files import MESH_SUFFIXES, load_character
from reangle.people.wardrobe import find_wardrobe_files, load_item
from reangle.rendering.panorama import PANORAMA_SUFFIXES, load_panorama

log = logging.getLogger(__name__)

ASSET_SUBDIRECTORIES = ("motion", "makehuman", "characters", "panoramas", "textures", "smpl")


@dataclass(frozen=True)
class Assets:
    """Paths of validated asset files, by type."""

    motions: list[Path] = field(default_factory=list)
    characters: list[Path] = field(default_factory=list)
    wardrobe: list[Path] = field(default_factory=list)
    fabrics: list[Path] = field(default_factory=list)
    floors: list[Path] = field(default_factory=list)
    panoramas: list[Path] = field(default_factory=list)
    smpl: Path | None = None
    performers: dict[Path, str] = field(default_factory=dict)  # by motion path; default: its stem

    def select_split(self, split: str) -> "Assets":
        """Return the characters and motions of `split`. All splits share the other asset types."""
        return replace(
            self,
            motions=select_split_paths(
                self.motions, split, lambda path: self.performers.get(path, path.stem)
            ),
            characters=select_split_paths(
                self.characters, split, lambda path: path.parent.name + path.stem
            ),
        )


def scan_assets(directory: Path) -> Assets:
    """Validate and cache every asset under `directory`. Invalid files are logged and skipped."""
    if not directory.is_dir():
        raise ReangleError(f"assets={directory}: expected an existing directory")
    subdirectories = {path.name.lower(): path for path in directory.iterdir() if path.is_dir()}
    motion, makehuman, characters, panoramas, textures, smpl = (
        subdirectories.get(name, directory / name) for name in ASSET_SUBDIRECTORIES
    )
    validator = FileValidator()
    motions = validator(find_files(motion, MOTION_SUFFIXES), load_clips)
    assets = Assets(
        motions=motions,
        performers=identify_performers(motions),
        characters=validator(find_files(characters, MESH_SUFFIXES), load_character),
        wardrobe=validator(find_wardrobe_files(makehuman), load_item),
        fabrics=validator(find_files(textures / "fabric", IMAGE_SUFFIXES), read_texture),
        floors=validator(find_files(textures / "floor", IMAGE_SUFFIXES), read_texture),
        panoramas=validator(find_files(panoramas, PANORAMA_SUFFIXES), load_panorama),
        smpl=smpl if smpl.is_dir() else None,
    )
    counts = {name: len(paths) for name, paths in vars(assets).items() if isinstance(paths, list)}
    if not (any(counts.values()) or assets.smpl):
        raise ReangleError(
            f"{directory}: no valid assets ({validator.skipped_count} skipped); "
            f"expected files in subdirectories named {', '.join(ASSET_SUBDIRECTORIES)}"
        )
    summary = ", ".join(f"{count} {name}" for name, count in counts.items())
    log.info("%s: %s; %d skipped", directory, summary, validator.skipped_count)
    return assets


def scan_meshes(directory: Path) -> dict[str, list[Path]]:
    """Return the valid mesh files under `directory`, by split.

    Each top-level entry is one subject if there are at least three; otherwise each file is.
    """
    validator = FileValidator()
    paths = validator(find_files(directory, MESH_SUFFIXES), load_character)
    if len(paths) < 3:
        raise ReangleError(
            f"{directory}: found {len(paths)} valid meshes ({validator.skipped_count} skipped); "
            f"expected at least 3, one per split ({', '.join(MESH_SUFFIXES)})"
        )
    log.info("%s: %d meshes; %d skipped", directory, len(paths), validator.skipped_count)
    depth = 1 if len({path.relative_to(directory).parts[0] for path in paths}) >= 3 else None
    return {
        split: select_split_paths(
            paths, split, lambda path: "/".join(path.relative_to(directory).parts[:depth])
        )
        for split in ("train", "val", "test")
    }


def select_split_paths(
    paths: Sequence[Path], split: str, get_subject: Callable[[Path], str]
) -> list[Path]:
    """Return the `paths` in `split`, keeping each subject's files in one split.

    With at least three subjects, 10% go to test and 5% to val (at least one each). A subject with
    more than half of the files is always in train.
    """
    file_counts = Counter(map(get_subject, paths))
    subjects = sorted(
        file_counts, key=lambda s: (2 * file_counts[s] > len(paths), zlib.crc32(s.encode()), s)
    )
    subject_count = len(subjects)
    test_count, val_count = (
        (max(subject_count // 10, 1), max(subject_count // 20, 1)) if subject_count >= 3 else (0, 0)
    )
    slices = {
        "test": slice(test_count),
        "val": slice(test_count, test_count + val_count),
        "train": slice(test_count + val_count, None),
    }
    selected = set(subjects[slices[split]])
    return [path for path in paths if get_subject(path) in selected]
