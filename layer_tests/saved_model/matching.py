"""Each compressed constant of an IR against its source. This runs in the worker, and gives plain data."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from layer_tests.engine import progress
from layer_tests.engine.backends.openvino import convert
from layer_tests.engine.capture import Capture
from layer_tests.engine.capture.ir import read
from layer_tests.engine.capture.plain import Refused
from layer_tests.engine.reference.eager import Fresh
from layer_tests.results.result import Stage
from layer_tests.saved_model import storage
from layer_tests.saved_model.decoding import unwrapped
from layer_tests.saved_model.names import Paths, operator_of
from layer_tests.saved_model.sources import Candidate, Pool, Surroundings, TensorName, sample_of
from layer_tests.saved_model.storage import BIAS, HALF_END, Stored

# Fewer elements can resemble another tensor's by chance.
_FEWEST = 16
_RESEMBLING = 0.5
# The root mean square of error over bound. Rounding gives 0.58. GPTQ and scale estimation trade that for the outputs.
_TUNED = 1.5
# Bias correction that runs the whole model also takes back the errors of earlier layers.
_ACCUMULATED = 16
_UNTELLING = (*storage.MOVING, *storage.QUANTISERS)


@dataclass(frozen=True)
class Weight:
    """A compressed constant, or a quantiser."""

    name: str
    format: str
    module_path: str
    op: str
    size: int = 0
    source: TensorName | torch.Tensor | None = None
    """What it was before compression. None if nothing is known of that."""
    fault: str = ""
    """How it departs from its source, if the format does not explain that."""
    certain: bool = False
    """There is no doubt of the source, even if the outputs do not depend on it."""
    damage: str = ""
    """What FP16 has clamped or flushed to zero."""
    round: bool = False
    """Its values have so few digits that they were hardly rounded."""
    exact: bool = False
    """It is its source, to the bit."""

    def __str__(self) -> str:
        return f"{self.name} ({self.format}, in {self.module_path or 'the model itself'})"


@dataclass(frozen=True)
class MatchedConstants:
    weights: tuple[Weight, ...] = ()
    """In the order of `stored_in`."""
    quantisers: tuple[Weight, ...] = ()
    """Those that are at fault."""
    activations: bool = False
    """It has quantisers."""

    @property
    def suspects(self) -> list[Weight]:
        return [each for each in self.weights if each.fault]


def match_constants(fresh: Fresh, path: str, twins: Sequence[Capture] = ()) -> MatchedConstants:
    """The first of `twins` that works gives a new conversion, whose constants are sources too."""
    with progress.loading(Stage.CONVERT):
        module = unwrapped(fresh().ready().module)
    model, paths = read(path), Paths(module)
    pool = Pool(module, paths)
    for capture in twins:
        # Without one, more constants have no known source, and the verdict allows for that.
        with contextlib.suppress(Exception):
            with_conversion(fresh, capture, pool.add_conversion)
            break
    matcher = _Matcher(model, paths, pool)
    weights = [matcher.weight(each) for each in storage.stored_in(model)]
    faults = [(node, fault) for node in storage.quantisers(model) if (fault := storage.rescales(node))]
    quantisers = [
        replace(placed(node, paths, node.get_friendly_name(), "quantiser"), fault=text) for node, text in faults
    ]
    return MatchedConstants(tuple(matcher.balanced(weights)), tuple(quantisers), bool(storage.quantisers(model)))


def with_conversion(fresh: Fresh, capture: Capture, use: Callable[[Any], None]) -> None:
    """The model shares the memory of what was captured, so it lasts only as long as `use` runs."""
    progress.enter(Stage.CAPTURE)
    workload = capture.prepare(fresh())
    try:
        captured = capture(workload)
    except Refused:
        return with_conversion(fresh, replace(capture, plain=False), use)
    progress.enter(Stage.CONVERT)
    return use(convert(captured, workload.calls[0]).model)


def placed(node: Any, paths: Paths, name: str, format: str) -> Weight:
    """Placed at this node, or at the first one after it that has kept its name."""
    first = node
    for _ in range(8):
        if (path := paths.of(node.get_friendly_name())) is not None:
            return Weight(name, format, path, operator_of(node if storage.kind(first) in _UNTELLING else first))
        if not (node.get_output_size() and (following := storage.users(node.output(0)))):
            break
        node = following[0][0]
    return Weight(name, format, "", operator_of(first))


class _Matcher:
    def __init__(self, model: Any, paths: Paths, pool: Pool) -> None:
        self._paths, self._pool, self._context = paths, pool, Surroundings(model, paths)
        methods = ("awq", "gptq", "scale_estimation", "lora_correction")
        self._methods = {name for name in methods if storage.nncf_setting(model, "weight_compression", name) == "True"}
        self._slow_correction = storage.nncf_setting(model, "quantization", "fast_bias_correction") == "False"
        self._factors: list[list[tuple[int, torch.Tensor]]] = []

    def weight(self, stored: Stored) -> Weight:
        progress.enter(Stage.CONVERT)
        self._factors.append([])
        value, bound = stored.values()
        found = placed(storage.users(stored.output)[0][0], self._paths, stored.name, stored.format)
        few_digits = not stored.quantised and torch.equal(value.to(torch.float8_e4m3fn).float(), value)
        found = replace(found, size=value.numel(), round=few_digits)
        if "null_bias" in stored.name or ("lora_correction" in self._methods and "_lora_" in stored.name):
            return replace(found, source=torch.zeros_like(value))
        if (factor := stored.smoothing()) is not None:
            value, bound = value * factor, bound * factor.abs()
        if stored.format == BIAS and self._slow_correction:
            bound = bound * _ACCUMULATED
        candidate, fits = self._best(stored, value, bound)
        if candidate is None:
            return found
        source = candidate.tensor.reshape(value.shape).float()
        origin = candidate.origin.name if candidate.origin else self._pool.folded_from(source)
        if origin and (value.numel() >= _FEWEST or candidate.score(self._clues(stored))):
            shared = found.module_path and len(storage.users(stored.output)) > 1
            found = replace(found, name=origin, module_path=found.module_path if shared else origin.rpartition(".")[0])
        found = replace(found, source=candidate.origin or source)
        if "awq" in self._methods and stored.quantised and value.dim() == 2:
            self._factors[-1] = self._moved_factors(stored, source, value, bound)
        if fits:
            exact = torch.equal(source, value)
            return replace(
                found, exact=exact, damage="" if exact or stored.format != "FP16" else _damage(source, value)
            )
        certain = value.numel() >= _FEWEST and (stored.quantised or candidate.is_parameter)
        return replace(found, fault=_fault(stored, source, value, bound), certain=certain)

    def balanced(self, weights: list[Weight]) -> list[Weight]:
        """AWQ may move a factor from the columns of one weight to the rows of another. The two must cancel."""
        found = [(number, *each) for number, own in enumerate(self._factors) for each in own]
        for number, axis, factor in found:
            others = (each for n, along, each in found if n != number and along != axis and len(each) == len(factor))
            if any(float((factor * other).log().abs().nan_to_num(1.0).max()) < 0.1 for other in others):
                weights[number] = replace(weights[number], fault="", certain=False)
        return weights

    def _moved_factors(
        self, stored: Stored, source: torch.Tensor, value: torch.Tensor, bound: torch.Tensor
    ) -> list[tuple[int, torch.Tensor]]:
        """A factor for each column, or for each row, with which the source fits."""
        found = []
        for axis in (0, 1):
            factor = (value * source).sum(axis, keepdim=True) / source.square().sum(axis, keepdim=True).add(1e-30)
            # The factor is itself only an estimate, and scales a source that may lie as far out as the bound.
            if self._fits(stored, source * factor, value, bound + 0.06 * (value.abs() + bound)):
                found.append((axis, factor.flatten()))
        return found

    def _clues(self, stored: Stored) -> Any:
        return self._context.clues(stored.output, stored.name.replace("._openvino_orig_weight", ".weight"))

    def _best(self, stored: Stored, value: torch.Tensor, bound: torch.Tensor) -> tuple[Candidate | None, bool]:
        """The source, and whether the format explains the difference."""
        candidates, clues = self._pool.sized(value.numel()), self._clues(stored)
        if not (candidates and value.numel()):
            return None, False
        sample, limit = sample_of(value), sample_of(bound)
        samples = _storable(stored, torch.stack([each.sample for each in candidates]))
        apart = _apart(samples, sample)
        distances, scores = apart.norm(dim=1).tolist(), [each.score(clues) for each in candidates]
        order = sorted(range(len(candidates)), key=lambda n: (-scores[n], distances[n]))
        near = ((apart / limit).square().mean(1).sqrt() <= (2 * _TUNED if self._is_tuned(stored) else 1)).tolist()
        # Any tiny number is stored as 0, and any huge one as the last.
        telling = value.numel() >= _FEWEST or bool(((sample != 0) & (sample.abs() < HALF_END)).any())
        for n in order:
            if near[n] and (telling or scores[n]) and self._fits(stored, candidates[n].tensor, value, bound):
                return candidates[n], True
        resembling = torch.cosine_similarity(samples, sample[None], eps=1e-30).gt(_RESEMBLING).tolist()
        large = value.numel() >= _FEWEST
        likely = [n for n in order if scores[n] >= (1 if large else 2) or (large and resembling[n])]
        return (candidates[likely[0]] if likely else None), False

    def _is_tuned(self, stored: Stored) -> bool:
        return stored.quantised and not self._methods.isdisjoint({"gptq", "scale_estimation"}) and stored.bits != 8

    def _fits(self, stored: Stored, source: torch.Tensor, value: torch.Tensor, bound: torch.Tensor) -> bool:
        source = _storable(stored, source.reshape(value.shape).float())
        if self._is_tuned(stored):
            return _spread(source, value, bound) <= _TUNED
        return bool((_apart(source, value) <= _capped(stored, source, bound)).all())


def _storable(stored: Stored, source: torch.Tensor) -> torch.Tensor:
    return source.where(source.isinf(), source.clamp(-HALF_END, HALF_END)) if stored.format == "FP16" else source


def _apart(source: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    apart = (source - value).abs_()
    if math.isfinite(float(apart.sum())):
        return apart
    return apart.nan_to_num_(1e30, 1e30).masked_fill_((source == value) | (source.isnan() & value.isnan()), 0)


def _capped(stored: Stored, source: torch.Tensor, bound: torch.Tensor) -> torch.Tensor:
    """A scale far larger than the source needs is no excuse. NNCF may leave one bit unused."""
    if not stored.bits:
        return bound
    return bound.clamp(max=2.5 * max(float(source.max()), -float(source.min())) / 2 ** (stored.bits - 1) + 1e-4)


def _spread(source: torch.Tensor, value: torch.Tensor, bound: torch.Tensor) -> float:
    return float((_apart(source, value) / bound).square().mean().sqrt())


def _fault(stored: Stored, source: torch.Tensor, value: torch.Tensor, bound: torch.Tensor) -> str:
    bound = _capped(stored, source, bound)
    excess = (_apart(_storable(stored, source), value) / bound).nan_to_num_(math.inf).flatten()
    at, allowing = int(excess.argmax()), "bias correction" if stored.format == BIAS else stored.format
    wanted, got, allowed = (float(each.flatten()[at]) for each in (source, value, bound))
    return (
        f"{int((excess > 1).sum()):,} of its {value.numel():,} values are further from their source than {allowing} "
        f"allows. The worst is {got:.5g} in place of {wanted:.5g}, where {allowed:.2g} is allowed."
    )


def _damage(source: torch.Tensor, value: torch.Tensor) -> str:
    """Among many ordinary weights a few tiny ones are always flushed, and do no harm."""
    size = source.abs().flatten()
    clamped = (size > HALF_END * 1.001) & size.isfinite()
    # Below 6e-5, FP16 has ever fewer digits.
    flushed = (source - value).abs().flatten() > 0.01 * size
    chosen, verb = (clamped, "clamped") if clamped.any() else (flushed & ~clamped, "flushed")
    count = int(chosen.sum())
    if not count or (verb == "flushed" and count < 0.01 * len(size) and len(size) > 4096):
        return ""
    at = int(size.where(chosen, 0.0).argmax())
    among = f" ({count:,} of {len(size):,} values)" if len(size) > 1 else ""
    return f"FP16 has {verb} {float(source.flatten()[at]):g} to {float(value.flatten()[at]):g}{among}."
