"""Writes what follows from the table: the C++ headers for a build, and the Python functions with their stubs."""

from collections.abc import Iterator

import torch

from custom_ops._table import ACTIVATIONS, Activation

# Each goes straight to the compiled module, as the functions of _api.py do, and for the same reason.
_BODIES = {
    "{name}": """\
    if backend == BACKEND and not is_dynamo_compiling():
        result = _native.kernels.{name}(_USER, {arguments})
        if result is not None:
            return result
    return allocate("{name}", backend, {checked})
""",
    "{name}_": """\
    if backend == BACKEND and not is_dynamo_compiling():
        result = _native.kernels.{name}_(_USER, out, {arguments})
        if result is not None:
            return result
    return write("{name}", backend, tensor(out, "out"), {checked})
""",
    "prepare_{name}": """\
    return PreparedOp("{name}", backend, out, {checked})
""",
}
_DOCSTRINGS = {
    "{name}": "{summary}\n\n    `add` and `mul` broadcast to `src`, and give `{name}(src + add) * mul`.\n    ",
    "{name}_": "Writes `{name}(src)` into `out`, and returns that. `src` may be `out`, or broadcast to it.",
    "prepare_{name}": "Binds `{name}_`.",
}
_STUB_HEAD = """\
# Written from _table.py by `python -m custom_ops stubs`, for editors and type checkers.
# fmt: off
from typing import Literal

from torch import Tensor

from custom_ops._prepared import PreparedOp
"""


def function_names() -> list[str]:
    return sorted(form.format(name=each.name) for each in ACTIVATIONS for form in _BODIES)


def python_source() -> str:
    return "\n\n".join(_head(each, form) + _body(each, form) for each in ACTIVATIONS for form in _BODIES)


def python_stub() -> str:
    names = "".join(f'    "{name}",\n' for name in function_names())
    heads = [_head(each, form) for each in ACTIVATIONS for form in _BODIES]
    return "\n".join([_STUB_HEAD, f"__all__ = [\n{names}]\n", *heads])


def _head(activation: Activation, form: str) -> str:
    parameters = ["src: Tensor"] if form == "{name}" else ["out: Tensor", "src: Tensor"]
    for name, each in activation.parameters.items():
        kind = f"Literal{list(each)}" if isinstance(each, tuple) else "float"
        parameters.append(f"{name}: {kind} = {activation.defaults[name]!r}".replace("'", '"'))
    parameters += ['backend: str = "nvidia"', "*", "add: Tensor | None = None", "mul: Tensor | None = None"]
    lines = "".join(f"    {parameter},\n" for parameter in parameters)
    result = "PreparedOp" if form.startswith("prepare") else "Tensor"
    docstring = _DOCSTRINGS[form].format(name=activation.name, summary=activation.summary)
    return f'def {form.format(name=activation.name)}(\n{lines}) -> {result}:\n    """{docstring}"""\n'


def _body(activation: Activation, form: str) -> str:
    checks = [
        f'word({name}, "{name}", {each})' if isinstance(each, tuple) else f'number({name}, "{name}")'
        for name, each in activation.parameters.items()
    ]
    return _BODIES[form].format(
        name=activation.name,
        arguments=", ".join(["src", *activation.parameters, "add", "mul"]),
        checked=", ".join(['tensor(src, "src")', *checks, 'optional(add, "add")', 'optional(mul, "mul")']),
    )


def headers() -> dict[str, str]:
    """By file name. aten's is apart, so that the kernels do not include torch."""
    functors = dict.fromkeys(name for each in ACTIVATIONS for name in each.functors.split())
    namesakes = [name for each in ACTIVATIONS for name in (each.name, f"{each.name}_backward") if _overloads(name)]
    aten_rows = [row for index, each in enumerate(ACTIVATIONS) for row in _aten_rows(each.name, index)]
    return {
        "table.h": _macro("ALL_FUNCTORS", list(functors)) + _macro("ACTIVATION_ROWS", list(map(_row, ACTIVATIONS))),
        "aten_table.h": "".join(f"#include <ATen/ops/{name}_ops.h>\n" for name in namesakes)
        + _macro("ATEN_ROWS", aten_rows),
    }


def _macro(name: str, items: list[str]) -> str:
    return f"#define {name} \\\n  " + ", \\\n  ".join(items) + "\n"


def _row(activation: Activation) -> str:
    parameters = []
    for name, each in activation.parameters.items():
        preset, words = (0, each) if isinstance(each, tuple) else (each, ())
        quoted = ", ".join(f'std::string_view("{word}")' for word in words)
        parameters.append(f'Parameter{{"{name}", {preset}, {{{quoted}}}}}')
    make = f"make_functor<{', '.join([str(len(parameters)), *activation.functors.split()])}>"
    return f'{{"{activation.name}", {{{", ".join(parameters)}}}, {make}}}'


def _overloads(name: str) -> list[str]:
    """Those with a kernel. torch composes the generated ones of the others."""
    packet = getattr(torch.ops.aten, name, None)
    overloads = packet.overloads() if packet else []
    return [overload for overload in overloads if torch.Tag.generated not in getattr(packet, overload).tags]


def _aten_rows(name: str, index: int) -> Iterator[str]:
    for op, overload, struct in [
        (name, "default", name),
        (f"{name}_", "default", f"{name}_"),
        (name, "out", f"{name}_out"),
    ]:
        if overload in _overloads(op):
            yield f'slot<ops::{struct}, Forward<ops::{name}, {index}>>("{name}")'
    if "default" in _overloads(backward := f"{name}_backward"):
        yield f'slot<ops::{backward}, Backward<ops::{backward}, {index}>>("{backward}")'
