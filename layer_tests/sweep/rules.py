"""The one table of operators whose outputs cannot be compared as they are.

Other random and uninitialised outputs need no entry: the engine finds those, and fixes the draws where it can.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from layer_tests.inputs.workload import Call
from layer_tests.sweep import invariants
from layer_tests.sweep.cases import Case


@dataclass(frozen=True)
class Rule:
    names: str
    """Operators, with or without their variant."""
    reason: str
    invariants: Callable[[Call, list[torch.Tensor]], Any] | None = None
    """What every right result has in common."""
    weights: bool = False
    """All tensors but the first are constants of the model. With neither this nor invariants, the case is skipped."""
    when: Callable[[Case, Call], bool] = lambda case, call: True


def _special(case: Case, call: Call) -> bool:
    return case.inputs == "special"


def _has_ties(case: Case, call: Call) -> bool:
    x = call.tensors[0]
    return x.double().unique().numel() < x.numel() or _special(case, call)


def _reads_past_the_view(case: Case, call: Call) -> bool:
    return not call.tensors[0].is_contiguous() or call.tensors[0].storage_offset() > 0 or case.inputs == "second-shape"


def _drops(case: Case, call: Call) -> bool:
    return bool(call.kwargs.get("training", "alpha" not in case.operator.name) and call.kwargs.get("p", 0.5))


def _draws_out_of_range(case: Case, call: Call) -> bool:
    draws = call.kwargs.get("_random_samples")
    return draws is not None and not bool(((draws >= 0) & (draws < 1)).all())


def _is_masked(case: Case, call: Call) -> bool:
    return call.kwargs.get("mask") is not None


_MASKED_REDUCTIONS = "sum prod amax amin argmax argmin mean median var std logsumexp"
_ALL_MASKED = "Where every element is masked out, the value is undefined."
_FRACTIONAL = "nn.functional.fractional_max_pool2d nn.functional.fractional_max_pool3d"
_DROPOUTS = ("dropout", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout")
_TIE = "The index may be that of any equal element."

RULES = (
    Rule(
        "jiterator_unary jiterator_binary jiterator_4inputs_with_extra_args jiterator_binary_return_by_ref "
        "jiterator_2inputs_2outputs",
        "Eager runs this only on CUDA.",
    ),
    Rule(
        "as_strided as_strided_copy as_strided_scatter",
        "The result depends on memory outside the input, which a converted model is not given.",
        when=_reads_past_the_view,
    ),
    Rule(
        " ".join(f"nn.functional.{name}" for name in _DROPOUTS),
        "Dropout in training mode: an inference runtime leaves it out by design.",
        when=_drops,
    ),
    Rule(
        _FRACTIONAL,
        "PyTorch's sample has random numbers outside [0, 1), for which the windows are undefined.",
        when=_draws_out_of_range,
    ),
    Rule(
        f"{_FRACTIONAL} nn.FractionalMaxPool2d nn.FractionalMaxPool3d",
        "Eager places the windows with 16-bit arithmetic, so that rounding moves them.",
        when=lambda case, call: case.dtype in ("float16", "bfloat16"),
    ),
    Rule("bincount nn.functional.one_hot", "The output would have 2^31 elements or more.", when=_special),
    Rule("byte char short int long", "Casting a value that the integer cannot hold is undefined.", when=_special),
    Rule(
        " ".join(f"nn.functional.conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3)),
        "The weights are constants, as in a real model: OpenVINO takes none of dynamic shape.",
        weights=True,
    ),
    Rule("randn randn_like rand_like normal", "The values are random, but they are finite.", invariants.finite),
    Rule("bernoulli", "The values are random, but each is 0 or 1.", invariants.binary),
    Rule(
        " ".join(f"masked.{name}" for name in _MASKED_REDUCTIONS.split()),
        _ALL_MASKED,
        invariants.masked_reduction,
        when=_is_masked,
    ),
    Rule("masked.norm", _ALL_MASKED, invariants.masked_norm, when=_is_masked),
    Rule(
        "masked.softmax masked.log_softmax masked.softmin masked.normalize masked.cumsum masked.cumprod",
        "The values of masked-out elements are undefined.",
        invariants.masked_elements,
        when=_is_masked,
    ),
    Rule("svd linalg.svd", "Singular vectors are not unique.", invariants.svd),
    Rule("linalg.eigh", "Eigenvectors are not unique.", invariants.eigh),
    Rule("linalg.eig linalg.eigvals", "Eigenvalues have no order, and eigenvectors no phase.", invariants.eig),
    Rule("qr linalg.qr", "The signs of Q and R are not unique.", invariants.qr),
    Rule(
        "sort argsort",
        "Equal elements may come in any order.",
        invariants.sort,
        when=lambda case, call: _has_ties(case, call) and not call.kwargs.get("stable"),
    ),
    Rule("topk", "Equal elements may come in any order, and all may unless they are sorted.", invariants.topk),
    Rule("median nanmedian mode cummax cummin", _TIE, invariants.selection, when=_has_ties),
    Rule("kthvalue", _TIE, invariants.kthvalue, when=_has_ties),
    *(
        Rule(
            f"nn.functional.max_pool{n}d nn.functional.adaptive_max_pool{n}d nn.MaxPool{n}d nn.AdaptiveMaxPool{n}d",
            _TIE,
            partial(invariants.pooling, n),
            when=_has_ties,
        )
        for n in (1, 2, 3)
    ),
)

_BY_NAME = {name: [rule for rule in RULES if name in rule.names.split()] for r in RULES for name in r.names.split()}


def rule_for(case: Case, call: Call) -> Rule | None:
    names = dict.fromkeys([case.operator.full_name, case.operator.name])
    return next((rule for name in names for rule in _BY_NAME.get(name, ()) if rule.when(case, call)), None)
