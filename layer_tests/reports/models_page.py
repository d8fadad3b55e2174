"""The outcome of compare or locate, as one page that needs no network and no script."""

import math

import jinja2

from layer_tests.reports.models_words import Data, number, place

_WIDTH, _HEIGHT = 960, 280
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 16, 14, 40
# Below float32's last digit every error is as good as none.
_FLOOR = -8


def page(data: Data) -> str:
    loader = jinja2.PackageLoader("layer_tests.reports")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"number": number, "place": place}
    plots = [_plot(profile, data["culprits"]) for profile in data.get("profiles", ())]
    return environment.get_template("models.html").render(data | {"plots": plots})


def _plot(profile: Data, culprits: list[Data]) -> Data:
    """Error against depth, on a logarithmic scale."""
    powers = [math.log10(max(layer["error"], 10.0**_FLOOR)) for layer in profile["layers"]]
    top = max(math.ceil(max(powers)), _FLOOR + 2)

    def x(step: float) -> float:
        return round(_LEFT + (_WIDTH - _LEFT - _RIGHT) * step / max(profile["steps"] - 1, 1), 1)

    def y(power: float) -> float:
        return round(_TOP + (_HEIGHT - _TOP - _BOTTOM) * (top - power) / (top - _FLOOR), 1)

    jumps = {layer["step"] for layer in profile["jumps"]}
    points = [
        layer | {"x": x(layer["step"]), "y": y(power), "jump": layer["step"] in jumps}
        for layer, power in zip(profile["layers"], powers, strict=True)
    ]
    seen = [(n, culprit) for n, culprit in enumerate(culprits, 1) if profile["label"] in culprit["seen"]]
    stride = math.ceil(profile["steps"] / 80) * 10 if profile["steps"] > 16 else 1
    return profile | {
        "box": {
            "width": _WIDTH,
            "height": _HEIGHT,
            "left": x(0),
            "right": _WIDTH - _RIGHT,
            "top": _TOP,
            "bottom": y(_FLOOR),
        },
        "points": points,
        "marks": [{"number": n, "x": x(culprit["steps"][profile["label"]])} for n, culprit in seen],
        "rows": [{"y": y(power), "power": power} for power in range(top, _FLOOR - 1, -math.ceil((top - _FLOOR) / 10))],
        "columns": [{"x": x(step), "step": step} for step in range(0, profile["steps"], stride)],
    }
