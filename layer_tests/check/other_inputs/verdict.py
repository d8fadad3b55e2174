"""What becomes of a pass once other inputs have been tried."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from layer_tests.check.other_inputs.search import Scope, WrongValues, search
from layer_tests.check.other_inputs.sizes import Edge
from layer_tests.engine.backends.openvino import OpenVino
from layer_tests.engine.capture.ir import SavedModel
from layer_tests.engine.job import Execution, Job, in_pytorch
from layer_tests.engine.judge import Verdict
from layer_tests.inputs.sizes import Axis
from layer_tests.inputs.workload import Call, Workload
from layer_tests.results.result import Result, Stage, Status

_MOST_NOTES = 2
# What stays rounded in a compressed model can be this share of its largest output.
_OF_COMPRESSION = 2e-3
_SIZE_ADVICE = "`fix` rewrites the line, or makes the model refuse such sizes."

Confirm = Callable[[Call, str], Result]
"""Checks the model in full with one more call, which has this name in messages."""


@dataclass(frozen=True)
class TriedInputs:
    result: Result
    call: Call | None = None
    """It shows the failure, if there is one."""


def with_other_inputs(
    execution: Execution, exact: Job, workload: Workload, varying: Collection[Axis], confirm: Confirm
) -> TriedInputs:
    """`exact` is the job without compression, and `varying` are the axes in which the user's own inputs differ."""
    job, info, result = execution.job, execution.info, execution.result
    is_saved, is_traced = isinstance(job.capture, SavedModel), job.capture.bakes_values and info.replayable
    if not (is_saved or job.capture.bakes_sizes) or info.ranges is None:
        return TriedInputs(result)
    has_free_axes = any(low < high for low, high in info.ranges.values())
    unfed = info.unfed if is_saved else ()
    scope = Scope(is_saved or is_traced, info.ranges if has_free_axes else None, unfed, thorough=not is_traced)
    if not (scope.values or has_free_axes):
        return TriedInputs(result)
    # A trace is tried in PyTorch, which needs no compiling, and leaves out what the device does at extreme values.
    tried = replace(in_pytorch(job), capture_key=job.capture_key, keep_capture=True) if is_traced else exact
    if isinstance(tried.backend, OpenVino):
        criteria = replace(tried.criteria, of_largest=_OF_COMPRESSION * bool(result.compression))
        tried = replace(tried, backend=tried.backend.exact(), criteria=criteria)
    found, words = search(tried, scope), _Words(workload, job.capture.mode, is_saved)
    if found.obstacle:
        return TriedInputs(
            result.noting(f"No other inputs could be tried, so a baked value or size may hide ({found.obstacle})")
        )

    def shown(call: Call, verdict: Verdict, name: str) -> Result | None:
        if is_saved or is_traced:
            again = confirm(call, name)
            return again if again.status.failed and again.stage in (Stage.INFER, Stage.COMPARE) else None
        # Export would capture another graph if it were given this call too.
        stage = Stage.COMPARE if verdict.status.wrong else Stage.INFER
        return result.ending(verdict.status, stage, f"With {name}, {verdict.message}")

    def failure(lead: str, cause: str, wrong: Result, call: Call) -> TriedInputs:
        ended = result.ending(wrong.status, wrong.stage, f"{lead}\n{wrong.message}", cause)
        return TriedInputs(replace(ended, max_error=wrong.max_error, capture_differs=not is_saved), call)

    notes = []
    if values := found.values:
        name = "other values like yours" if values.is_similar else "other values"
        if (wrong := shown(values.call, values.verdict, name)) and values.is_similar:
            return failure(words.values(values), "Wrong on other values", wrong, values.call)
        notes += [words.unusual_values(values)] * bool(wrong)
    lines: dict[str, str] = {}
    for edge in sorted(found.edges, key=lambda edge: (not set(edge.dimension.axes) & {*varying}, not edge.verdict)):
        # Another size brings other values, so a baked value can look like a baked size.
        if edge.line in lines or len(lines) == _MOST_NOTES or (notes and not edge.line):
            continue
        if edge.verdict is None or edge.call is None:
            lines[edge.line] = words.out_of_reach(edge)
        elif _is_refusal(edge, is_traced or is_saved):
            continue
        elif wrong := shown(edge.call, edge.verdict, "that size"):
            if set(edge.dimension.axes) & {*varying}:
                lead = f"{words.size(edge, wrong)} Your own inputs differ in that dimension. {_SIZE_ADVICE}"
                return failure(lead, "Wrong at other sizes", wrong, edge.call)
            lines[edge.line] = f"{words.size(edge, wrong)} {_SIZE_ADVICE}"
    return TriedInputs(result.noting(*notes, *lines.values()))


def _is_refusal(edge: Edge, frees_ones: bool) -> bool:
    """Export is known to fix a size of 1, so a model that raises at another does as it was told."""
    return (
        not frees_ones and edge.dimension.sizes[0] == 1 and bool(edge.verdict and edge.verdict.status is Status.ERROR)
    )


def axis_name(workload: Workload, axes: Collection[Axis]) -> str:
    """Such as "dimension 1 of input_ids". Of several tensors it names the first."""
    position = min(axes)[0]
    dims = [str(dim) for at, dim in sorted(axes) if at == position]
    return f"dimension{'s' * (len(dims) > 1)} {' and '.join(dims)} of {workload.input_names[position]}"


@dataclass(frozen=True)
class _Words:
    workload: Workload
    mode: str
    is_saved: bool

    def values(self, found: WrongValues) -> str:
        if found.unfed:
            name = self.workload.input_names[found.unfed[0]]
            return f"The saved model has no input for {name}, and the module's result depends on it."
        if not found.lines:
            return "The saved model is right for your inputs, but not for others like them."
        return f"{self._baked(found)}, so the model is right only for the example. Keep those values in tensors."

    def unusual_values(self, found: WrongValues) -> str:
        return (
            f"{self._baked(found)}. The model was right for other values like yours, and wrong for very different "
            "ones. Keep those values in tensors."
        )

    def size(self, edge: Edge, wrong: Result) -> str:
        dimension = edge.dimension
        fate = "is wrong" if wrong.status.wrong else "fails"
        where = f"at size {dimension.sizes_after(edge.wrong)[0]} in {axis_name(self.workload, dimension.axes)}"
        cause = ""
        if edge.line:
            cause = f" It keeps what {edge.line} decided from the example's size."
        elif dimension.sizes[0] == 1 and self.mode in ("export", "onnx"):
            cause = " Export takes a size of 1 for a constant, so export an example of size 2."
        return f"The model takes other sizes, but {fate} {where}, where the example has {dimension.sizes[0]}.{cause}"

    def out_of_reach(self, edge: Edge) -> str:
        size, name = edge.dimension.sizes_after(edge.wrong)[0], axis_name(self.workload, edge.dimension.axes)
        return (
            f"The model may be wrong from about size {size:,} in {name}, which is too large to try. "
            f"There {edge.line} decides otherwise than for the example."
        )

    def _baked(self, found: WrongValues) -> str:
        where = f" ({', '.join(found.lines[:3])})" if any(found.lines) else ""
        return f"Tracing turned values of the inputs into constants{where}"
