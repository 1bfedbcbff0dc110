from dataclasses import replace

import numpy as np

from reangle.body.skeleton import Pose
from reangle.people.builtin import CLOTH_GLOSS, builtin_person
from reangle.people.folds import FoldDeformer


def test_folds_deform_cloth_whatever_its_gloss():
    rng = np.random.default_rng(0)
    person = builtin_person(rng)
    cloth = next(part for part in reversed(person.parts) if part.mesh.material.is_cloth)
    parts = tuple(
        replace(part, mesh=replace(part.mesh, material=replace(part.mesh.material, gloss=gloss)))
        for part, gloss in ((cloth, 0.5), (person.parts[-1], CLOTH_GLOSS))
    )
    folded = FoldDeformer(replace(person, parts=parts), rng)(Pose(np.ones((24, 3)), np.zeros(3)))
    assert np.abs(folded.parts[0].mesh.vertices - cloth.mesh.vertices).max() > 0.005
    assert folded.parts[1] is parts[1]
