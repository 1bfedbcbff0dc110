import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from reangle.weights import read_weights


@pytest.fixture(autouse=True)
def use_temporary_cwd(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def start_process():
    """Start an executable from this environment. Processes are killed when the session ends."""
    processes = []

    def start_process(program, *arguments, **variables):
        command = [Path(sys.executable).with_name(program), *map(str, arguments)]
        environment = {**os.environ, "OMP_NUM_THREADS": "1", **variables}
        output_options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        processes.append(subprocess.Popen(command, env=environment, **output_options))
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()


@pytest.fixture(scope="session")
def assert_same_weights():
    def assert_weights(run, other, tolerance=0.0):
        weights, other_weights = (read_weights(Path(directory))[0] for directory in (run, other))
        torch.testing.assert_close(weights, other_weights, rtol=0, atol=tolerance)

    return assert_weights
