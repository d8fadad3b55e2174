"""Upstream's verdict, in the words of our judge."""

from dataclasses import replace

import torch

from layer_tests.judge import Expected, Rule, Verdict, judge
from layer_tests.judge.structure import compare_structure, conform
from layer_tests.outputs import Output, Outputs
from layer_tests.result import Status
from layer_tests.upstream.case import Setup


def upstream_verdict(reference: Outputs, got: Outputs, setup: Setup) -> Verdict:
    names = ("eager" if setup.mode in ("export", "compile") else "TorchScript", "OpenVINO")
    if len(reference) == len(got):
        reference, got = (
            zip(*(_aligned(*two, setup) for two in zip(reference, got, strict=True)), strict=True) if got else ((), ())
        )
    if verdict := compare_structure([Expected(output) for output in reference], got, names):
        return verdict
    verdicts = [_values(*two, setup, names) for two in zip(reference, got, strict=True)]
    errors = [verdict.max_error for verdict in verdicts if verdict.max_error is not None]
    first = next((verdict for verdict in verdicts if verdict.status.failed), Verdict(Status.PASS))
    return replace(first, max_error=max(errors, default=None))


def _aligned(wanted: Output, got: Output, setup: Setup) -> tuple[Output, Output]:
    """Upstream pairs outputs by position. It broadcasts Python numbers, and under torch.compile everything."""
    one, other = wanted.tensor, conform(wanted, got)
    if one.shape != other.shape and (wanted.number or setup.mode == "compile"):
        sizes = zip(reversed(one.shape), reversed(other.shape), strict=False)
        if other.numel() and all(left == right or 1 in (left, right) for left, right in sizes):
            one, other = (each.contiguous() for each in torch.broadcast_tensors(one, other))
    return replace(wanted, tensor=one), replace(wanted, tensor=other)


def _values(wanted: Output, got: Output, setup: Setup, names: tuple[str, str]) -> Verdict:
    rules = [Rule(rtol=setup.eps, atol=setup.eps)]
    if setup.quantum is not None:
        rules = [*(rules if setup.mode == "compile" else ()), Rule(atol=setup.quantum + setup.eps)]
    for rule in rules:
        verdict = judge([Expected(wanted)], (got,), rule, names)
        if not verdict.status.failed:
            return verdict
        # Upstream grants integers the tolerance of floats.
        if not (wanted.tensor.is_floating_point() or wanted.tensor.is_complex()):
            as_floats = judge([Expected(_widened(wanted))], (_widened(got),), rule, names)
            if not as_floats.status.failed:
                return as_floats
    # Between quantised values it tests only the largest difference, and one NaN makes that test pass.
    if (
        setup.quantum is not None
        and setup.mode != "compile"
        and (got.tensor.float() - wanted.tensor.float()).isnan().any()
    ):
        return Verdict(Status.PASS)
    return verdict


def _widened(output: Output) -> Output:
    return replace(output, tensor=output.tensor.double())
