"""The user's kernel as a back end. Each call of the workload is one trial, under its own conditions."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from layer_tests.check_kernel import gpu
from layer_tests.check_kernel.compilers import Uncompiled
from layer_tests.check_kernel.example import OUTPUT_GRADIENT
from layer_tests.check_kernel.lateness import lazy_classes, threads_held_back
from layer_tests.check_kernel.memory import Allocation, Arena, Fence, Poison, elements
from layer_tests.check_kernel.observer import NoBackward, ObservedReference, Observer
from layer_tests.check_kernel.repetition import Repetition, tiled
from layer_tests.check_kernel.report import KernelTiming, Property
from layer_tests.check_kernel.timing import Stopwatch
from layer_tests.check_kernel.variants import Variants
from layer_tests.engine import progress
from layer_tests.engine.backends.base import Backend, Executable, RunInfo
from layer_tests.engine.capture import Captured
from layer_tests.inputs.layouts import assign
from layer_tests.inputs.outputs import Output, Outputs, flatten, snapshot
from layer_tests.inputs.workload import Call, Workload
from layer_tests.results.result import Diagnosis, Stage
from layer_tests.support.torch_private.kernels import occupy_stream

# About 50 ms, which is far longer than a launch takes.
_DELAY_CYCLES = 100_000_000
_LONGEST_PROBLEM = 4000
_GRADIENT = "the output's gradient"
LEFT_OUT = "left out"
"""The cause of a result whose case needs a variant that Triton may not compile."""


@dataclass(frozen=True)
class Conditions:
    bands: Poison = Poison.ZERO
    fresh: Poison = Poison.ZERO
    """What the kernel's own allocations hold."""
    fence: Fence = Fence.NONE
    watched: bool = True
    """Its allocations are guarded. That takes a mode, under which `torch.compile`, for one, would not compile."""
    refill: bool = False
    """It has the second set of values, in the tensors of the trial before."""
    stream: bool = False
    """It is made on another stream than the default, on which its values arrive late."""
    holds_threads: bool = False
    """The threads that it starts begin late, and its outputs are read again afterwards."""
    timed: bool = False
    highest: bool = False
    """As in `Repetition.folded`."""


@dataclass
class Underway:
    """For the caller, should the worker die."""

    trial: Conditions | None = None
    problem: str = ""
    """What the kernel raised, or what it was caught doing."""
    times: list[KernelTiming] = field(default_factory=list)
    compiled: list[int] = field(default_factory=list)
    """Triton's variants."""


class Fault(Exception):
    def __init__(self, broken: Property, message: str) -> None:
        super().__init__(message)
        self.broken = broken


class Refusal(Exception):
    """The kernel raised an exception, and did no harm."""


class _LeftOut(Exception):
    pass


@dataclass(frozen=True)
class Kernel(Backend):
    trials: tuple[Conditions, ...] = ()
    offsets: tuple[int, ...] = ()
    """Of the inputs in their storage, which a workload's copies do not keep."""
    limit: float = 60
    variants: Variants = field(default_factory=Variants)
    repetition: Repetition | None = None
    counts: Call | None = None
    """With a repetition: the call whose numbers fit the huge tensors."""
    name, title = "kernel", "the kernel"
    first_stage = Stage.COMPILE
    native_float64 = True

    def describe(self, info: RunInfo) -> None:
        if self.device != "CPU":
            info.versions["device"] = torch.cuda.get_device_name(self.device.lower())

    @contextlib.contextmanager
    def build(self, captured: Captured, workload: Workload, info: RunInfo) -> Iterator[Executable]:
        underway = progress.track(Underway())
        trials = _Trials(self, captured.program, underway)
        try:
            with self.variants.watched(self.limit, underway.compiled):
                yield trials
        except Uncompiled:
            raise _LeftOut from None

    def diagnose(self, error: BaseException) -> Diagnosis:
        if isinstance(error, gpu.DeviceLost):
            return Diagnosis(Property.CRASH)
        if isinstance(error, Fault):
            return Diagnosis(error.broken)
        if isinstance(error, _LeftOut):
            return Diagnosis(LEFT_OUT, unsupported=True)
        return Diagnosis(Property.ERROR, unsupported=isinstance(error, Refusal))


class _Trials:
    def __init__(self, backend: Kernel, reference: ObservedReference, underway: Underway) -> None:
        small = tuple(fold.shape for fold in backend.repetition.outputs) if backend.repetition else ()
        self._backend, self._observer = backend, replace(reference.observer, small_outputs=small)
        self._functions = reference.shipped.open()
        self._waiting, self._underway = iter(backend.trials), underway
        self._inputs: list[Allocation] = []
        self._earlier: list[tuple[Output, Output]] = []
        """The last trial's outputs, each with a copy."""
        self._given: list[tuple[Call, Outputs]] = []
        self._delay = 0
        """The cycles by which values are late on the other stream."""
        gpu.exact_floats(self._observer.roles)

    def __call__(self, call: Call) -> Outputs:
        trial = self._underway.trial = next(self._waiting)
        progress.enter(Stage.INFER, self._backend.limit)
        try:
            outputs = self._attempt(trial, call)
        except (Fault, Refusal, gpu.DeviceLost) as error:
            self._underway.problem = str(error)[:_LONGEST_PROBLEM]
            raise
        # What is the same as before is not sent or judged again.
        for made, earlier in self._given:
            if made is call and len(earlier) == len(outputs) and all(map(_has_same_bits, earlier, outputs)):
                return earlier
        self._given.append((call, outputs))
        return outputs

    def _attempt(self, trial: Conditions, call: Call) -> Outputs:
        if trial.timed:
            with _refusals(self._observer):
                outputs, times = self._stopwatch.round(call, self._copied)
            self._underway.times.append(times)
            return outputs
        if self._backend.repetition:
            return self._repeated(trial, call, self._backend.repetition)
        try:
            return self._run(trial, call, trial.watched)
        except Refusal:
            if not trial.watched:
                raise
        # Some code cannot run under a mode, or resizes what it has allocated.
        return self._run(trial, call, watched=False)

    @functools.cached_property
    def _stopwatch(self) -> Stopwatch:
        return Stopwatch(self._functions, self._observer, self._backend.device.lower())

    def _copied(self, result: Any) -> Outputs:
        if lazy := lazy_classes(flatten(result)) - self._observer.subclasses:
            found = f"It returns a {min(lazy)}, a subclass of Tensor that can put off its work until it is read."
            raise Fault(Property.LAZY, f"{found} Return a plain tensor.")
        return snapshot(result)

    def _run(self, trial: Conditions, call: Call, watched: bool) -> Outputs:
        arena, values = Arena(trial.bands, trial.fresh, trial.fence), call.tensors
        if trial.refill or trial.stream:
            arena.blocks += self._inputs
        else:
            given = zip(values, self._observer.roles, self._backend.offsets, strict=True)
            self._inputs = [arena.place(x, role.device, role.name, role.writable, at) for x, role, at in given]
        call = call.with_tensors(block.tensor for block in self._inputs)
        # Freed, a late gradient's memory could go to the kernel, which would overwrite it before it has arrived.
        late: list[torch.Tensor] = []

        def place(gradient: torch.Tensor, device: torch.device) -> torch.Tensor:
            writable, offset = self._observer.reuses_gradient, int(gradient.storage_offset())
            block = arena.place(gradient, device, _GRADIENT, writable, offset)
            if trial.stream:
                late.append(block.tensor.clone())
                _arrive_late([block], late[-1:], [torch.zeros_like(block.tensor)], self._delay)
            return block.tensor

        def observe() -> Any:
            return self._observer.observe(self._functions.kernel, call, place)

        if trial.refill:
            for block, new in zip(self._inputs, values, strict=True):
                block.fill(new)
        gpu.settle()
        with threads_held_back() if trial.holds_threads else contextlib.nullcontext():
            with _refusals(self._observer), arena if watched else contextlib.nullcontext():
                result = self._on_another_stream(observe, values) if trial.stream else observe()
            outputs = result if trial.stream else self._copied(result)
        if trial.holds_threads and not all(map(_is_unchanged, flatten(result), outputs)):
            raise Fault(Property.BACKGROUND, "Its output changed after it had returned. It must wait for its threads.")
        _inspect(arena.blocks)
        if not trial.stream:
            self._keep(flatten(result), outputs)
        return outputs

    def _repeated(self, trial: Conditions, call: Call, repetition: Repetition) -> Outputs:
        arena, given = Arena(trial.bands, trial.fresh, trial.fence), zip(call.tensors, repetition.inputs, strict=True)
        blocks = [
            arena.place(tiled(x.to(role.device), shape), role.device, role.name, role.writable, 0)
            for (x, shape), role in zip(given, self._observer.roles, strict=True)
        ]
        huge = (self._backend.counts or call).with_tensors(block.tensor for block in blocks)

        def place(gradient: torch.Tensor, device: torch.device) -> torch.Tensor:
            return arena.place(gradient, device, _GRADIENT, self._observer.reuses_gradient, 0).tensor

        with _refusals(self._observer), arena:
            result = self._observer.observe(self._functions.kernel, huge, place)
        _inspect(arena.blocks)
        folded = repetition.folded(flatten(result), trial.highest)
        return tuple(replace(each, tensor=each.tensor.cpu()) for each in folded)

    def _on_another_stream(self, observe: Any, values: list[torch.Tensor]) -> Outputs:
        """Work that does not wait for the current stream reads the old values. Nor is other work waited for."""
        old = [block.tensor.clone() for block in self._inputs]
        new = [x.to(block.tensor.device) for block, x in zip(self._inputs, values, strict=True)]
        gpu.settle()
        with torch.cuda.stream(_stream()):
            # A stream's first allocations can wait for the whole device, and so hide the fault.
            for arriving, delay in ((old, 0), (new, _DELAY_CYCLES)):
                self._delay = delay
                _arrive_late(self._inputs, arriving, old, delay)
                outputs = snapshot(observe())
                gpu.settle()
        return outputs

    def _keep(self, live: Outputs, copies: Outputs) -> None:
        if not all(_is_unchanged(*pair) for pair in self._earlier):
            raise Fault(Property.STALE, "A later call overwrote the tensor that an earlier call had returned.")
        inputs = [(block.memory.data_ptr(), block.memory.data_ptr() + len(block.memory)) for block in self._inputs]
        self._earlier = [
            (each, copy)
            for each, copy in zip(live, copies, strict=True)
            if each.tensor.layout == torch.strided and not any(a <= each.tensor.data_ptr() <= b for a, b in inputs)
        ]


def _is_unchanged(live: Output, copy: Output) -> bool:
    return live.number or _has_same_bits(replace(copy, tensor=snapshot(live.tensor)[0].tensor), copy)


def _has_same_bits(one: Output, other: Output) -> bool:
    if len({(each.place, each.number, each.tensor.dtype, each.tensor.shape) for each in (one, other)}) > 1:
        return False
    return torch.equal(*(each.tensor.reshape(-1).view(torch.uint8) for each in (one, other)))


@contextlib.contextmanager
def _refusals(observer: Observer) -> Iterator[None]:
    try:
        try:
            yield
        finally:
            gpu.settle()
    except (gpu.DeviceLost, Fault):
        raise
    except NoBackward:
        if observer.only_parameters:
            raise Refusal("It gives no gradient to some of its parameters.") from None
        advice = "If the kernel has no backward, give it inputs that require no gradient."
        raise Fault(Property.GRADIENT, f"Its outputs have no gradient, but the reference's have. {advice}") from None
    except Exception as error:
        raise Refusal(f"{type(error).__name__}: {error}".strip().removesuffix(":")) from error


def _inspect(blocks: list[Allocation]) -> None:
    blocks = [block for block in blocks if not block.is_untouched()]
    for block in blocks:
        if where := block.overrun():
            raise Fault(Property.WRITE, f"It wrote {where}.")
    for block in blocks:
        if count := block.changes():
            changed = f"It changed {elements(count)} of {block.name}."
            advice = "`writes` names the inputs that a kernel may change"
            advice += f", and {OUTPUT_GRADIENT!r} stands for this one" * (block.name == _GRADIENT)
            raise Fault(Property.INPUT, f"{changed} {advice}.")


def _arrive_late(
    blocks: list[Allocation], values: list[torch.Tensor], until_then: list[torch.Tensor], cycles: int
) -> None:
    for block, late, early in zip(blocks, values, until_then, strict=True):
        block.fill(late)
        assign(block.tensor, early)
    torch.cuda.current_stream().synchronize()
    occupy_stream(cycles)
    for block, late in zip(blocks, values, strict=True):
        assign(block.tensor, late)


@functools.cache
def _stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()
