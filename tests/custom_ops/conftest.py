"""Tests that take `device` run twice: on the GPU, and on the host, through the same C++ with CUDA swapped out."""

import ctypes
import re
import shutil
from pathlib import Path

import pytest
import torch

import custom_ops
from custom_ops import _build, _native

EMULATED_LAUNCH_LIMIT = 1 << 18


class Trace(ctypes.Structure):
    """What the emulated kernels did. Mirrors emulator/gpu.cuh."""

    _fields_ = [
        ("kernel", ctypes.c_char_p),
        *[(name, ctypes.c_int64) for name in "launches misaligned bytes_stored vector_loads element_loads".split()],
        *[(name, ctypes.c_size_t) for name in ("lowest_load", "end_of_loads")],
    ]

    def reset(self):
        ctypes.memset(ctypes.byref(self), 0, ctypes.sizeof(self))

    @property
    def path(self):
        name = re.search(r"Flat|Rows|Tiles|Elements", self.kernel.decode())[0]
        return name if name != "Tiles" else "VectorTiles" if b"uint4" in self.kernel else "ElementTiles"


@pytest.fixture(scope="session")
def nvcc():
    try:
        return _build._find_nvcc()
    except custom_ops.UnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def emulator(nvcc, tmp_path_factory):
    sources = shutil.copytree(_build.SOURCES, tmp_path_factory.mktemp("emulator") / "csrc")
    shutil.copytree(Path(__file__).with_name("emulator"), sources, dirs_exist_ok=True)
    # With a low limit, small tensors are split over launches as those past 2^30 elements are.
    tuning = sources / "tuning.h"
    text, found = re.subn(r"(kMaxElementsPerLaunch =).*;", rf"\1 {EMULATED_LAUNCH_LIMIT};", tuning.read_text())
    assert found == 1
    tuning.write_text(text)
    # As one unit of plain C++, which builds in half the time.
    units = sorted(sources.glob("*.cu"))
    (sources / "kernels.cpp").write_text("".join(unit.read_text() for unit in units))
    for unit in units:
        unit.unlink()
    return _native.import_library(_build.build([90], sources))


@pytest.fixture
def emulated(emulator, monkeypatch):
    """Makes `custom_ops` run on CPU tensors, and gives the trace of its kernels."""
    monkeypatch.setattr(_native, "kernels", emulator)
    monkeypatch.setattr(_native, "DEVICE", "cpu")
    trace = Trace.in_dll(ctypes.CDLL(emulator.__file__), "trace")
    trace.reset()
    yield trace
    assert trace.misaligned == 0


@pytest.fixture(params=["emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    torch.manual_seed(0)
    if request.param == "cuda":
        custom_ops.load()
        return "cuda"
    request.getfixturevalue("emulated")
    return "cpu"
