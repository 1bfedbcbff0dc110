"""Surface and joint correspondence between a rigged character and the open body model."""

from dataclasses import replace

import numpy as np

from reangle.body.correspondence import SurfaceCorrespondence, align_to_template
from reangle.body.open_body import open_body
from reangle.body.skeleton import PARENTS
from reangle.body.skinning import Skin
from reangle.people.character import Character
from reangle.storage import Arrays, load_or_build_arrays


def attach_body_correspondence(character: Character, cache_key: str) -> Character:
    """Return `character` with `Mesh.beneath` and `to_body` set, cached under `cache_key`.

    A character with an unskinned part is returned unchanged.
    """
    skins = [part.skin for part in character.parts if part.skin]
    if len(skins) < len(character.parts):
        return character
    body, vertices = open_body(), [part.mesh.vertices for part in character.parts]

    def fit_correspondence() -> Arrays:
        joint_indices, weights = zip(*((skin.joints, skin.weights) for skin in skins), strict=True)
        skin = Skin(np.concatenate(joint_indices), np.concatenate(weights))
        points = np.concatenate(vertices)
        transforms = align_to_template(body, points, skin, character.joints)
        projected = SurfaceCorrespondence.project_points(
            body, skin.deform_vertices(points, transforms)
        )
        # Each joint is shared by two bones, so average their inverse transforms.
        inverse_transforms = np.linalg.inv([transforms, transforms[np.maximum(PARENTS, 0)]]).mean(
            0
        )[:, :3]
        joints = (
            np.einsum("jab,jb->ja", inverse_transforms[..., :3], body.joint_template)
            + inverse_transforms[..., 3]
        )
        return {
            "points": projected.points,
            "anchors": projected.nearest_vertices,
            "body_joints": joints,
        }

    arrays = load_or_build_arrays(f"{cache_key}-charting-1-{body.name}", fit_correspondence)
    correspondence = SurfaceCorrespondence(body, arrays["points"], arrays["anchors"])
    ends = np.cumsum([len(points) for points in vertices])
    parts = (
        replace(
            part,
            mesh=replace(part.mesh, beneath=correspondence.select_vertices(np.arange(start, end))),
        )
        for part, start, end in zip(character.parts, [0, *ends], ends, strict=False)
    )
    return Character(tuple(parts), character.joints, arrays["body_joints"] - character.joints)
