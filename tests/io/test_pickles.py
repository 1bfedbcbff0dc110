import pickle
import sys
import types

import numpy as np
import pytest
import scipy.sparse

from reangle.errors import ReangleError
from reangle.io.pickles import load_pickle


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("layout", ["csc", "csr", "coo"])
def test_load_pickle_round_trips_arrays_and_sparse_matrices(tmp_path, protocol, layout):
    dense = np.arange(12.0).reshape(3, 4) % 3
    sparse = scipy.sparse.coo_matrix(dense).asformat(layout)
    path = tmp_path / "model.pkl"
    path.write_bytes(pickle.dumps({"a": dense, "s": [sparse], "n": np.int32(7)}, protocol))
    loaded = load_pickle(path)
    np.testing.assert_array_equal(loaded["a"], dense)
    np.testing.assert_array_equal(loaded["s"][0].toarray(), dense)
    assert loaded["n"] == 7


@pytest.mark.parametrize("protocol", [0, 2])
def test_load_pickle_converts_chumpy_objects_without_chumpy(tmp_path, monkeypatch, protocol):
    chumpy = types.ModuleType("chumpy")
    chumpy.Ch, chumpy.Select = (type(n, (), {"__module__": "chumpy"}) for n in ("Ch", "Select"))
    array, selection = chumpy.Ch(), chumpy.Select()
    vars(array).update(x=np.arange(6.0).reshape(2, 3), _dirty_vars=set())
    vars(selection).update(a=array, idxs=np.array([0, 1, 3, 4]), preferred_shape=(2, 2))
    path = tmp_path / "model.pkl"
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "chumpy", chumpy)
        path.write_bytes(pickle.dumps({"array": array, "selection": selection}, protocol))
    loaded = load_pickle(path)
    np.testing.assert_array_equal(loaded["array"], array.x)
    np.testing.assert_array_equal(loaded["selection"], array.x[:, :2])


def test_load_pickle_decodes_python_2_strings_as_latin1(tmp_path):
    (tmp_path / "old.pkl").write_bytes(b"\x80\x02U\x04caf\xe9.")
    assert load_pickle(tmp_path / "old.pkl") == "café"


def test_load_pickle_rejects_code_without_running_it(tmp_path):
    class CreatesFile:
        def __reduce__(self):
            return open, (str(tmp_path / "created"), "w")

    (tmp_path / "model.pkl").write_bytes(pickle.dumps(CreatesFile()))
    with pytest.raises(ReangleError, match=r"model\.pkl.*io\.open"):
        load_pickle(tmp_path / "model.pkl")
    assert not (tmp_path / "created").exists()


def test_load_pickle_rejects_truncated_file(tmp_path):
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(np.arange(100))[:200])
    with pytest.raises(ReangleError, match="download it again"):
        load_pickle(tmp_path / "model.pkl")
