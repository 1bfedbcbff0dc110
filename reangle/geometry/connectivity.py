"""The connectivity of triangle meshes."""

import numpy as np
import scipy.sparse
from jaxtyping import Float, Int
from scipy.sparse.csgraph import connected_components, laplacian


def label_face_components(faces: Int[np.ndarray, "f 3"]) -> Int[np.ndarray, "f"]:
    """Return each face's connected component. Faces that share a vertex index are connected."""
    adjacency = _build_adjacency(faces, np.ones(faces.shape))
    return connected_components(adjacency, directed=False)[1][faces[:, 0]]


def build_laplacian(
    faces: Int[np.ndarray, "f 3"], edge_weights: Float[np.ndarray, "f 3"]
) -> scipy.sparse.csr_array:
    """Return the positive semi-definite graph Laplacian.

    `edge_weights[f, k]` belongs to the edge between corners k and k - 1 of face f.
    """
    adjacency = _build_adjacency(faces, edge_weights)
    return scipy.sparse.csr_array(laplacian(adjacency + adjacency.T))


def _build_adjacency(
    faces: Int[np.ndarray, "f 3"], edge_weights: Float[np.ndarray, "f 3"]
) -> scipy.sparse.coo_array:
    edges = faces.ravel(), np.roll(faces, 1, axis=1).ravel()
    return scipy.sparse.coo_array((edge_weights.ravel(), edges))
