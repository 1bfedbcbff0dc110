"""The fit of a sequence from calibrated cameras."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float
from scipy.ndimage import gaussian_filter1d

from reangle.body.model import Body
from reangle.body.monocular_fit import DEFAULT_HEIGHT_M
from reangle.body.observations import View
from reangle.body.sequence_fit import (
    FINE_OUTLIER_SCALES_M,
    Parameters,
    SequenceFitter,
)
from reangle.body.triangulation import lift_joints, triangulate_joints
from reangle.errors import ReangleError

MAX_VIEW_ERROR_M = 0.25  # a camera whose rays miss the joints by more shows another person
_FLIP_COST_M = 0.01  # of overruling a camera, as a mean distance from another camera's joints
_FLIP_SMOOTHING_TIME_S = 0.3


def fit_calibrated_sequence(
    body: Body, views: Sequence[View], timestamps: Float[np.ndarray, "t"]
) -> tuple[Parameters, Bool[np.ndarray, "views"]]:
    """Return the parameters, which are NaN where nobody is visible, and which views they fit."""
    used = [index for index, view in enumerate(views) if view.observations.has_joints.any()]
    if not used:
        raise ReangleError("has no poses, and no camera's masks show a person")
    while True:
        used_views = resolve_view_flips(body, [views[index] for index in used], timestamps)
        joints = triangulate_joints(used_views, timestamps, body.joint_template)
        errors = [np.nanmedian(view.compute_joint_errors(joints)) for view in used_views]
        if len(used) == 1 or max(errors) <= MAX_VIEW_ERROR_M:
            break
        if len(used) <= max(2, len(views) // 2 + 1):
            raise ReangleError(
                f"has no poses, and a camera's rays miss the triangulated joints by "
                f"{max(errors):.2g} m, expected at most {MAX_VIEW_ERROR_M}; check the calibration "
                "and the synchronisation, or add masks/ that show one person"
            )
        del used[np.argmax(errors)]
    height = DEFAULT_HEIGHT_M if len(used) == 1 else None
    fitter = SequenceFitter(body, used_views, timestamps, height)
    parameters = fitter.refine_parameters(fitter.fit_coarsely()[0], FINE_OUTLIER_SCALES_M)
    parameters[~np.any([view.observations.is_visible for view in used_views], 0)] = np.nan
    return parameters, np.isin(range(len(views)), used)


def resolve_view_flips(
    body: Body, views: Sequence[View], timestamps: Float[np.ndarray, "t"]
) -> list[View]:
    """Exchange front and back in the frames of a view where the cameras' 3D poses then agree."""
    hypotheses = [hypothesis for view in views for hypothesis in (view, view.flip_joints())]
    poses = np.array([lift_joints(view, body.joint_template) for view in hypotheses])
    poses -= poses.mean(2, keepdims=True)
    distances = np.array([np.linalg.norm(poses - pose, axis=3).mean(2) for pose in poses])
    distances[1::2] += _FLIP_COST_M
    distances[:, 1::2] += _FLIP_COST_M
    period = np.diff(timestamps).mean() if len(timestamps) > 1 else 1
    costs = gaussian_filter1d(np.nan_to_num(distances), _FLIP_SMOOTHING_TIME_S / period)
    for index in range(0, len(costs), 2):
        costs[index : index + 2, index : index + 2] = 0
    flips = np.array([_select_flips(costs[..., frame]) for frame in range(len(timestamps))])
    return [view.flip_joints(column) for view, column in zip(views, flips.T, strict=True)]


def _select_flips(costs: Float[np.ndarray, "2*views 2*views"]) -> Bool[np.ndarray, "views"]:
    """Minimise the summed pairwise `costs` by greedy descent, from no flips and from all."""
    solutions, indices = [], np.arange(0, len(costs), 2)
    for start in (False, True):
        flips = np.full(len(indices), start)
        while True:
            totals = costs[:, indices + flips].sum(1)
            gains = totals[indices + flips] - totals[indices + ~flips]
            if gains.max() <= 1e-9:
                break
            flips[gains.argmax()] ^= True
        solutions.append((totals[indices + flips].sum(), flips))
    return min(solutions, key=lambda solution: solution[0])[1]
