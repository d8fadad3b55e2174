"""Other forms of each kind in misjudged.py, and ordinary modules. They join its tables."""

import dataclasses
import functools
import weakref

import torch
import torch.nn.functional as F
from torch import nn

from tests.check.misjudged import FAIL, NOTE, PASS, QUIET, case, five_percent_off, randn


class Of(nn.Module):
    """A function as a module, which has a plain call."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)
        self.eval()

    def forward(self, x):
        return self.function(x, *self.layers)


@case(FAIL)
def small_rows_among_large_ones():
    return lambda a, b: torch.cat([a * 1e4, five_percent_off(b) * 1e-3]), (randn(60, 8), randn(2, 8)), {}


@case(FAIL)
def scores_interleaved_with_boxes():
    return lambda a, b: torch.stack([a * 900, five_percent_off(b)], -1).flatten(), (torch.rand(200), randn(200)), {}


@case(FAIL)
def a_few_values_among_masks():
    return lambda x: five_percent_off(x).masked_fill(x < 2.3, -500.0), (randn(8, 64),), {}


@case(NOTE)
def nothing_but_infinity():
    return lambda x: (x.abs() + 200).exp(), (randn(4, 8),), {}


@case(FAIL)
def beside_a_float16_output():
    return lambda x: {"features": (x * 300).half(), "score": five_percent_off(x)}, (randn(4, 32),), {}


@case(FAIL)
def floor_of_whole_numbers_beside_a_defect():
    return lambda x: (x * 10).floor() + five_percent_off(x), (torch.arange(-20, 20) / 10,), {}


@case(FAIL)
def functional_dropout_that_ignores_eval():
    return Of(lambda x: F.dropout(F.softplus(x, beta=3), 0.2)), (randn(16, 8),), {}


@case(FAIL)
def ties_do_not_excuse_wrong_values():
    return lambda x: five_percent_off(x).topk(5), (torch.randint(4, (8, 100)).float(),), {}


@case(NOTE)
def scale_read_with_item():
    return Of(lambda x: x / x.abs().max().item()), (randn(4, 8),), {}


@case(NOTE)
def branch_on_a_value():
    return Of(lambda x: x * 2 if x.min() >= 0 else x), (torch.rand(4, 8),), {}


@case(NOTE)
def input_read_through_data():
    return Of(lambda x: x.data * 2), (randn(8),), {}


@case(NOTE)
def input_copied_by_torch_tensor():
    return Of(lambda x: torch.tensor(x.tolist()) + 1), (randn(8),), {}


@case(NOTE)
def lengths_read_into_python():
    return lambda x, n: x[: int(n[-1])].sum(0), (randn(8, 2), torch.tensor([3, 5])), {}


@case(NOTE)
def dataclass_as_output():
    @dataclasses.dataclass
    class Prediction:
        logits: torch.Tensor

    return Of(lambda x: Prediction(x * 2)), (randn(8),), {}


@case(NOTE)
def number_among_the_outputs():
    return Of(lambda x: (x * 2, 3)), (randn(8),), {}


@case(NOTE)
def generator_as_output():
    return lambda x: (x + 1, (F.softplus(row, beta=3) for row in x)), (randn(2, 8),), {}


@case(NOTE)
def dropout_module_in_training_mode():
    return nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.5)), (randn(8, 4),), {}


@case(NOTE)
def random_by_design():
    return Of(lambda x: x + torch.randn_like(x)), (randn(8, 4),), {}


@case(PASS)
def lru_cache_on_a_method():
    class Table(nn.Module):
        @functools.lru_cache  # noqa: B019
        def table(self, size):
            return torch.arange(float(size))

        def forward(self, x):
            return x + self.table(8)

    return Table().eval(), (randn(2, 8),), {}


@case(PASS)
def weak_reference_to_the_parent():
    class Child(nn.Module):
        def forward(self, x):
            return x * self.parent().gain

    parent = nn.Sequential(Child())
    parent.gain, parent[0].parent = 3.0, weakref.ref(parent)
    return parent.eval(), (randn(8),), {}


@case(PASS)
def lazy_layers():
    return nn.Sequential(nn.LazyLinear(4), nn.LazyBatchNorm1d()).eval(), (randn(3, 8),), {}


@case(PASS)
def compiled_module():
    return torch.compile(nn.Linear(8, 4).eval()), (randn(3, 8),), {}


@case(PASS)
def compiled_child():
    return nn.Sequential(torch.compile(nn.Linear(8, 4)), nn.ReLU()).eval(), (randn(3, 8),), {}


@case(PASS)
def compiled_in_place():
    module = nn.Linear(8, 4).eval()
    module.compile()
    return module, (randn(3, 8),), {}


@case(PASS)
def statically_quantised_linear():
    q = torch.ao.quantization
    net = nn.Sequential(q.QuantStub(), nn.Linear(32, 32), nn.ReLU(), q.DeQuantStub()).eval()
    net.qconfig = q.get_default_qconfig("x86")
    q.prepare(net, inplace=True)(randn(64, 32))
    return q.convert(net), (randn(64, 32),), {}


@case(PASS)
def argsort_with_ties():
    return lambda x: x.argsort(descending=True), (torch.randint(3, (4, 200)).float(),), {}


@case(PASS)
def gathered_by_tied_indices():
    return lambda x, y: y.gather(1, x.topk(3).indices), (torch.randint(3, (4, 50)).float(), randn(4, 50)), {}


@case(PASS)
def image_cast_to_bytes():
    net = nn.Conv2d(3, 3, 5)
    return Of(lambda x, net: (net(x).sigmoid() * 255).to(torch.uint8), net), (torch.rand(2, 3, 256, 256),), {}


@case(QUIET)
def recurrent_layer_held_by_a_function():
    lstm = nn.LSTM(8, 8).eval()
    return lambda x: lstm(x)[0], (randn(5, 2, 8),), {}


@case(QUIET)
def convolution_with_weights_in_a_closure():
    weight, bias = randn(4, 3, 3, 3), randn(4)
    return lambda x: F.conv2d(x, weight, bias), (randn(1, 3, 8, 8),), {}


@case(QUIET)
def training_mode_that_changes_nothing():
    return nn.Sequential(nn.Linear(8, 8), nn.GELU()), (randn(4, 8),), {"modes": ["trace", "script", "export"]}


@case(QUIET)
def small_cnn():
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers).eval(), (randn(2, 3, 16, 16),), {"modes": ["trace", "script", "export"]}


@case(QUIET)
def sharp_softmax():
    return Of(lambda x, linear: (linear(x) * 30).softmax(-1), nn.Linear(64, 1000)), (randn(4, 64),), {}


@case(QUIET)
def detector_head():
    def head(x, linear):
        y = linear(x)
        return torch.cat([y[:, :4].exp() * 300, (y[:, 4:] * 4 - 6).sigmoid()], 1)

    return Of(head, nn.Linear(64, 20)), (randn(100, 64),), {}


@case(QUIET)
def assertion_on_values():
    def checked(x):
        assert x.isfinite().all()
        return x.tanh()

    return Of(checked), (randn(4, 8),), {}


@case(QUIET)
def a_width_in_python():
    return Of(lambda x, linear: linear(x) / float(x.shape[-1]) ** 0.5, nn.Linear(8, 8)), (randn(4, 2, 8),), {}


@case(QUIET)
def dict_of_outputs():
    return Of(lambda x: {"a": x.relu(), "b": x.argmax(-1)}), (randn(4, 8),), {"modes": ["trace", "export"]}
