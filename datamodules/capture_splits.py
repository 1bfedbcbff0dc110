"""The train, validation and test splits of a capture's cameras and frames."""

from collections.abc import Sequence

import numpy as np

from reangle.captures.capture import Capture
from reangle.datamodules.base import Split
from reangle.errors import ReangleError

# The paper trains on the first 80% of the frames. The end of that range is the validation split.
SPLIT_TIME_FRACTIONS: dict[Split, tuple[float, float]] = {
    "train": (0, 0.75),
    "val": (0.75, 0.8),
    "test": (0.8, 1),
}
MIN_CAMERAS_FOR_VALIDATION = 6  # from this count on, one camera is held out for validation


def split_cameras(
    names: Sequence[str], train: Sequence[str], test: Sequence[str], count: int | None
) -> dict[Split, list[str]]:
    """Return the camera names of each split.

    If `test` is empty, about a fifth of `names` are held out, evenly spaced. `count` limits the
    training cameras, and does not change the held-out ones. A single camera is in every split,
    so only frames are held out.
    """
    for key, requested in (("train_cameras", train), ("test_cameras", test)):
        if unknown := [name for name in requested if name not in names]:
            raise ReangleError(
                f"data.{key}: no camera named {unknown[0]}; choose from {', '.join(names)}"
            )
    if len(names) == 1:
        if count not in (None, 1):
            raise ReangleError(f"data.cameras={count}: expected 1, as the capture has one camera")
        return {split: list(names) for split in SPLIT_TIME_FRACTIONS}
    if overlap := set(train) & set(test):
        raise ReangleError(
            f"data.test_cameras: camera {min(overlap)} is also in data.train_cameras; a camera "
            "cannot both train and test"
        )
    unassigned = [name for name in names if name not in train]
    test = list(test) or _select_evenly(unassigned[::-1], max(round(len(names) / 5), 1))[::-1]
    unassigned = [name for name in unassigned if name not in test]
    val = (
        [unassigned.pop(len(unassigned) // 2)]
        if len(names) >= MIN_CAMERAS_FOR_VALIDATION and len(unassigned) > (not train)
        else []
    )
    train = list(train) or unassigned
    if not (train and test):
        raise ReangleError(
            f"data.{'test' if train else 'train'}_cameras: no camera is left among "
            f"{', '.join(names)}; expected one to train on and another to test on"
        )
    if count is not None and not 1 <= count <= len(train):
        raise ReangleError(
            f"data.cameras={count}: expected 1 to {len(train)}, as the other cameras are held out"
        )
    train = _select_evenly(train, count or len(train))
    return {"train": train, "val": val or train, "test": test}


def split_frames(capture: Capture, every: int) -> dict[str, dict[Split, list[int]]]:
    """Return each camera's usable frame indices by split, with a stride of `every`.

    The split boundaries are fractions of the frames that are usable in at least one camera.
    """
    usable_masks = {name: capture.compute_usable_mask(name) for name in capture.camera_streams}
    usable_frames = np.flatnonzero(np.any(list(usable_masks.values()), 0))
    frames_by_split = {
        split: usable_frames[
            int(start * len(usable_frames)) : int(end * len(usable_frames)) : every
        ]
        for split, (start, end) in SPLIT_TIME_FRACTIONS.items()
    }
    return {
        name: {split: frames[mask[frames]].tolist() for split, frames in frames_by_split.items()}
        for name, mask in usable_masks.items()
    }


def _select_evenly(names: Sequence[str], count: int) -> list[str]:
    count = min(count, len(names))
    return [names[index * len(names) // count] for index in range(count)]
