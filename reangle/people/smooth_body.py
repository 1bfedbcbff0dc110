"""The open Body without the detail that clothes hide or that a photo cannot be aligned with."""

import functools

import igl
import numpy as np
import scipy.sparse
from jaxtyping import Bool, Float, Int
from scipy.sparse.linalg import splu
from scipy.spatial import KDTree

from reangle.body.model import Body
from reangle.body.open_body import load_base_mesh, open_body
from reangle.body.skeleton import JOINTS
from reangle.geometry.connectivity import build_laplacian, label_face_components

FACE_COUNT = 19_000
_TOE_CAP_START_M, _TOE_CAP_LENGTH_M = 0.125, 0.075  # along z on the template
_MIN_SMOOTHING_LENGTH_M = 0.001  # smoothing shrinks thin parts such as fingers
# Added to that minimum, by the suffixes of the joints that a vertex follows.
_SMOOTHING_LENGTHS_M = {
    ("pelvis", "spine1", "spine2", "spine3"): 0.03,
    ("collar", "neck", "head", "hip"): 0.009,
    ("ankle", "foot"): 0.005,
}


def sum_joint_weights(
    weights: Float[np.ndarray, "v 24"], *suffixes: str
) -> Float[np.ndarray, " v"]:
    """Return each vertex's total weight on the joints whose names end in one of `suffixes`."""
    return weights[:, [name.endswith(suffixes) for name in JOINTS]].sum(1)


@functools.cache
def build_smooth_body() -> Body:
    """Return a closed Body with the open Body's joints and shape space, and a simplified surface.

    It has shoes for toes, no ears, no mouth or eye cavities, and a smoothed face and trunk.
    """
    body, base = open_body(), load_base_mesh()
    faces, template = body.faces.astype(np.int64), body.template.astype(float)
    is_toe = (template[:, 1] < 0.1) & (template[:, 2] > _TOE_CAP_START_M)
    is_removed = is_toe | (base.ears > 0.1) | _find_cavity_vertices(body)
    basis = np.dstack([template, body.directions]).reshape(len(template), -1)
    basis = _flatten_region(basis, faces, is_removed).reshape(len(template), 3, -1)
    vertices = basis[..., 0].copy()
    vertices[is_toe, 2] += _compute_toe_cap_lengths(vertices, faces, is_toe)
    # Shortest edges collapse first, which removes the flattened regions' degenerate faces.
    vertices, faces, source_faces, source_vertices = igl.decimate(vertices, faces, FACE_COUNT)
    basis, weights = basis[source_vertices], body.weights[source_vertices]
    basis[..., 0] = vertices

    lengths = _MIN_SMOOTHING_LENGTH_M + sum(
        length * sum_joint_weights(weights, *suffixes)
        for suffixes, length in _SMOOTHING_LENGTHS_M.items()
    )
    stiffness = igl.massmatrix(vertices, faces).diagonal() / lengths**2
    system = scipy.sparse.diags_array(stiffness) - igl.cotmatrix(vertices, faces)
    smoothed = splu(system.tocsc()).solve(stiffness[:, None] * basis.reshape(len(basis), -1))
    basis = smoothed.reshape(basis.shape).astype(np.float32)
    assert body.uv is not None
    return Body(
        f"smooth-{body.name}",
        np.ascontiguousarray(basis[..., 0]),
        np.ascontiguousarray(basis[..., 1:]),
        body.joint_template,
        body.joint_directions,
        weights,
        np.ascontiguousarray(faces, np.int32),
        body.uv[source_faces],
    )


def _find_cavity_vertices(body: Body) -> Bool[np.ndarray, " v"]:
    """Return the vertices of the mouth and the eye sockets, which are the head's minor UV islands."""
    assert body.uv is not None
    uv_indices = np.unique(body.uv.reshape(-1, 2), axis=0, return_inverse=True)[1]
    islands = label_face_components(uv_indices.reshape(-1, 3))
    is_head = (sum_joint_weights(body.weights, "head")[body.faces] > 0.9).all(1)
    is_cavity = np.isin(islands, islands[is_head]) & (
        islands != np.bincount(islands[is_head]).argmax()
    )
    return np.isin(np.arange(len(body.template)), body.faces[is_cavity])


def _flatten_region(
    values: Float[np.ndarray, "v c"], faces: Int[np.ndarray, "f 3"], region: Bool[np.ndarray, " v"]
) -> Float[np.ndarray, "v c"]:
    """Replace `values` in `region` by the harmonic interpolation of those around it."""
    laplacian = build_laplacian(faces, np.ones(faces.shape))[region]
    flattened = values.copy()
    flattened[region] = splu(laplacian[:, region].tocsc()).solve(
        -laplacian[:, ~region] @ values[~region]
    )
    return flattened


def _compute_toe_cap_lengths(
    vertices: Float[np.ndarray, "v 3"], faces: Int[np.ndarray, "f 3"], is_toe: Bool[np.ndarray, "v"]
) -> Float[np.ndarray, " toes"]:
    """Return the z offsets that inflate the flattened toes to an elliptical dome."""
    adjacent = faces[is_toe[faces].any(1)]
    distances = KDTree(vertices[adjacent[~is_toe[adjacent]], :2]).query(vertices[is_toe, :2])[0]
    return _TOE_CAP_LENGTH_M * np.sqrt(1 - (1 - distances / distances.max()) ** 2)
