"""The CUDA device: our kernels against eager, and against OpenVINO."""

import math

import pytest
import torch
from torch import nn

from layer_tests import check

X = torch.linspace(-2, 2, 4096).reshape(64, 64)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_asking_for_an_absent_gpu_is_an_error():
    with pytest.raises(ValueError, match="CUDA is not available: torch finds no NVIDIA GPU"):
        check(nn.CELU(), (X,), devices=["CPU", "cuda"])


@pytest.mark.gpu
def test_launches_are_counted_and_devices_paired():
    network = nn.Sequential(nn.Linear(64, 64), nn.CELU(), nn.Linear(64, 64), nn.CELU(), nn.LeakyReLU())
    report = check(network, (X,), [(X[:3],)], modes=["trace", "export"], devices=["CPU", "CUDA"])
    assert report.ok, str(report)
    assert [result.device for result in report.results] == ["CPU", "CPU", "CUDA"]
    assert report.results[2].launches == {"celu": 4, "leaky_relu": 2}
    assert [(pair.first, pair.status) for pair in report.pairs] == [("trace on CPU", "pass"), ("export on CPU", "pass")]


@pytest.mark.gpu
def test_every_tensor_moves_to_the_gpu_and_tf32_is_off():
    convolution, bias = nn.Conv2d(64, 64, 3), torch.ones(1)
    image = torch.randn(4, 64, 32, 32, generator=torch.Generator().manual_seed(0))
    module = nn.Sequential(convolution, nn.CELU()).eval()
    for each in (
        lambda x: (convolution(x) + bias + torch.arange(30)).relu(),
        torch.jit.trace(module, image),
        torch.export.export(module, (image,)),
    ):
        report = check(each, (image,), devices=["CUDA"])
        assert report.ok, str(report)


@pytest.mark.gpu
def test_a_module_and_inputs_that_are_on_the_gpu_stay_there():
    module, x = nn.Sequential(nn.Linear(64, 4), nn.CELU()).cuda(), X.cuda()
    assert check(module, (x,), devices=["CPU", "CUDA"]).ok
    assert module[0].weight.is_cuda


@pytest.mark.gpu
def test_openvinos_gpu_is_paired_with_the_others():
    report = check(nn.CELU(), (X,), devices=["CPU", "GPU", "AUTO:GPU,CPU", "CUDA"])
    assert report.ok, str(report)
    assert [pair.status for pair in report.pairs] == ["pass"] * 6


@pytest.mark.gpu
def test_torch_against_torch_is_no_pass():
    report = check(nn.Tanh(), (X,), devices=["CUDA"])
    assert (report.results[0].status, report.ok) == ("skipped", False)


@pytest.mark.gpu
@pytest.mark.planted(sin="loses_nan")
def test_a_pair_blames_openvino_for_its_defect():
    report = check(lambda x: torch.celu(x).sin(), (torch.tensor([math.nan, 1.0]),), devices=["CPU", "CUDA"])
    assert [result.status for result in report.results] == ["wrong_value", "pass"]
    assert report.pairs[0].further == "trace on CPU"


@pytest.mark.gpu
def test_a_spoiled_kernel_is_caught_and_blamed(spoiled_kernels):
    report = check(nn.CELU(), (X,), devices=["CPU", "CUDA"])
    assert [result.status for result in report.results] == ["pass", "wrong_value"]
    assert (report.pairs[0].status, report.pairs[0].further) == ("wrong_value", "custom_ops on CUDA")


@pytest.mark.gpu
def test_float64_is_judged_as_float64():
    def through_float32(x):
        return torch.celu(x.float()).double() if x.is_cuda else torch.celu(x)

    assert check(lambda x: x * torch.empty_like(x).fill_(0.1), (X.double(),), devices=["CUDA"]).ok
    (result,) = check(through_float32, (X.double(),), devices=["CUDA"]).results
    assert result.status == "wrong_value"


@pytest.mark.gpu
def test_the_check_after_an_illegal_memory_access_passes():
    class Unmapped:
        __cuda_array_interface__ = {"shape": (1 << 36,), "typestr": "<f4", "version": 3}  # noqa: RUF012

    def overrun(x):
        if x.is_cuda:
            beyond = Unmapped()
            beyond.__cuda_array_interface__["data"] = (x.data_ptr(), False)
            torch.as_tensor(beyond)[-1024:].fill_(1)
        return x.relu()

    (result,) = check(overrun, (X,), devices=["CUDA"]).results
    assert (result.status, result.stage) == ("error", "infer")
    assert "illegal memory access" in result.message
    assert check(nn.CELU(), (X,), devices=["CUDA"]).ok
