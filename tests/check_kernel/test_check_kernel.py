"""The options of `check_kernel`, and what its report holds."""

import json
import subprocess
import sys
import threading
import time

import pytest
import torch
import torch.nn.functional as F

from layer_tests import CheckFailed, check_kernel
from layer_tests.check_kernel.report import Property
from tests.check_kernel.helpers import broken, only

X = torch.linspace(-2, 3, 64)


def loses_nan(x):
    return torch.where(x > 0, x, 0)


def test_a_failure_raises_and_its_family_can_be_skipped():
    report = check_kernel(loses_nan, torch.relu, (X,), **only("nan"))
    with pytest.raises(CheckFailed, match=r"(?s)wrong result, on \(float32\[64\] with NaN\).*skip 'nan'"):
        report.raise_for_status()
    assert json.loads(report.to_json())["failures"][0]["property"] == "wrong result"
    assert check_kernel(loses_nan, torch.relu, (X,), **only("inf")).ok


def test_refusing_the_example_is_an_error():
    report = check_kernel(lambda x: x.view(7), torch.relu, (X,))
    assert (report.ok, broken(report)) == (False, [Property.ERROR])
    assert "It refuses the example. RuntimeError: shape '[7]' is invalid" in str(report)


def test_a_buffer_may_be_written_only_if_it_is_named(device):
    def kernel(x, out):
        torch.neg(x, out=out)

    inputs = (X.to(device), torch.zeros(64, device=device))
    assert check_kernel(kernel, lambda x, out: -x, inputs, writes="out", **only("strided", "empty")).ok
    assert broken(check_kernel(kernel, lambda x, out: -x, inputs, vary=False)) == [Property.INPUT]
    assert not inputs[1].any()


def test_what_the_reference_writes_is_a_result():
    assert check_kernel(lambda x: x.clamp_(min=0), torch.relu_, (X,), **only("strided")).ok
    report = check_kernel(torch.relu, torch.relu_, (X,), vary=False)
    assert report.failures[0].message.startswith("input 0 afterwards, float32[64]: 26 of 64 elements differ")


def test_a_kept_input_stays_as_it_is():
    def kernel(x, mask):
        return torch.where(mask != 0, x, 0)

    inputs = {"x": X, "mask": (X > 0).float()}
    assert not check_kernel(kernel, lambda x, mask: x * mask, inputs, vary=False).ok
    assert check_kernel(kernel, lambda x, mask: x * mask, inputs, keep="mask", **only("signs")).ok


def test_float64_is_judged_as_float64(device):
    report = check_kernel(lambda x: x.float().sin().double(), torch.sin, (X.double().to(device),), vary=False)
    assert broken(report) == [Property.VALUES]


def test_a_coarser_precision_must_be_declared():
    def kernel(a, b):
        return a.half().float() @ b.half().float()

    inputs = tuple(torch.randn(2, 32, 32, generator=torch.Generator().manual_seed(0)))
    assert not check_kernel(kernel, torch.mm, inputs, vary=False).ok
    assert check_kernel(kernel, torch.mm, inputs, vary=False, precision="FP16").ok


def test_a_missing_backward_is_named():
    report = check_kernel(lambda x: x.detach().sin(), torch.sin, (X.clone().requires_grad_(),), vary=False)
    assert broken(report) == [Property.GRADIENT]
    assert "give it inputs that require no gradient" in str(report)


def test_a_gradient_that_cancels_to_zero_is_no_failure():
    def kernel(x):
        powers = (x - x.amax(1, keepdim=True).detach()).exp()
        return powers / powers.sum(1, keepdim=True)

    x = torch.randn(37, 131, generator=torch.Generator().manual_seed(0), requires_grad=True)
    check_kernel(kernel, lambda x: x.softmax(1), (x,), **only("strided")).raise_for_status()


def test_three_way_verdicts(device):
    x = X.to(device)
    assert "the kernel, eager and OpenVINO (CPU) agree" in str(check_kernel(F.elu, F.elu, (x,), ["CPU"], vary=False))
    report = check_kernel(F.selu, F.elu, (x,), ["CPU"], vary=False)
    assert report.verdict.endswith("eager and OpenVINO (CPU) agree, so the kernel is at fault.")
    report = check_kernel(F.celu, F.celu, (x.sqrt(),), ["CPU"], vary=False)
    assert report.verdict.endswith("the kernel and eager agree, so OpenVINO (CPU) is at fault.")
    assert (report.ok, report.failures) == (False, ())


def test_only_a_kernel_that_passed_is_timed():
    def slow(x):
        time.sleep(0.002)
        return x.relu()

    assert check_kernel(slow, torch.relu, (X,), vary=False, time=True).timing.kernel >= 0.002
    assert check_kernel(slow, torch.abs, (X,), vary=False, time=True).timing is None


@pytest.mark.gpu
def test_the_time_includes_other_streams():
    def leaves_work_behind(x):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(100_000_000)
        return x.relu()

    assert check_kernel(leaves_work_behind, torch.relu, (X.cuda(),), vary=False, time=True).timing.kernel > 0.01


@pytest.mark.gpu
def test_a_backward_on_the_wrong_stream_is_named_whichever_free_memory_it_gets():
    class Stray(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x * 2

        @staticmethod
        def backward(context, gradient):
            results = [torch.empty_like(gradient) for _ in range(256)]
            with torch.cuda.stream(torch.cuda.default_stream()):
                for result in results:
                    torch.mul(gradient, 2, out=result)
            return results[0]

    report = check_kernel(Stray.apply, lambda x: x * 2, (X.cuda().requires_grad_(),), vary=False)
    assert [each.broken for each in report.failures] == [Property.STREAM], report


@pytest.mark.gpu
def test_the_sanitizer_sees_a_read_that_changes_nothing(launcher):
    launch = launcher("cuda")

    def kernel(x):
        launch("silu", "READS_AND_DISCARDS", x, out := torch.empty_like(x), len(x))
        return out

    try:
        report = check_kernel(kernel, F.silu, (X.cuda(),), vary=False, sanitizer="memcheck")
    except OSError as error:
        if "Device not supported" not in str(error):
            raise
        pytest.skip("compute-sanitizer does not support this device")
    assert broken(report) == [Property.SANITIZER]
    assert "Invalid __global__ read" in str(report)


@pytest.mark.slow
def test_the_script_of_a_local_kernel_shows_its_failure(tmp_path):
    def ignores_strides(x):
        return x.as_strided(x.shape, (1,)).relu()

    report = check_kernel(ignores_strides, torch.relu, (torch.arange(16.0)[1::2],), vary=False)
    (tmp_path / "script.py").write_text(report.failures[0].script)
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert done.returncode == 1
    assert report.failures[0].broken in done.stderr


def test_torch_compile_is_not_passed_over_in_silence():
    report = check_kernel(torch.compile(loses_nan), torch.relu, (X,), vary=False)
    assert "torch.compile" in report.notes[0]


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"kernel": torch.nn.ReLU}, TypeError, "not the class ReLU"),
        ({"kernel": lambda x, lock=threading.Lock(): x}, TypeError, "cannot be sent to the worker"),  # noqa: B008
        ({"reference": lambda x: x.view(7)}, ValueError, "the reference does not run on the example"),
        ({"reference": lambda x: None}, ValueError, "returns no tensor"),
        ({"inputs": (X.to_sparse(),)}, TypeError, "input 0 is sparse"),
        ({"writes": 3}, ValueError, "writes names 3"),
        ({"skip": ["nans"]}, ValueError, "nan"),
        ({"fail_on": "shape"}, ValueError, "shapes"),
        ({"budget": 0}, ValueError, "budget"),
        ({"timeout": 0}, ValueError, "timeout"),
        ({"sanitizer": "valgrind"}, ValueError, "memcheck"),
    ],
)
def test_wrong_arguments(change, error, words):
    with pytest.raises(error, match=words):
        check_kernel(**{"kernel": torch.relu, "reference": torch.relu, "inputs": (X,)} | change)
