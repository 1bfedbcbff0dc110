import io
import pickle
import struct
from pathlib import Path

import lpips
import pytest
import torch

from reangle.io.torch_weights import read_state_dict


def save_legacy(contents, path):
    torch.save(contents, path, _use_new_zipfile_serialization=False)


@pytest.mark.parametrize("save", [torch.save, save_legacy])
def test_read_state_dict_restores_dtypes_views_and_parameters(save, tmp_path):
    matrix = torch.arange(12.0).reshape(3, 4)
    expected = torch.nn.BatchNorm1d(2).state_dict() | {
        "transposed": matrix.T,
        "slice": matrix[1:, ::2],
        "half": matrix.half(),
        "empty": torch.empty(0, 3),
        "parameter": torch.nn.Parameter(torch.ones(2)),
    }
    save(expected, tmp_path / "weights.pth")
    torch.testing.assert_close(read_state_dict(tmp_path / "weights.pth"), expected, rtol=0, atol=0)


@pytest.mark.parametrize("backbone", ["vgg", "alex", "squeeze"])
def test_read_state_dict_matches_pytorch_on_python_2_cuda_files(backbone):
    path = Path(lpips.__file__).parent / f"weights/v0.1/{backbone}.pth"
    expected = torch.load(path, "cpu", weights_only=False)
    torch.testing.assert_close(read_state_dict(path), dict(expected), rtol=0, atol=0)


def test_read_state_dict_reads_pytorch_0_2_tensors_with_storage_views(tmp_path):
    class Storage:
        pass

    class OldTensor:
        def __reduce__(self):
            return torch._utils._rebuild_tensor, (Storage(), 1, (2,), (1,))

    class OldPickler(pickle.Pickler):
        def persistent_id(self, value):
            if isinstance(value, Storage):
                return "storage", torch.cuda.FloatStorage, "0", "cuda:0", 4, ("1", 1, 3)

    file = io.BytesIO()
    for value in (torch.serialization.MAGIC_NUMBER, 1001, {}, {"weight": OldTensor()}, ["0"]):
        OldPickler(file, 2).dump(value)
    (tmp_path / "old.pth").write_bytes(file.getvalue() + struct.pack("<q4f", 4, 10, 11, 12, 13))
    assert read_state_dict(tmp_path / "old.pth")["weight"].tolist() == [12, 13]


@pytest.mark.parametrize("save", [torch.save, save_legacy])
def test_read_state_dict_rejects_code_without_running_it(save, tmp_path):
    class CreatesFile:
        def __reduce__(self):
            return open, (str(tmp_path / "created"), "w")

    save({"weight": CreatesFile()}, tmp_path / "weights.pth")
    with pytest.raises(ValueError, match=r"weights\.pth: not a PyTorch state dict"):
        read_state_dict(tmp_path / "weights.pth")
    assert not (tmp_path / "created").exists()


def test_read_state_dict_rejects_truncated_storage(tmp_path):
    path = tmp_path / "weights.pth"
    save_legacy({"weight": torch.ones(4)}, path)
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(ValueError, match="12 bytes, expected 16"):
        read_state_dict(path)
