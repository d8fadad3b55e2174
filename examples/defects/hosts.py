"""OpenVINO's known defects inside a larger model, and a check of the mended one that uses nothing of ours."""

import copy

import torch
from torch import nn, randn


class Host(nn.Module):
    """Sound layers, the defect, and more layers that take the results of both."""

    def __init__(self, defect):
        super().__init__()
        self.stem = nn.Sequential(nn.Linear(6, 8), nn.GELU(), nn.Linear(8, 8), nn.LayerNorm(8))
        self.defect = defect
        self.head = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 3))

    def forward(self, features, x):
        return self.rest(features, self.defect(x))

    def rest(self, features, y):
        # Not `y > 0`: on some CPUs OpenVINO has NaN greater than 0, which would be a second defect.
        positive = -y.reshape(-1).float() < 0
        return y, self.head(self.stem(features) + positive.float().sum().clamp(max=2.0))


class HostOfTwoInputs(Host):
    def forward(self, features, x, y):
        return self.rest(features, self.defect(x, y))


class HostOfTwoOutputs(Host):
    def forward(self, features, x):
        y, z = self.defect(x)
        return z, self.rest(features, y)


def in_a_model(case):
    """The model, and its calls."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        defect, calls = case.module().eval(), [each() for each in (case.inputs, case.second) if each]
        is_pair = isinstance(defect(*calls[0]), tuple)
        host = HostOfTwoInputs if len(calls[0]) == 2 else HostOfTwoOutputs if is_pair else Host
        return host(defect).eval(), [(randn(2, 6), *call) for call in calls]


def other_values(call):
    """NaN, infinity and integers at the end of their range stay, since they are what brings a defect out."""
    generator = torch.Generator().manual_seed(1)
    return tuple(
        x + torch.rand(x.shape, generator=generator, dtype=x.dtype) / 8 if x.is_floating_point() else x for x in call
    )


def assert_right(saved, module, calls):
    """`saved` is a path or an `ov.Model`. It runs in this process."""
    import openvino

    request = openvino.Core().compile_model(saved, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()
    for call in calls:
        with torch.no_grad():
            expected = _tensors(module(*copy.deepcopy(call)))
        request.start_async([x.numpy() for x in call], share_inputs=False)
        request.wait()
        got = [torch.tensor(output.data) for output in request.output_tensors]
        torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-5, equal_nan=True)


def _tensors(value):
    if isinstance(value, torch.Tensor):
        return [value]
    return [x for each in (value.values() if isinstance(value, dict) else value) for x in _tensors(each)]
