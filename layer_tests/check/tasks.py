"""A result with its agreement over all inputs, which `min_agreement` makes the gate."""

from dataclasses import replace

from layer_tests.check.loss import has_defect
from layer_tests.engine.judge.agreement import Agreement
from layer_tests.options import Options
from layer_tests.results.measures import COMPRESSION, PRECISION, TaskResult
from layer_tests.results.result import Result, Stage, Status

_MEASURES = {
    "top1": "the top {thing} is eager's in {share} of {count:,} {things}",
    "top5": "eager's is among the top 5 in {share}",
    "kl": "the KL divergence is {value:.2g}",
    "cosine": "the mean cosine of {count:,} embeddings is {value:.6g}",
    "neighbours": "{share} of their nearest neighbours are kept",
    "matched": "{share} of {count:,} boxes match",
    "iou": "the mean IoU of the masks is {share}",
    "equal": "{share} of {count:,} decisions are eager's",
}


def with_agreement(result: Result, agreement: Agreement, inputs: int, options: Options) -> Result:
    if has_defect(result) or result.stage is not Stage.COMPARE:
        return result
    tasks, least = agreement.tasks, options.min_agreement
    if not tasks:
        if least:
            raise ValueError("min_agreement needs an output that holds classes, tokens, embeddings, boxes or masks")
        return result
    result = replace(result, agreement=tasks[0].agreement, tasks=tasks)
    told = _sentence(tasks[0], inputs, names_output=len(tasks) > 1)
    if least is not None and result.status is Status.PASS and (reason := _shortfall(result, least)):
        message = f"There is no defect. {told} {reason}"
        cause = COMPRESSION if result.compression else PRECISION
        return replace(result, status=Status.WRONG_VALUE, message=message, cause=cause, outputs=())
    is_limited = options.max_loss is not None or options.rtol is not None or options.atol is not None
    is_met = least is not None and tasks[0].agreement >= least and not is_limited
    # Another number of boxes is a failure that agreement can excuse. Another shape of anything else is not.
    if is_met and result.status is Status.WRONG_SHAPE and tasks[0].task == "boxes":
        rows = tuple(replace(row, status=Status.PASS) for row in result.inputs)
        return replace(result, status=Status.PASS, message=f"No defect. {told}", cause="", outputs=(), inputs=rows)
    is_of_interest = least is not None or (result.message and inputs > 1)
    return replace(result, message=f"{result.message}\n{told}".strip()) if is_of_interest else result


def _shortfall(result: Result, least: float) -> str:
    """Why a result without a defect fails all the same. Nothing, if it does not."""
    if (result.agreement or 0.0) < least:
        return f"An agreement of {_percent(least)} is required (min_agreement)."
    is_ruined = result.loss is None or any(row.error is None for row in result.inputs)
    if is_ruined and (result.compression or result.precision != "FP32"):
        return "But it gives NaN, infinity or another shape where eager does not."
    return ""


def _sentence(task: TaskResult, inputs: int, names_output: bool) -> str:
    thing, things = ("token", "positions") if task.task == "tokens" else ("class", "rows")
    words = {"thing": thing, "things": things, "count": task.decisions}
    *parts, last = (_MEASURES[name].format(value=x, share=_percent(x), **words) for name, x in task.measures.items())
    where = f", in {task.output}" * names_output
    return f"Over {inputs:,} input{'s' * (inputs > 1)}{where}, {', '.join(parts)}{', and ' * bool(parts)}{last}."


def _percent(share: float) -> str:
    return f"{100 * share:.4g}%"
