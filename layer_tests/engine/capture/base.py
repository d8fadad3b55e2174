"""What every capture gives the engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import torch

from layer_tests.inputs.outputs import Layout, Outputs
from layer_tests.inputs.workload import Call, Workload


@dataclass
class Captured:
    program: Any
    """What a back end takes: TorchScript, an ExportedProgram, an ONNX file or its path, an `ov.Model` or the module."""
    layout: Layout = ()
    """Without one, the outputs take the places of the reference's, in order."""
    ops: tuple[str, ...] = ()
    replay: Callable[[Call], Outputs] | None = None
    """Runs the program in PyTorch."""
    feed: Callable[[Call], Sequence[torch.Tensor]] = lambda call: call.tensors
    """The program's inputs in a call."""
    names: Sequence[str] = ()
    """Of those inputs, where conversion drops the ones that the program does not read."""
    bind: Callable[[Any], list[int]] | None = None
    """For each input of the converted model, its position among those, where order and names do not tell."""
    hints: dict[str, Any] = field(default_factory=dict)
    """Further arguments for OpenVINO's conversion."""
    converts_bare: bool = False
    """It must also convert without them."""
    static_shapes: Sequence[torch.Size] | None = None
    plain: bool = False
    notes: tuple[str, ...] = ()
    baked: tuple[str, ...] = ()
    """The lines at which the tracer warned that it takes something for a constant."""
    owner: Any = None
    """What must stay alive as long as the program is used."""
    cacheable: bool = True
    """Nothing can change the program's weights, so a model that was compiled from it may serve later jobs."""
    converted: Any = None
    """OpenVINO's back end keeps its conversion here, for the next device."""


@dataclass(frozen=True)
class Snippet:
    """Lines of a standalone script."""

    code: str
    imports: tuple[str, ...] = ()
    hints: str = ""
    names: str = ""
    bare: bool = False
    static: bool = False
    """A capture's. These four stand for `hints`, `names`, `converts_bare` and `static_shapes` of `Captured`."""


@dataclass(frozen=True)
class Capture:
    """One way from a module to a program. This one leaves the module as it is, for a device that runs PyTorch."""

    mode: str
    dynamic: bool = True
    plain: bool = field(default=False, kw_only=True)
    """It makes the call that users make, where there is one. Otherwise it adapts the module to a flat wrapper."""
    plain_call: ClassVar[str] = ""
    bakes_values: ClassVar[bool] = False
    """What the module reads from a tensor into Python becomes a constant."""
    bakes_sizes: ClassVar[bool] = False
    """So does what Python decides from a size."""
    graph_modes: ClassVar[tuple[str, ...]] = ("export", "trace")
    """The modes whose graph `locate` may search for this one, the best first."""
    parts_mode: ClassVar[str | None] = None
    """The mode in which `locate` checks parts of that graph, if that is not the graph's own."""
    needs_source: ClassVar[bool] = False
    extra: ClassVar[tuple[str, ...]] = ()
    """The extra of this package that it needs, and then the modules which that installs."""

    def prepare(self, workload: Workload) -> Workload:
        return workload.ready()

    def __call__(self, workload: Workload) -> Captured:
        """In the worker, on its own copy, which `prepare` has returned."""
        return replace(self._plain(workload), plain=True) if self.is_plain(workload) else self._adapted(workload)

    def is_plain(self, workload: Workload) -> bool:
        return self.plain and workload.has_plain_call and isinstance(workload.module, torch.nn.Module)

    def _plain(self, workload: Workload) -> Captured:
        """It raises `Refused` where it cannot capture the module."""
        raise NotImplementedError

    def _adapted(self, workload: Workload) -> Captured:
        return Captured(workload.module)

    def script(self, workload: Workload) -> Snippet:
        """The same steps, from a script's `model` and `calls()`. They define `program`."""
        return Snippet("")
