"""What the examination of a saved model says."""

import math
import statistics
from collections.abc import Sequence

import torch

from layer_tests.engine.judge.constants import Misfit, apart
from layer_tests.saved_model.weights import Weight

FP16 = ("FP16 weights",)
ONE_CALL = (
    "The saved model has state, and one call cannot show whether that is kept rightly. "
    "Pass decode=N (--decode N) for a language model, or more_inputs for any other."
)
_LISTED = 3


def percent(share: float) -> str:
    return f"{100 * share:.3g}%" if share < 9.99 else f"{100 * share:,.0f}%"


def sound(compression: Sequence[str], loss: float, limit: float | None) -> str:
    allowed = "" if limit is None else f", and {percent(limit)} is allowed"
    return f"No defect. Compression ({', '.join(compression)}) loses {_loss(loss)}{allowed}."


def too_lossy(
    compression: Sequence[str], loss: float | None, limit: float | None, damaged: Sequence[Weight], place: str
) -> str:
    if loss is None or math.isinf(loss):
        return f"{cause(compression)} It gives NaN, infinity or a shape that eager does not.{damage(damaged)}"
    lead = f"{cause(compression)} It" if compression else "The model"
    advice = "\nsave_model(..., compress_to_fp16=False) keeps the constants as they are." * (compression == FP16)
    lost = _loss(loss) + f" in {place}" * bool(place)
    return f"{lead} loses {lost}, and {percent(limit or 0)} is allowed (max_loss).{damage(damaged)}{advice}"


def cause(compression: Sequence[str]) -> str:
    return f"Compression ({', '.join(compression)}) is the cause: without it the model agrees with eager."


def damage(weights: Sequence[Weight]) -> str:
    return _listing([f"{each}: {each.damage}" for each in weights if each.damage])


def defects(weights: Sequence[Weight], rounded: bool = True) -> str:
    why = "which rounding to fewer bits does not explain" if rounded else "although its outputs agree for these inputs"
    return f"The saved model has a defect, {why}." + _listing([f"{each}: {each.fault}" for each in weights])


def misfit(own: Misfit, format: str, neighbours: Sequence[Misfit]) -> str:
    if math.isinf(own.error):
        return "It holds NaN or infinity, and its source does not."
    if own.of_row > 4 * max(own.ratio, 1):
        return f"The error of its channel {own.row} is {own.of_row:,.0f} times what {format} explains."
    others = statistics.median(each.error for each in neighbours) if neighbours else None
    usual = "" if others is None else f", and the other layers in {format} have about {percent(others)}"
    scales = " Its scales do not fit its source." * own.misscaled
    return f"It has an error of {percent(own.error)}. Its format explains {percent(own.explained)}{usual}.{scales}"


def shared(names: Sequence[str]) -> str:
    return f" It shares a factor with {' and '.join(names)}, so a wrong scale may also lie there." if names else ""


def shifted(source: torch.Tensor, value: torch.Tensor) -> str:
    at = int(apart(source, value).argmax())
    return (
        f"It has moved by far more than the layer's error, which a correction would take back. Its channel {at} is "
        f"{float(value.flatten()[at]):.5g} in place of {float(source.flatten()[at]):.5g}."
    )


def graph(ran: bool, message: str) -> str:
    fate = "still differs from eager, so it has a defect" if ran else "does not run, so a defect cannot be ruled out"
    return f"With each constant restored to its source, the saved model {fate}.\n{message}"


def miscomputed(apart: float) -> str:
    far = "NaN or infinity" if math.isinf(apart) else f"a result that is {percent(apart)} away"
    return f"The device has a defect: it computes {far} from the quantised weights than from the same ones as floats."


def unknown(weights: Sequence[Weight]) -> str:
    return (
        f"No source was found for {len(weights)} of the constants, such as {weights[0].name}, so a defect as small "
        "as their rounding would not show. If the model was not traced, name the mode that it was converted in."
    )


def lacking(names: Sequence[str]) -> str:
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return f"The saved model lacks {', '.join(names[:_LISTED])}{more}, so only its other outputs were judged."


def _loss(loss: float) -> str:
    return f"{percent(loss)} (a relative error in norm of {loss:.3g})"


def _listing(lines: Sequence[str]) -> str:
    more = [f"And {len(lines) - _LISTED} more."] * (len(lines) > _LISTED)
    return "".join(f"\n{line}" for line in (*lines[:_LISTED], *more))
