"""Keeping layers in FP32. Few CPUs have FP16, so the choice of layers and their marks are also tested without one."""

import openvino
import pytest
import torch
from torch import nn

from layer_tests import check, fix, pipeline
from layer_tests.backends.openvino import precision_on
from layer_tests.capture import capture_for
from layer_tests.core.options import Options
from layer_tests.core.workload import Workload
from layer_tests.fix import precision
from layer_tests.fix.converted import Converted, Port
from layer_tests.fix.editing import Rewritten
from layer_tests.fix.search import runner_for
from layer_tests.locate.reading import read_graph


class Overflowing(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.up, self.down, self.last = (nn.Linear(8, 8, bias=False) for _ in range(4))
        with torch.no_grad():
            self.up.weight *= 1e6
            self.down.weight /= 1e3

    def forward(self, x):
        return self.last((self.down(self.up(self.first(x).tanh())) / 1e3).sin())


@pytest.fixture
def workload():
    torch.manual_seed(0)
    return Workload.of(Overflowing().eval(), (torch.randn(4, 8),))


def test_only_the_layers_that_overflow_are_marked_in_the_saved_file(workload, tmp_path):
    graph, sizes = read_graph(lambda: workload, "trace", "dynamic")
    seeds = precision.overflowing(runner_for(graph, workload.calls, Options(), sizes), torch.float16)
    smallest, *larger = precision.regions(graph, seeds)
    assert [each.module_path for each in precision.described(graph, smallest)] == ["up", "down"]
    assert len(larger[-1]) == len(graph.steps)

    entering, leaving = precision.borders(graph, smallest)
    path, marked = tmp_path / "model.xml", (len(entering), len(leaving))
    capture = Converted(
        "trace", inner=capture_for("trace", "dynamic"), ports=(Port("x", 0),), path=str(path), in_fp32=marked
    )
    (job,) = pipeline.jobs(workload, Options(), judged=False)
    payload = pipeline.pack(Workload(Rewritten(graph, [*entering, *leaving]), workload.calls))
    assert pipeline.execute(pipeline.Job(payload, capture, job.backend, None)).run.outputs
    model = openvino.Core().read_model(path)
    products = [node for node in model.get_ordered_ops() if node.get_type_name() == "MatMul"]
    # The mark is written as `precise`, and read back under the name that OpenVINO's passes look for.
    assert ["DisablePrecisionConversion_0" in node.get_rt_info() for node in products] == [False, True, True, False]
    assert len(model.outputs) == 1
    assert check(workload.module, workload.calls[0], ir=path).ok


@pytest.mark.skipif(precision_on("CPU", "FP16") != "FP16", reason="this CPU cannot compute in FP16")
def test_a_model_that_overflows_is_mended(workload):
    assert not check(workload.module, workload.calls[0], precision="FP16").ok
    fixed = fix(workload.module, workload.calls[0], precision="FP16")
    assert fixed.ok, fixed
    assert {each.action for each in fixed.rewrites} == {"fp32"}
    assert "up" in {each.module_path for each in fixed.rewrites}
