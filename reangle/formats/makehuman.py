"""MakeHuman's asset files: `.mhclo` fits a mesh to the base mesh, and `.mhmat` is a material."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float, Int

from reangle.body.open_body import BASE_VERTEX_COUNT
from reangle.errors import ReangleError
from reangle.io.validation import check_file_size, translate_os_errors

MAX_BYTES = 32 * 2**20
_METRES_PER_DECIMETRE = 0.1
_SECTION_KEYWORDS = ("verts", "delete_verts", "weights")  # each is followed by numeric rows


@dataclass(frozen=True)
class ProxyBinding:
    """Each vertex as a weighted sum of three base vertices, plus an offset scaled with the body."""

    base_indices: Int[np.ndarray, "v 3"]
    weights: Float[np.ndarray, "v 3"]
    offsets: Float[np.ndarray, "v 3"]
    # Per axis: two base vertex indices, and their distance at scale 1.
    scale_references: dict[int, tuple[int, int, float]]
    deleted_mask: Bool[np.ndarray, "base"]  # base vertices that the asset hides

    def interpolate_attribute(
        self, values: Float[np.ndarray, "base ..."]
    ) -> Float[np.ndarray, "v ..."]:
        """Interpolate `values` from the base vertices to the asset's vertices."""
        return np.einsum("vk,vk...->v...", self.weights, values[self.base_indices])

    def compute_scaled_offsets(
        self, a_pose: Float[np.ndarray, "base 3 k"]
    ) -> Float[np.ndarray, "v 3 k"]:
        """Return the offsets in metres, as a mean and shape directions like those of `a_pose`."""
        scales = np.zeros(a_pose.shape[1:])
        scales[:, 0] = _METRES_PER_DECIMETRE
        for axis, (first, second, length) in self.scale_references.items():
            span = a_pose[first, axis] - a_pose[second, axis]
            scales[axis] = np.sign(span[0]) * span / length
        return self.offsets[..., None] * scales


class AssetFile:
    """A parsed `.mhclo` or `.mhmat` file: keyword values and sections of numeric rows."""

    def __init__(self, path: Path) -> None:
        with translate_os_errors(path, "install the asset again"):
            check_file_size(path, MAX_BYTES, "use a smaller asset")
            text = path.read_text(encoding="utf-8-sig", errors="replace")
        self.path = path
        self._values: dict[str, list[str]] = defaultdict(list)
        self._rows: dict[str, list[str]] = defaultdict(list)
        section = ""
        for line in filter(None, map(str.strip, text.splitlines())):
            if line[0].isalpha():
                keyword, *value = line.split(maxsplit=1)
                self._values[keyword] += value
                section = keyword if keyword in _SECTION_KEYWORDS else section
            elif not line.startswith(("#", "//")):
                self._rows[section].append(line)

    @property
    def is_empty(self) -> bool:
        return not any(self._values[key] for key in ("name", "diffuseTexture", "diffuseColor"))

    @property
    def tags(self) -> set[str]:
        return {tag.lower() for tag in self._values["tag"]}

    def resolve_path(self, keyword: str) -> Path | None:
        """Return the file that `keyword` names, ignoring case and slash style; None if unset."""
        if not self._values[keyword]:
            return None
        name = self._values[keyword][-1].replace("\\", "/")
        path = self.path.parent / name
        for candidate in (path, *path.parent.glob("*"), *self.path.parent.glob("*")):
            if candidate.name.lower() == path.name.lower() and candidate.is_file():
                return candidate
        raise ReangleError(f"{self.path}: its {keyword} {name} is missing; install the asset again")

    def parse_diffuse_colour(self) -> Float[np.ndarray, "3"]:
        """Return the material's RGB `diffuseColor`, which defaults to white."""
        text = (self._values["diffuseColor"] or ["1 1 1"])[-1]
        try:
            return np.array(text.split(), float).reshape(3)
        except ValueError:
            raise ReangleError(f"{self.path}: diffuseColor={text}: expected 3 numbers") from None

    def parse_binding(self) -> ProxyBinding:
        """Return the binding of an `.mhclo` file's vertices to the hm08 base mesh."""
        if (base_mesh := self._values["basemesh"]) not in ([], ["hm08"]):
            raise ReangleError(
                f"{self.path}: basemesh={' '.join(base_mesh)}: expected hm08; use a newer asset"
            )
        try:
            rows = [row.split() for row in self._rows["verts"]]
            table = np.array(
                [row if len(row) > 1 else [*row * 3, 1, 0, 0, 0, 0, 0] for row in rows], float
            ).reshape(len(rows), 9)
            references = {}
            for axis, name in enumerate("xyz"):
                for value in self._values[f"{name}_scale"]:
                    first, second, length = value.split()
                    references[axis] = (
                        _parse_vertex_index(first),
                        _parse_vertex_index(second),
                        float(length),
                    )
            if not np.isfinite(table).all() or not all(
                reference[2] > 0 for reference in references.values()
            ):
                raise ValueError
            base_indices = np.vectorize(_parse_vertex_index)(table[:, :3])
            deleted = np.zeros(BASE_VERTEX_COUNT, bool)
            index_ranges = re.findall(
                r"(\d+)(?:\s*-\s*(\d+))?", " ".join(self._rows["delete_verts"])
            )
            for first, last in index_ranges:
                deleted[_parse_vertex_index(first) : _parse_vertex_index(last or first) + 1] = True
        except ValueError:
            raise ReangleError(
                f"{self.path}: its vertices are missing, damaged or not on MakeHuman's base mesh; "
                "install the asset again"
            ) from None
        return ProxyBinding(base_indices, table[:, 3:6], table[:, 6:], references, deleted)


def _parse_vertex_index(number: str | float) -> int:
    if not 0 <= int(number) < BASE_VERTEX_COUNT:
        raise ValueError
    return int(number)
