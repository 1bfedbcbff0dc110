import os
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from scipy.spatial import KDTree

from reangle.body.chart import open_chart
from reangle.body.skeleton import PARENTS


@pytest.fixture(scope="session")
def shared():
    """Return the directory of real assets and samples that REANGLE_SHARED names."""
    directory = os.environ.get("REANGLE_SHARED")
    if not directory:
        pytest.skip("REANGLE_SHARED is not set")
    return Path(directory)


@pytest.fixture(scope="session")
def toy():
    """Return a user config that names a tiny method in a user file, next to `staged.yaml`."""
    return Path(__file__).parent / "toy" / "toy.yaml"


@pytest.fixture(scope="session")
def official_assets(tmp_path_factory):
    """Return assets in SMPL's and DensePose's formats, derived from the open Body and its chart.

    The model is taller and has reversed vertex indices, and the chart has U and V swapped.
    """
    chart, directory = open_chart(), tmp_path_factory.mktemp("assets") / "SMPL"
    body, last_index = chart.body, len(chart.body.template) - 1
    directory.mkdir()
    regressor = np.zeros((24, last_index + 1))
    for row, joint, neighbours in zip(
        regressor,
        body.joint_template,
        KDTree(body.template).query(body.joint_template, 200)[1],
        strict=True,
    ):
        homogeneous_points = np.vstack([body.template[neighbours].T, np.ones(len(neighbours))])
        row[neighbours] = np.linalg.lstsq(homogeneous_points, np.append(joint, 1))[0]
    np.savez(
        directory / "SMPL_NEUTRAL.npz",
        v_template=1.04 * body.template[::-1] - [0, 1.1, 0],
        shapedirs=body.directions[::-1],
        posedirs=np.zeros((last_index + 1, 3, 207), np.float16),
        J_regressor=regressor[:, ::-1],
        weights=body.weights[::-1],
        kintree_table=np.array([PARENTS, range(24)]),
        f=last_index - body.faces,
    )
    contents = {
        "All_vertices": last_index - chart.faces.reshape(1, -1).astype(np.uint32) + 1,
        "All_Faces": np.arange(chart.faces.size, dtype=np.uint32).reshape(-1, 3) + 1,
        "All_FaceIndices": chart.parts[:, None],
        "All_U_norm": chart.uv[..., 1].reshape(-1, 1).astype(float),
        "All_V_norm": chart.uv[..., 0].reshape(-1, 1).astype(float),
    }
    scipy.io.savemat(directory / "UV_Processed.mat", contents)
    return directory.parent
