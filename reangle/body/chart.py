"""The chart: a parameterisation of a Body's surface as DensePose's 24 parts, each with a UV map."""

import functools
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Float, Float32, Int, Int32, UInt8
from scipy.ndimage import distance_transform_edt

from reangle.body.model import Body
from reangle.body.open_body import open_body
from reangle.errors import ReangleError
from reangle.storage import Arrays, load_or_build_arrays

PART_COUNT = 24  # numbered from 1; 0 is the background
OPEN_CHART = "open-chart-1"
OFFICIAL_CHART = "densepose"
CHART_NAMES = (OPEN_CHART, OFFICIAL_CHART)

_ATLAS_SIZE_PX = 256


@dataclass(frozen=True, eq=False)
class Chart:
    """Triangles over a Body's vertices, each in one part. Each part's UV spans the unit square."""

    name: str  # IUV values are valid only in the chart of this name
    body: Body
    faces: Int32[np.ndarray, "f 3"]
    parts: UInt8[np.ndarray, "f"]
    uv: Float32[np.ndarray, "f 3 2"]

    def locate(
        self, parts: Int[np.ndarray, "*n"], uv: Float[np.ndarray, "2 *n"]
    ) -> tuple[Int32[np.ndarray, "*n"], Float32[np.ndarray, "*n 3"]]:
        """Return the face index and barycentric coordinates of each (part, U, V).

        A UV coordinate outside its part's boundary maps to the nearest face of that part.
        """
        u, v = np.clip(uv, 0, 1).astype(np.float32)
        column, row = (np.rint(axis * (_ATLAS_SIZE_PX - 1)).astype(int) for axis in (u, v))
        faces = self._face_index_atlas[parts, row, column]
        matrices = self._uv_to_barycentrics[faces]
        barycentrics = (
            matrices[..., 0] * u[..., None] + matrices[..., 1] * v[..., None] + matrices[..., 2]
        )
        barycentrics = barycentrics.clip(1e-9, None)
        return faces, barycentrics / barycentrics.sum(-1, keepdims=True)

    def surface_points(
        self, parts: Int[np.ndarray, "*n"], uv: Float[np.ndarray, "2 *n"]
    ) -> Float32[np.ndarray, "*n 3"]:
        """Return the position of each (part, U, V) on the Body's template, in metres.

        The position is NaN for part 0, the background.
        """
        faces, barycentrics = self.locate(parts, uv)
        points = np.einsum("...k,...kc->...c", barycentrics, self.body.template[self.faces[faces]])
        return np.where(np.expand_dims(parts, -1) > 0, points, np.float32(np.nan))

    @cached_property
    def _face_index_atlas(self) -> Int32[np.ndarray, "25 size size"]:
        """The index of the nearest face at each texel of each part."""
        atlas = np.full((PART_COUNT + 1, _ATLAS_SIZE_PX, _ATLAS_SIZE_PX), -1, np.int32)
        corners = np.rint(self.uv * (_ATLAS_SIZE_PX - 1) * 16).astype(np.int32)
        for face, (part, triangle) in enumerate(zip(self.parts, corners, strict=True)):
            cv2.fillConvexPoly(atlas[part], triangle, face, shift=4)
        for part_atlas in atlas[1:]:
            part_atlas[:] = part_atlas[
                tuple(distance_transform_edt(part_atlas < 0, None, False, True))
            ]
        return atlas

    @cached_property
    def _uv_to_barycentrics(self) -> Float32[np.ndarray, "f 3 3"]:
        """For each face, the matrix that maps (U, V, 1) to barycentric coordinates."""
        corners = np.dstack([self.uv, np.ones(self.faces.shape)])
        return np.linalg.pinv(corners.transpose(0, 2, 1)).astype(np.float32)


@functools.cache
def open_chart() -> Chart:
    """Return the open Body's chart, which is built on first use and then cached on disk."""

    def build_arrays() -> Arrays:
        from reangle.body.unwrapping import build_open_chart  # only this needs libigl

        return build_open_chart()

    body = open_body()
    return Chart(
        OPEN_CHART, body, **load_or_build_arrays(f"{OPEN_CHART}/{body.name}", build_arrays)
    )


def require_chart(actual: str, expected: str, source: object) -> None:
    """Raise `ReangleError` unless the labels or weights in `source` use the `expected` chart."""
    if actual == expected:
        return
    remedy = (
        "put SMPL and UV_Processed.mat in the `smpl` directory of `assets=` and train in that chart"
        if actual == OFFICIAL_CHART
        else f"regenerate it in `{expected}`, or train in `{actual}`"
    )
    raise ReangleError(
        f"{source}: is in the chart `{actual}`, but `{expected}` is in use, and their UV "
        f"coordinates are incompatible; {remedy}"
    )
