from pathlib import Path

import numpy as np
import pytest
import torch

from layer_tests.cli import model_inputs

ARRAYS = {
    "float32": np.arange(6, dtype=np.float32).reshape(2, 3),
    "fortran": np.asfortranarray(np.arange(6.0).reshape(2, 3)),
    "int64": np.arange(3),
    "bool": np.array([True, False]),
    "empty": np.zeros((0, 2), np.float16),
    "number": np.float32(2.5),
}


@pytest.mark.parametrize("array", ARRAYS.values(), ids=ARRAYS)
def test_a_pt_file_may_hold_arrays(array, tmp_path):
    torch.save({"x": array, "y": torch.ones(1)}, tmp_path / "in.pt")
    torch.testing.assert_close(model_inputs.read(tmp_path / "in.pt").kwargs["x"], torch.tensor(array), rtol=0, atol=0)


def test_an_array_of_objects_is_still_refused(tmp_path):
    torch.save(np.array([Path("a")]), tmp_path / "in.pt")
    with pytest.raises(ValueError, match="holds more than tensors"):
        model_inputs.read(tmp_path / "in.pt")
