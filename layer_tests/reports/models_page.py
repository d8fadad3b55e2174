"""The outcome of compare or locate, as one page that needs no network and no script."""

import math
import re

import jinja2
from markupsafe import Markup, escape

from layer_tests.reports.models_words import (
    Data,
    culprit_cards,
    details,
    input_cells,
    largest_error,
    number,
    percent,
    place,
    precision,
)

# In pixels. Widths are in percent, so that the chart fits any screen and its text keeps its size.
_HEIGHT, _TOP, _BOTTOM, _BAND = 290, 22, 40, 24
# Below float32's last digit every error is as good as none.
_FLOOR = -8
_ENDS = {"FP16": (2.0**-14, 65504.0), "BF16": (2.0**-126, 3.39e38)}


def page(data: Data) -> str:
    loader = jinja2.PackageLoader("layer_tests.reports")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"number": number, "place": place, "largest_error": largest_error, "prose": _prose}
    environment.filters |= {"precision": precision, "range_plot": _range_plot, "size_plot": _size_plot}
    environment.filters |= {"percent": percent, "input_cells": input_cells, "inputs_plot": _inputs_plot}
    cards = culprit_cards(data)
    plots = [_plot(profile, cards) for profile in data.get("profiles", ())]
    return environment.get_template("models.html").render(data, plots=plots, cards=cards, details=details(data))


def _prose(text: str) -> Markup:
    """What stands between backticks is shown as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _inputs_plot(inputs: list[Data]) -> Data:
    """Each input's error, in the order given, on a logarithmic scale."""
    powers = {row["number"]: math.log10(max(row["error"], 10.0**_FLOOR)) for row in inputs if row["error"] is not None}
    low = math.floor(min(powers.values(), default=_FLOOR))
    top, count = max(low + 1, math.ceil(max(powers.values(), default=low))), len(inputs)
    start, bottom = _TOP + _BAND * (len(powers) < count), _HEIGHT - 70 - _BOTTOM

    def x(number: int) -> str:
        return f"{2 + 96 * number / max(count - 1, 1):.2f}%"

    def y(power: float | None) -> float:
        return _TOP if power is None else round(start + (bottom - start) * (top - power) / (top - low), 1)

    return {
        "box": {"height": _HEIGHT - 70, "top": _TOP, "bottom": bottom},
        "lost": len(powers) < count,
        "points": [row | {"x": x(row["number"]), "y": y(powers.get(row["number"]))} for row in inputs],
        "rows": [{"y": y(power), "power": power} for power in range(top, low - 1, -math.ceil((top - low) / 6))],
        "columns": [{"x": x(number), "step": number + 1} for number in range(0, count, math.ceil(count / 8))],
    }


def _size_plot(ranking: Data) -> Data | None:
    """Loss against size, as layers are restored. The loss is on a linear scale from 0."""
    points = [each for each in ranking.get("curve", ()) if each["loss"] < 1e30]
    if len(points) < 2:
        return None
    low, high = (end(each["size"] for each in points) for end in (min, max))
    top, bottom = max(each["loss"] for each in points) or 1.0, _HEIGHT - _BOTTOM
    kept = sum(each["keep"] for each in ranking["layers"])

    def x(size: float) -> str:
        return f"{4 + 92 * (size - low) / max(high - low, 1):.2f}%"

    def y(loss: float) -> float:
        return round(bottom - (bottom - _TOP) * loss / top, 1)

    def point(each: Data) -> Data:
        is_chosen = (each["layers"], each["loss"]) == (kept, ranking["loss_after"])
        return each | {"x": x(each["size"]), "y": y(each["loss"]), "chosen": is_chosen}

    sizes = dict.fromkeys(low + (high - low) * step / 4 for step in range(5))
    return {
        "box": {"height": _HEIGHT, "top": _TOP, "bottom": bottom},
        "points": list(map(point, points)),
        "rows": [{"y": y(top * step / 4), "text": percent(top * step / 4)} for step in range(5)],
        "columns": [{"x": x(size), "step": number(size / 1e6)} for size in sizes],
    }


def _range_plot(profile: Data) -> Data | None:
    """The sizes of each layer's values on a logarithmic scale, with the ends of the type where they are near."""
    layers = [layer for layer in profile["layers"] if layer["range"]]
    if not layers:
        return None
    powers = [math.log10(size) for layer in layers for size in layer["range"]]
    low, top = math.floor(min(-8, *powers)), math.ceil(max(5, *powers))
    smallest, largest = _ENDS[profile["precision"]]

    def y(size: float) -> float:
        return round(_TOP + (_HEIGHT - _TOP - _BOTTOM) * (top - math.log10(size)) / (top - low), 1)

    def bar(layer: Data) -> Data:
        small, large = layer["range"]
        return layer | {"from": y(small) + 1, "to": y(large) - 1, "outside": small < smallest or large > largest}

    ends = {"the largest number": largest, "digits are lost below": smallest}
    return {
        "box": {"height": _HEIGHT, "top": _TOP, "bottom": y(10.0**low)},
        "bars": [bar(layer) | {"x": _along(layer["step"], profile["steps"])} for layer in layers],
        "ends": [
            {"y": y(size), "text": f"{text}: {size:.5g}"}
            for text, size in ends.items()
            if low <= math.log10(size) <= top
        ],
        "holds": f"{profile['precision']} holds sizes from {smallest:.2g} to {largest:.5g} with all its digits.",
        "rows": [{"y": y(10.0**power), "power": power} for power in range(top, low - 1, -math.ceil((top - low) / 8))],
        "columns": profile["columns"],
    }


def _along(step: float, steps: int) -> str:
    return f"{2 + 96 * step / max(steps - 1, 1):.2f}%"


def _plot(profile: Data, cards: list[Data]) -> Data:
    """Error against depth, on a logarithmic scale. NaN and infinity have a band of their own above it."""
    lost = {layer["step"] for layer in profile["not_finite"]}
    layers = [layer for layer in profile["layers"] if layer["step"] not in lost]
    powers = [math.log10(max(layer["error"], 10.0**_FLOOR)) for layer in layers]
    top, start = math.ceil(max([_FLOOR + 2, *powers])), _TOP + _BAND * bool(lost)

    def x(step: float) -> str:
        return _along(step, profile["steps"])

    def y(power: float) -> float:
        return round(start + (_HEIGHT - start - _BOTTOM) * (top - power) / (top - _FLOOR), 1)

    jumps = {layer["step"] for layer in profile["jumps"]}
    points = [
        layer | {"x": x(layer["step"]), "y": y(power), "jump": layer["step"] in jumps}
        for layer, power in zip(layers, powers, strict=True)
    ]
    label, stride = profile["label"], math.ceil(profile["steps"] / 60) * 10 if profile["steps"] > 16 else 1
    return profile | {
        "box": {"height": _HEIGHT, "top": _TOP, "bottom": y(_FLOOR)},
        "points": points,
        "lost": [layer | {"x": x(layer["step"])} for layer in profile["not_finite"]],
        "marks": [
            {"number": card["number"], "x": x(each["steps"][label])}
            for card in cards
            for each in card["members"]
            if label in each["steps"]
        ],
        "rows": [{"y": y(power), "power": power} for power in range(top, _FLOOR - 1, -math.ceil((top - _FLOOR) / 10))],
        "columns": [{"x": x(step), "step": step} for step in range(0, profile["steps"], stride)],
    }
