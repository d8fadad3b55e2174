"""A captured graph in PyTorch itself, which tells a fault of the capture from one of a device."""

import contextlib
from collections.abc import Iterator

import torch

from layer_tests.engine.backends.base import Backend, Executable, RunInfo
from layer_tests.engine.capture import Captured
from layer_tests.engine.reference.draws import drawing
from layer_tests.inputs.outputs import Outputs
from layer_tests.inputs.workload import Call, Workload


class PyTorch(Backend):
    name, title = "pytorch", "the captured graph"
    takes_draws = True

    @contextlib.contextmanager
    def build(self, captured: Captured, workload: Workload, info: RunInfo) -> Iterator[Executable]:
        if (replay := captured.replay) is None:
            raise NotImplementedError("PyTorch cannot run this program")

        def infer(call: Call) -> Outputs:
            with drawing(workload):
                return replay(call)

        before = torch.get_rng_state()
        with torch.no_grad(), torch.jit.optimized_execution(False):
            yield infer
        if any("dropout" in op for op in captured.ops) and not torch.equal(before, torch.get_rng_state()):
            info.skipped = "PyTorch applies the graph's dropout, which eager and the devices leave out."
