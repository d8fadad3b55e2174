"""KernelBench's form: a task has `Model`, `get_inputs` and `get_init_inputs`, and a solution has `ModelNew`.

Both files are run only in the worker, where a crash or a failed compilation is one result.
"""

import functools
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from layer_tests.check_kernel import checking, script
from layer_tests.check_kernel.example import Example, Names
from layer_tests.check_kernel.parameters import is_copy, paired
from layer_tests.check_kernel.report import Failure, KernelReport, Property
from layer_tests.engine import progress, worker
from layer_tests.inputs.workload import Call
from layer_tests.results.result import Result, Stage
from layer_tests.support.seeding import seed_all

_LOADING_FACTOR = 30
"""A file has this many times the time limit of a call, because it may compile its kernels."""
_DROPOUTS = tuple(kind for name, kind in vars(torch.nn).items() if "Dropout" in name)
_LONGEST_MESSAGE = 4000


@dataclass(frozen=True)
class Submission:
    solution: str
    task: str
    copies_weights: bool = False
    """The solution's model is given the task's weights. Otherwise the same seed must give it those."""


@dataclass
class _Prepared:
    device: str
    inputs: Call | None = None
    other_weights: bool = False
    """With the same seed, the solution has other weights than the task."""


@dataclass(frozen=True)
class _DeferredModel:
    """Where it is unpickled, it becomes one of a submission's two models."""

    submission: Submission
    is_solution: bool

    def __reduce__(self) -> tuple[Any, ...]:
        return _model, (self.submission, self.is_solution)

    def __call__(self, *inputs: Any) -> Any:
        return _model(self.submission, self.is_solution)(*inputs)


def check_solution(
    solution: Path, task: Path, settings: checking.Settings, writes: Names = (), keep: Names = ()
) -> KernelReport:
    """On the GPU, if there is one. A fault of the task is a `ValueError`, and one of the solution is in the report."""
    submission = Submission(str(solution.absolute()), str(task.absolute()))
    worker.shared.restart()
    try:
        return _checked(submission, settings, writes, keep)
    finally:
        worker.shared.restart()


def _checked(submission: Submission, settings: checking.Settings, writes: Names, keep: Names) -> KernelReport:
    outcome = worker.run(_prepare, submission, timeout=_LOADING_FACTOR * settings.options.timeout)
    if outcome.failure and outcome.stage is Stage.REFERENCE:
        raise ValueError(f"the task {submission.task} does not load. {outcome.message}")
    prepared = outcome.latest(_Prepared)
    assert prepared is not None
    if outcome.failure:
        name = Path(submission.solution).name
        failure = Failure(Property.LOAD, name, outcome.message[-_LONGEST_MESSAGE:], write_script=_no_script)
        device = prepared.device.upper().removesuffix(":0")
        result = Result(outcome.failure, Stage.COMPILE, "kernel", device, settings.options.precision)
        result = replace(result, message=str(failure), cause=failure.broken, backend="kernel", killed=outcome.killed)
        return KernelReport((result,), failures=(failure,))
    example = Example.of(_DeferredModel(submission, True), prepared.inputs, writes, keep)
    roles = tuple(replace(role, device=torch.device(prepared.device)) for role in example.roles)

    def check(copies_weights: bool, settings: checking.Settings) -> KernelReport:
        arguments = (submission.solution, submission.task, copies_weights)
        kernel, reference, _ = build(*arguments)
        source = f"{script.from_file(__name__, False, build.__name__)}{arguments!r}"
        # A check ends its worker, so only the first finds the solution compiled.
        return checking.run(
            kernel, reference, replace(example, roles=roles), replace(settings, build=source), loaded=True
        )

    # A solution may keep a weight in another form, such as transposed, which a copy would spoil.
    probe = replace(settings, vary=False, time=False, sanitizer=None)
    return check(prepared.other_weights and not check(False, probe).ok, settings)


def build(solution: str, task: str, copies_weights: bool) -> tuple[Any, Any, None]:
    """The kernel and the reference. A script calls this too, and has inputs of its own."""
    submission = Submission(solution, task, copies_weights)
    return _DeferredModel(submission, True), _DeferredModel(submission, False), None


def _no_script() -> str:
    raise ValueError("running the solution's file shows the error")


def _device() -> str:
    return "cuda:0" if torch.cuda.is_available() else "cpu"


def _prepare(submission: Submission) -> None:
    prepared = progress.track(_Prepared(_device()))
    reference, get_inputs = _model(submission, False), _defined(submission.task, "get_inputs")
    seed_all(0)
    inputs = Call.of(get_inputs())
    progress.enter(Stage.COMPILE)
    prepared.other_weights = not all(is_copy(*pair) for pair in _weights(reference, _model(submission, True)))
    prepared.inputs = inputs


@functools.cache
def _model(submission: Submission, is_solution: bool) -> torch.nn.Module:
    """In training mode, as KernelBench calls it, but without dropout, and for no gradients."""
    # The reference comes first, whatever the solution's file may do to torch.
    reference = _model(submission, False) if is_solution else None
    kind = _defined(submission.solution, "ModelNew") if is_solution else _defined(submission.task, "Model")
    seed_all(0)
    arguments = _defined(submission.task, "get_init_inputs")()
    seed_all(0)
    model: torch.nn.Module = kind(*arguments).requires_grad_(False)
    if reference is not None and submission.copies_weights:
        for wanted, own in _weights(reference, model):
            own.copy_(wanted)
    for module in model.modules():
        if isinstance(module, _DROPOUTS):
            module.eval()
    return model.to(_device())


def _weights(reference: torch.nn.Module, model: torch.nn.Module) -> list[tuple[torch.Tensor, torch.Tensor]]:
    wanted, own = ({**dict(each.named_parameters()), **dict(each.named_buffers())} for each in (reference, model))
    pairs = paired(wanted, own, lambda one, other: one.shape == other.shape)
    return [(wanted[name], own[twin]) for name, twin in pairs.items()]


def _defined(file: str, name: str) -> Any:
    if not hasattr(module := _module(file), name):
        raise ValueError(f"{Path(file).name} defines no {name}")
    return getattr(module, name)


@functools.cache
def _module(file: str) -> ModuleType:
    """Its neighbours can be imported, as when Python runs it."""
    module = ModuleType(f"kernelbench_file_{len(sys.modules)}")
    module.__file__, sys.modules[module.__name__] = file, module
    sys.path.append(str(Path(file).parent))
    exec(compile(Path(file).read_bytes(), file, "exec"), vars(module))
    return module
