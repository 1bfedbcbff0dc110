import numpy as np
import smplx
import torch
from smplx.utils import Struct

from reangle.body.open_body import open_body
from reangle.body.skeleton import PARENTS, Pose, compute_joint_transforms, compute_posed_joints
from reangle.body.skinning import Skin


def test_skinning_matches_smplx():
    body, rng = open_body(), np.random.default_rng(0)
    skin, vertex_count = Skin.from_dense(body.weights), len(body.template)
    weights = np.zeros((vertex_count + 24, 24))
    np.put_along_axis(weights[:vertex_count], skin.joints.astype(int), skin.weights, axis=1)
    # SMPL regresses its joints from vertices, so append the joints as 24 extra vertices.
    reference = smplx.SMPL(
        "",
        data_struct=Struct(
            v_template=np.concatenate([body.template, body.joint_template]),
            shapedirs=np.concatenate([body.directions, body.joint_directions]),
            posedirs=np.zeros((vertex_count + 24, 3, 207)),
            J_regressor=np.eye(24, vertex_count + 24, vertex_count),
            kintree_table=np.array([PARENTS, range(24)]),
            weights=weights,
            f=body.faces,
        ),
    )
    for _ in range(5):
        shape, pose = rng.normal(size=10), Pose(rng.normal(0, 0.6, (24, 3)), rng.normal(size=3))
        inputs = shape, pose.rotations[1:], pose.rotations[0], pose.translation
        with torch.no_grad():
            expected = reference(*(torch.tensor(x).float().reshape(1, -1) for x in inputs))
        joints = body.compute_joints(shape)
        vertices = skin.deform_vertices(
            body.compute_vertices(shape), compute_joint_transforms(joints, pose)
        )
        np.testing.assert_allclose(vertices, expected.vertices[0, :vertex_count], atol=1e-5)
        np.testing.assert_allclose(
            compute_posed_joints(joints, pose), expected.joints[0, :24], atol=1e-5
        )
