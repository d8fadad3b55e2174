"""`torch.compile` with OpenVINO's back end, which hands any failure back to PyTorch without a word."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import pytest
import torch
from openvino.frontend.pytorch.torchdynamo import backend, execute
from torch._functorch.aot_autograd import make_boxed_func

from layer_tests.support.torch_private import op_name


@dataclass
class Compiled:
    module: Callable[..., Any]
    partitions_run: int = 0
    failures: list[str] = field(default_factory=list)

    def fallback(self) -> str:
        """After a call: why PyTorch computed any of it, or nothing."""
        if self.failures:
            return self.failures[0]
        nodes = (node for module in execute.partitioned_modules.values() for node in module.graph.nodes)
        if left := dict.fromkeys(str(node.target) for node in nodes if op_name(node.target)):
            return f"OpenVINO's back end does not take {', '.join(left)}."
        return "" if self.partitions_run else "no part of the graph reached OpenVINO."


@contextlib.contextmanager
def compiled_for_openvino(
    module: Any, options: dict[str, Any], dynamic: bool | None, compiling: Callable[[], AbstractContextManager[None]]
) -> Iterator[Compiled]:
    """Each partition is compiled inside `compiling()`."""
    compile_partition, run_partition = execute.openvino_compile, execute.openvino_execute

    def compile_watched(*args: Any, **kwargs: Any) -> Any:
        with compiling():
            return compile_partition(*args, **kwargs)

    def run_watched(*args: Any, **kwargs: Any) -> Any:
        try:
            outputs = run_partition(*args, **kwargs)
        except Exception as error:
            compiled.failures.append(_summary(error))
            raise
        compiled.partitions_run += 1
        return outputs

    def instead_of_inductor(graph: Any, inputs: Any) -> Any:
        # Inductor would take seconds and a C++ compiler, only to compare PyTorch with PyTorch.
        compiled.failures.append(_summary(sys.exception()))
        return make_boxed_func(graph.forward) if options.get("aot_autograd") else graph.forward

    torch._dynamo.reset()
    # The back end finds its partitions by the address of a graph, which a later test's graph can have again.
    execute.clear_caches()
    execute.req_cache.clear()
    with torch._dynamo.config.patch(suppress_errors=True), pytest.MonkeyPatch.context() as patch:
        patch.setattr(execute, "openvino_compile", compile_watched)
        patch.setattr(execute, "openvino_execute", run_watched)
        patch.setattr(backend, "compile_fx", instead_of_inductor)
        compiled = Compiled(torch.compile(module, backend="openvino", dynamic=dynamic, options=options))
        yield compiled


def _summary(error: BaseException | None) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:500]}"
