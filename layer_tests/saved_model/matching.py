"""The source of each compressed constant of an IR. This runs in the worker, and gives plain data."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from layer_tests.engine import progress
from layer_tests.engine.backends.openvino import convert
from layer_tests.engine.capture import Capture
from layer_tests.engine.capture.ir import read
from layer_tests.engine.capture.plain import Refused
from layer_tests.engine.judge.constants import HALF_END, Rounded, apart, beyond_rounding, damage_by_fp16, resembling
from layer_tests.engine.reference.eager import Fresh
from layer_tests.results.result import Stage
from layer_tests.saved_model import storage
from layer_tests.saved_model.decoding import unwrapped
from layer_tests.saved_model.layers import judged_as_layers
from layer_tests.saved_model.names import Paths
from layer_tests.saved_model.sources import Candidate, Pool, Surroundings, sample_of
from layer_tests.saved_model.storage import BIAS, Stored
from layer_tests.saved_model.weights import MatchedConstants, Weight, placed

# Fewer elements can resemble another tensor's by chance.
_FEWEST = 16
# In half steps. A sample that is further off is not worth a closer look.
_NEAR = 1.5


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
    stored = storage.stored_in(model)
    weights = judged_as_layers(model, stored, [matcher.weight(each) for each in stored], pool)
    faults = [(node, fault) for node in storage.quantisers(model) if (fault := storage.rescales(node))]
    quantisers = [
        replace(placed(node, paths, node.get_friendly_name(), "quantiser"), fault=text) for node, text in faults
    ]
    return MatchedConstants(tuple(weights), tuple(quantisers), bool(storage.quantisers(model)))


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


class _Matcher:
    def __init__(self, model: Any, paths: Paths, pool: Pool) -> None:
        self._paths, self._pool, self._surroundings = paths, pool, Surroundings(model, paths)

    def weight(self, stored: Stored) -> Weight:
        """A float is judged here, element by element. Quantised weights and their biases are judged as layers."""
        progress.enter(Stage.CONVERT)
        rounded = stored.rounded()
        value, found = rounded.value, placed(stored.reader[0], self._paths, stored.name, stored.format)
        few_digits = not stored.quantised and torch.equal(value.to(torch.float8_e4m3fn).float(), value)
        found = replace(found, size=value.numel(), bytes=stored.bytes, round=few_digits)
        clues = self._surroundings.clues(stored.output, stored.name.replace("._openvino_orig_weight", ".weight"))
        candidate = self._of_bias(value, clues) if stored.format == BIAS else self._best(stored, rounded, clues)
        if candidate is None:
            return found
        source = candidate.tensor.reshape(value.shape).float()
        origin = candidate.origin.name if candidate.origin else self._pool.folded_from(source)
        if origin and (value.numel() >= _FEWEST or candidate.score(clues)):
            shared = found.module_path and len(storage.users(stored.output)) > 1
            found = replace(found, name=origin, module_path=found.module_path if shared else origin.rpartition(".")[0])
        certain = value.numel() >= _FEWEST and (stored.quantised or candidate.is_parameter)
        found = replace(found, source=candidate.origin or source, certain=certain, exact=torch.equal(source, value))
        if found.exact or stored.quantised or stored.format == BIAS:
            return found
        if fault := _fault(stored, source, rounded):
            return replace(found, fault=fault)
        return replace(found, damage=damage_by_fp16(source, value) if stored.format == "FP16" else "")

    def _of_bias(self, value: torch.Tensor, clues: Any) -> Candidate:
        """It may have been moved by any amount, and a layer that had none may have been given one."""
        sample, zeros = sample_of(value), torch.zeros_like(value)
        candidates = [*self._pool.sized(value.numel()), Candidate(zeros, sample_of(zeros), frozenset())]
        return min(candidates, key=lambda each: float(apart(each.sample, sample).norm()) / (1 + each.score(clues)) ** 3)

    def _best(self, stored: Stored, rounded: Rounded, clues: Any) -> Candidate | None:
        """One that it could be rounded from, or else the most likely one."""
        value = rounded.value
        if not (value.numel() and (candidates := self._pool.sized(value.numel()))):
            return None
        sample = Rounded(sample_of(value), sample_of(rounded.half_step))
        samples = _storable(stored, torch.stack([each.sample for each in candidates]))
        distances = beyond_rounding(samples, sample).square().mean(1).sqrt().tolist()
        scores, alike = [each.score(clues) for each in candidates], resembling(samples, sample.value)
        order = sorted(range(len(candidates)), key=lambda n: (-scores[n], distances[n]))
        large = value.numel() >= _FEWEST
        # Any tiny number is stored as 0, and any huge one as the last.
        telling = large or bool(((sample.value != 0) & (sample.value.abs() < HALF_END)).any())
        for n in (n for n in order if distances[n] <= _NEAR and (telling or scores[n])):
            source = candidates[n].tensor.reshape(value.shape).float()
            # Few levels are near to any weight of about that size.
            if (alike[n] or scores[n] >= 2) if stored.quantised else not _fault(stored, source, rounded):
                return candidates[n]
        likely = [n for n in order if scores[n] >= (1 if large else 2) or (large and alike[n])]
        if stored.quantised:
            likely.sort(key=lambda n: not (alike[n] and scores[n] >= 1))
        return candidates[likely[0]] if likely else None


def _storable(stored: Stored, source: torch.Tensor) -> torch.Tensor:
    return source.where(source.isinf(), source.clamp(-HALF_END, HALF_END)) if stored.format == "FP16" else source


def _fault(stored: Stored, source: torch.Tensor, rounded: Rounded) -> str:
    excess = beyond_rounding(_storable(stored, source), rounded).flatten()
    if not (count := int((excess > 1).sum())):
        return ""
    at = int(excess.argmax())
    wanted, got, allowed = (float(each.flatten()[at]) for each in (source, rounded.value, rounded.half_step))
    return (
        f"{count:,} of its {len(excess):,} values are further from their source than {stored.format} "
        f"allows. The worst is {got:.5g} in place of {wanted:.5g}, where {allowed:.2g} is allowed."
    )
