"""Tests that take `device` run twice: on the GPU, and on the host, through the same C++ with CUDA swapped out."""

import ctypes
import re
import shutil
from pathlib import Path

import pytest
import torch

import custom_ops
from custom_ops import _autocast, _build, _native

# With low limits, small tensors are treated as huge ones are: split over launches, and visited from the end.
EMULATED_LIMITS = {"kMaxElementsPerLaunch": 1 << 18, "kMaxOffsetPerLaunch": 1 << 20, "kMinBytesToGoBackwards": 1 << 14}


class Trace(ctypes.Structure):
    """What the emulated kernels did. Mirrors emulator/gpu.cuh."""

    _fields_ = [
        ("kernel", ctypes.c_char_p),
        *[(name, ctypes.c_int64) for name in ["launches", "misaligned", "bytes_stored", "element_loads"]],
        *[(name, ctypes.c_size_t) for name in ("lowest_load", "end_of_loads")],
    ]

    def reset(self):
        ctypes.memset(ctypes.byref(self), 0, ctypes.sizeof(self))

    @property
    def path(self):
        name = re.search(r"Flat|WholeRows|RaggedRows|RaggedTiles|Tiles|Elements", self.kernel.decode())[0]
        if name != "Tiles":
            return name
        if b"uint4" not in self.kernel:
            return "ElementTiles"
        return "NarrowTiles" if b"uint4Lb1" in self.kernel else "VectorTiles"  # Lb1 is a mangled `true`


@pytest.fixture(scope="session")
def nvcc():
    if shutil.which("g++") is None:
        pytest.skip("nvcc needs a C++ compiler, and g++ is not on PATH")
    try:
        return _build._find_nvcc()
    except custom_ops.UnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def emulator(nvcc, tmp_path_factory):
    sources = shutil.copytree(_build.SOURCES, tmp_path_factory.mktemp("emulator") / "csrc")
    shutil.copytree(Path(__file__).with_name("emulator"), sources, dirs_exist_ok=True)
    tuning = sources / "tuning.h"
    for name, limit in EMULATED_LIMITS.items():
        text, found = re.subn(rf"({name} =).*;", rf"\1 {limit};", tuning.read_text())
        assert found == 1
        tuning.write_text(text)
    # torch fuses rms_norm only on a GPU. Given such a kernel for the CPU, it would look for a backward pass there too.
    text, found = re.subn(r".*slot<ops::_fused_rms_norm.*\n", "", (sources / "override.h").read_text())
    assert found == 2
    (sources / "override.h").write_text(text)
    # As one unit of plain C++, which builds in half the time.
    units = sorted(sources.glob("*.cu"))
    (sources / "kernels.cpp").write_text("".join(unit.read_text() for unit in units))
    for unit in units:
        unit.unlink()
    _autocast.register("cpu")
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


@pytest.fixture
def cuda(nvcc):
    custom_ops.load()
    return "cuda"


@pytest.fixture(params=["emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    torch.manual_seed(0)
    if request.param == "cuda":
        return request.getfixturevalue("cuda")
    request.getfixturevalue("emulated")
    return "cpu"


@pytest.fixture(scope="session")
def assert_same_bits():
    """Stricter than equality: it tells -0 from 0. Any NaN passes for any other."""

    def check(got, expected):
        assert (got.dtype, got.shape, got.device) == (expected.dtype, expected.shape, expected.device)
        bits = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[got.element_size()]
        differ = got.view(bits) != expected.view(bits)
        if got.is_floating_point():
            differ &= ~(got.isnan() & expected.isnan())
        assert not differ.any(), f"{int(differ.sum())} differ: {got[differ][:5]} for {expected[differ][:5]}"

    return check


@pytest.fixture
def launches(device, request):
    """Counts the kernels of ours that a call launches."""

    def count(call):
        if device == "cpu":
            trace = request.getfixturevalue("emulated")
            trace.reset()
            call()
            return trace.launches
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
            call()
            torch.cuda.synchronize()
        return sum("run_kernel" in event.name for event in profiler.events())

    return count
