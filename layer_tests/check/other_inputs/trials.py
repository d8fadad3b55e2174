"""One made-up input at a time against eager, inside the worker that holds the model."""

import math
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from layer_tests.engine import progress, worker
from layer_tests.engine.device_run import DeviceRun
from layer_tests.engine.judge import Criteria, Expected, Verdict, judge
from layer_tests.engine.judge.loss import loss_of
from layer_tests.engine.judge.tolerance import MASK, largest
from layer_tests.engine.references import EagerReference
from layer_tests.engine.worker.payload import Payload, Unsent
from layer_tests.inputs.outputs import Outputs
from layer_tests.inputs.workload import Call, Workload
from layer_tests.results.result import Stage, Status

# A model that is further than this from eager on the example, as a share of its largest output, can show nothing.
_TOO_ROUGH = 0.03
_LONG = 60
# An example that loses less than this shows only rounding, and a trial may show a few times as much.
_ONLY_ROUNDING, _AS_USUAL = 1e-4, 4

Model = Callable[[Call, Outputs], Outputs]
"""Runs a call, and gives its outputs in the places of eager's."""
Fatal = Mapping[int, Stage]
"""The trials that took an earlier worker down, by their number, each with the stage in which it did."""


@dataclass
class Count:
    trials: int = 0


@dataclass
class InputTrials:
    payload: Payload[Workload]
    model: Model
    title: str
    criteria: Criteria
    same_draws: bool
    fatal: Fatal
    rounds_alike: bool = False
    """The model runs on eager's own kernels, so there is no rounding to measure."""
    count: Count = field(default_factory=lambda: progress.track(Count()))
    reads: Mapping[str, bool] = field(default_factory=dict)
    """As in `Evaluation`, for the example."""
    _had_nan: bool = True
    _seconds: float = math.inf
    _elements: int = 1
    _usual: tuple[float, float] | None = None
    """The example's loss, and its largest error as a share of the largest output."""

    def calibrate(self, example: Call) -> bool:
        """Runs the example once more. If that no longer agrees, the model keeps state, and trials prove nothing."""
        start = time.monotonic()
        reference = self._eager(example)
        self._seconds, self._elements = time.monotonic() - start, max(1, _elements(example))
        if reference is None:
            return False
        self._had_nan, self.reads = _has_nan(reference.outputs[0]), reference.known.reads
        verdict = self._judged(reference, is_example=True)
        if verdict.status is not Status.WRONG_VALUE:
            return not verdict.status.failed
        # Constants may still be rounded. What baking does is far larger.
        share = _share(verdict, reference.outputs[0]) or math.inf
        self.criteria = replace(self.criteria, of_largest=max(self.criteria.of_largest, 8 * share))
        return share < _TOO_ROUGH

    def verdict(self, call: Call) -> Verdict | None:
        """None where eager refuses the call. So does NaN, if the example gives none: that is outside its domain."""
        self.count.trials += 1
        died_in = self.fatal.get(self.count.trials)
        reference = None if died_in is Stage.REFERENCE else self._eager(call)
        if reference is None or (not self._had_nan and _has_nan(reference.outputs[0])):
            return None
        if died_in:
            return Verdict(Status.ERROR, f"{self.title} crashes or hangs.")
        return self._judged(reference)

    def guarded(self, work: Callable[[], Any]) -> Any:
        """Other work with the module, which may take the worker down too."""
        self.count.trials += 1
        progress.enter(Stage.REFERENCE)
        return None if self.count.trials in self.fatal else work()

    def _eager(self, call: Call) -> EagerReference | None:
        # Eager can hang on what it does not expect, and the job's own limit would be long to wait for.
        patience = 5 + 50 * self._seconds * max(1.0, _elements(call) / self._elements) ** 2
        with warnings.catch_warnings(action="ignore"):
            payload = _OneCall(self.payload, call)
            reference = _Here(Workload(None, (call,)), patience, "later", packed=payload, same_draws=self.same_draws)
        return None if reference.refusal else reference

    def _judged(self, reference: EagerReference, is_example: bool = False) -> Verdict:
        progress.enter(Stage.INFER)
        try:
            got = self.model(reference.workload.calls[0].copy(), reference.outputs[0])
        except Exception as error:
            return Verdict(Status.ERROR, f"{self.title} raises {type(error).__name__}.")
        if self.rounds_alike:
            return reference.at_a_glance(DeviceRun((got,)), self.criteria, self.title)
        usual = self._as_usual(reference.outputs[0], got, is_example)
        return usual or reference.judge(DeviceRun((got,)), self.criteria, self.title)

    def _as_usual(self, eager: Outputs, got: Outputs, is_example: bool) -> Verdict | None:
        """A pass, if it is about as near as the example, which has been judged in full. That takes a dozen runs."""

        def glance(of_largest: float) -> Verdict:
            criteria = replace(self.criteria, of_largest=max(self.criteria.of_largest, of_largest))
            return judge(list(map(Expected, eager)), got, criteria, ("eager", self.title))

        if self.criteria.explicit or self.criteria.strict:
            return None
        loss = loss_of(eager, got).share
        if is_example and loss < _ONLY_ROUNDING:
            self._usual = loss, min(_share(glance(0), eager), 100 * _ONLY_ROUNDING)
        if not self._usual or loss > _AS_USUAL * self._usual[0]:
            return None
        return None if (verdict := glance(_AS_USUAL * self._usual[1])).status.failed else verdict


class _OneCall(Unsent[Workload]):
    def __init__(self, whole: Payload[Workload], call: Call) -> None:
        super().__init__(Workload(None, (call,)))
        self._whole, self._call = whole, call

    def open(self, device: str = "cpu", detached: list[torch.Tensor] | None = None) -> Workload:
        return replace(self._whole.open(), calls=(self._call.copy(),))


class _Here(EagerReference):
    """It runs the module in this process."""

    def _run(self, function: Any, *arguments: Any) -> Any:
        # Only the first run is of inputs that eager has not yet been seen to take.
        progress.enter(Stage.REFERENCE, None if self.known.calls or self._timeout > _LONG else self._timeout)
        return worker.run_here(function, self.known.alike(self.payload.open), *arguments, stage=Stage.REFERENCE)


def _share(verdict: Verdict, eager: Outputs) -> float:
    """The largest error of the outputs that fail, as a share of their largest elements."""
    sizes = {each.name: largest(each.tensor, below=MASK) for each in eager}
    failed = (row for row in verdict.outputs if row.status.failed)
    return max(((row.max_error or math.inf) / (sizes[row.name] or 1) for row in failed), default=0.0)


def _elements(call: Call) -> int:
    return sum(tensor.numel() for tensor in call.tensors)


def _has_nan(outputs: Outputs) -> bool:
    return any(bool(each.tensor.isnan().any()) for each in outputs)
