"""Each way to bind a kernel reaches the worker, and what it allocates there is still watched."""

import ctypes
import subprocess

import pytest
import torch
from torch.utils.cpp_extension import load_inline

from layer_tests import check_kernel
from layer_tests.check_kernel.report import Property

X = torch.linspace(-2, 3, 64)
DOUBLE = """
#include <ATen/ops/empty_like.h>
#include <torch/csrc/utils/pybind.h>
#include <torch/library.h>

at::Tensor twice(at::Tensor x, int64_t extra) {
  auto y = at::empty_like(x);
  for (int64_t i = 0; i < x.numel() + extra; i++) y.data_ptr<float>()[i] = 2 * x.data_ptr<float>()[i % x.numel()];
  return y;
}
TORCH_LIBRARY(compiled_in_a_test, m) { m.def("twice(Tensor x, int extra) -> Tensor"); }
TORCH_LIBRARY_IMPL(compiled_in_a_test, CPU, m) { m.impl("twice", twice); }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("twice", twice); }
"""


def assert_watched(twice):
    """`twice(x, extra)` writes `extra` elements more than it should."""
    found = [check_kernel(twice, lambda x, _: 2 * x, (X, extra), vary=False) for extra in (0, 1, -1)]
    assert [[each.broken for each in report.failures] for report in found] == [
        [],
        [Property.WRITE],
        [Property.UNWRITTEN],
    ]


def test_ctypes_with_argument_types(tmp_path):
    source = "void twice(float *x, float *y, long n) { for (long i = 0; i < n; i++) y[i] = 2 * x[i % 64]; }"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "k.so"], input=source.encode(), check=True)
    function, floats = ctypes.CDLL(tmp_path / "k.so").twice, ctypes.POINTER(ctypes.c_float)
    function.argtypes, function.restype = [floats, ctypes.c_void_p, ctypes.c_long], None

    def twice(x, extra):
        y = torch.empty_like(x)
        function(x.numpy().ctypes.data_as(floats), y.data_ptr(), len(x) + extra)
        return y

    assert_watched(twice)


def in_python(x: torch.Tensor, extra: int) -> torch.Tensor:
    y = torch.empty_like(x)
    doubled = (2 * x).repeat(2)
    ctypes.memmove(y.data_ptr(), doubled.data_ptr(), 4 * (len(x) + extra))
    return y


def test_a_custom_op():
    torch.library.custom_op("made_in_a_test::twice", in_python, mutates_args=())
    assert_watched(lambda x, extra: torch.ops.made_in_a_test.twice(x, extra))


def test_an_operator_that_a_file_defines(tmp_path, monkeypatch):
    (tmp_path / "defines_an_operator.py").write_text(
        "import torch\n"
        "library = torch.library.Library('defined_in_a_test', 'DEF')\n"
        "library.define('twice(Tensor x) -> Tensor')\n"
        "library.impl('twice', lambda x: x + x, 'CPU')\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    __import__("defines_an_operator")
    assert check_kernel(torch.ops.defined_in_a_test.twice, lambda x: 2 * x, (X,), vary=False).ok


@pytest.mark.slow
def test_a_cpp_extension(tmp_path):
    module = load_inline("compiled_in_a_test", DOUBLE, build_directory=str(tmp_path), no_implicit_headers=True)
    assert_watched(module.twice)
    assert_watched(lambda x, extra: module.twice(x, extra))
    assert_watched(torch.ops.compiled_in_a_test.twice)


@pytest.mark.gpu
def test_an_autotuned_triton_kernel():
    import triton
    import triton.language as tl

    @triton.autotune([triton.Config({"BLOCK": block}) for block in (64, 128)], key=["n"])
    @triton.jit
    def doubling(x, y, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(y + at, 2 * tl.load(x + at % 64), at < n)

    def twice(x, extra):
        doubling[(2,)](x, y := torch.empty_like(x), len(x) + extra)
        return y

    # It has run here, so it holds compiled code.
    twice(X.cuda(), 0)
    assert check_kernel(twice, lambda x, _: 2 * x, (X.cuda(), 0), vary=False).ok
    report = check_kernel(twice, lambda x, _: 2 * x, (X.cuda(), 1), vary=False)
    assert [each.broken for each in report.failures] == [Property.WRITE]
