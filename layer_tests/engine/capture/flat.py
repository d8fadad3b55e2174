"""Any module as one that takes and returns a flat tuple of tensors, which is all that tracing and OpenVINO know."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch

from layer_tests.inputs.outputs import Layout, Outputs, Place, arrange, attributes, flatten, layout_of, snapshot
from layer_tests.inputs.workload import Call, unfused_attention
from layer_tests.support.torch_private import forget_scripted_classes


class Flat(torch.nn.Module):
    def __init__(self, module: Callable[..., Any], call: Call, without: Collection[Place] = ()) -> None:
        super().__init__()
        self.module = module
        self.training = False
        # Behind functions, since export would take these for state of the module.
        self._call_with = lambda tensors: call.with_tensors(tensors)
        self._is_wanted = lambda output: output.place not in without
        seen: list[tuple[Layout, list[Place]]] = []
        self._saw = lambda *both: seen.append(both)
        self.layout, self.attributes = lambda: seen[-1][0], lambda: seen[-1][1]

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self._call_with(tensors)(self.module)
        outputs = tuple(filter(self._is_wanted, flatten(result)))
        self._saw(layout_of(outputs), attributes(result))
        return tuple(output.tensor for output in outputs)


def replaying(program: Callable[..., Any], layout: Layout) -> Callable[[Call], Outputs]:
    return lambda call: arrange([output.tensor for output in snapshot(program(*call.tensors))], layout)


@contextlib.contextmanager
def capturing(module: Any) -> Iterator[None]:
    forget_scripted_classes()
    with torch.no_grad(), unfused_attention(), buffers_restored(module):
        yield


@contextlib.contextmanager
def buffers_restored(module: Any) -> Iterator[None]:
    """Capturing runs the module once. A module that counts its calls must still start from where eager did."""
    buffers = dict(module.named_buffers()) if isinstance(module, torch.nn.Module) else {}
    before = {name: buffer.clone() for name, buffer in buffers.items()}
    yield
    for name, buffer in buffers.items():
        if buffer.shape == before[name].shape and not torch.equal(buffer, before[name]):
            buffer.copy_(before[name])
