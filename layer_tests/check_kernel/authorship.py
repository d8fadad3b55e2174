"""In the worker: how much of a kernel's work is done by torch's own operators."""

import weakref
from collections import Counter
from collections.abc import Sequence
from time import perf_counter
from typing import Any

import torch

from layer_tests.check_kernel import gpu
from layer_tests.check_kernel.cases import Cases
from layer_tests.check_kernel.memory import EMPTY, Poison, device_of_users_operator
from layer_tests.check_kernel.observer import ObservedReference, moved
from layer_tests.check_kernel.report import Authorship
from layer_tests.engine import progress
from layer_tests.inputs.outputs import flatten
from layer_tests.inputs.workload import Call
from layer_tests.results.result import Stage
from layer_tests.support.torch_private import DispatchMode, op_name, tree_leaves
from layer_tests.support.torch_private.kernels import below_modes

_SAMPLE = 1 << 16


def measure(reference: ObservedReference, calls: Sequence[Call]) -> Authorship:
    """Of the last call. An earlier one, with other values, shows what the kernel writes to buffers that it keeps."""
    kernel, observer, witness = reference.shipped.open().kernel, reference.observer, _Witness()
    gpu.exact_floats(observer.roles)
    for given in calls:
        progress.enter(Stage.INFER)
        call = moved(given.copy(), observer.roles)
        witness.begin(call.tensors)
        start = perf_counter()
        with torch.no_grad(), witness:
            result = call(kernel)
        gpu.wait()
        elsewhere = perf_counter() - start - witness.watching
        witness.end([each.tensor for each in flatten(observer.results(result, call.tensors))])
    gpu.settle()
    in_torch = sum(witness.seconds.values())
    share = in_torch / (in_torch + elsewhere) if witness.saw_own_code else 1.0
    return Authorship(witness.saw_own_code, share, tuple(name for name, _ in witness.seconds.most_common()))


def gpu_kernels(reference: ObservedReference, cases: Cases) -> tuple[str, ...]:
    """The names of those that a call on the example launches."""
    call = moved(cases.example.call, reference.observer.roles)
    with torch.no_grad(), torch.profiler.profile() as profile:
        call(reference.shipped.open().kernel)
        gpu.wait()
    on_gpu = torch.profiler.DeviceType.CUDA
    return tuple(dict.fromkeys(event.name for event in profile.events() or () if event.device_type == on_gpu))


class _Witness(DispatchMode):
    """Times torch's operators. Memory that changes between them, and is then used, is the work of other code."""

    def __init__(self) -> None:
        super().__init__()
        self._contents: weakref.WeakKeyDictionary[torch.UntypedStorage, torch.Tensor] = weakref.WeakKeyDictionary()
        self.saw_own_code = False

    def begin(self, inputs: list[torch.Tensor]) -> None:
        self.seconds: Counter[str] = Counter()
        self.watching = 0.0
        """The seconds that were spent in here, with those of the operators."""
        self._remember(inputs)
        gpu.wait()

    def end(self, outputs: list[torch.Tensor]) -> None:
        self._compare(outputs)
        self.saw_own_code |= any(x.untyped_storage() not in self._contents for x in _dense(outputs))

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if device := device_of_users_operator(op, args, kwargs):
            with self:
                return below_modes(op, device, args, kwargs)
        name = str(op_name(op)).removeprefix("aten::")
        gpu.wait()
        entered = perf_counter()
        self._compare((args, kwargs))
        start = perf_counter()
        result = op(*args, **kwargs)
        gpu.wait()
        if name in EMPTY:
            # Otherwise it may hold the very result, from an earlier call.
            for tensor in _dense(result):
                _bytes(tensor).fill_(Poison.HIGH)
        elif name == "lift_fresh":
            # Memory that cannot be resized is borrowed, as from NumPy.
            self.saw_own_code |= not result.untyped_storage().resizable()
        elif not getattr(op, "is_view", False):
            self.seconds[name] += perf_counter() - start  # type: ignore[assignment]
        self._remember((args, kwargs, result))
        gpu.wait()
        self.watching += perf_counter() - entered
        return result

    def _remember(self, values: Any) -> None:
        for tensor in _dense(values):
            self._contents[tensor.untyped_storage()] = _sample(tensor).clone()

    def _compare(self, values: Any) -> None:
        for tensor in _dense(values):
            before = self._contents.get(tensor.untyped_storage())
            self.saw_own_code |= before is not None and not torch.equal(before, _sample(tensor))


def _dense(values: Any) -> list[torch.Tensor]:
    return [x for x in tree_leaves(values) if isinstance(x, torch.Tensor) and x.layout == torch.strided]


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def _sample(tensor: torch.Tensor) -> torch.Tensor:
    memory = _bytes(tensor)
    return memory[:: len(memory) // _SAMPLE | 1]
