"""A failure as a script, which checks that one case again."""

import importlib.machinery
import inspect
import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from layer_tests.check_kernel.cases import Cases, KernelCase
from layer_tests.check_kernel.example import Role
from layer_tests.check_kernel.shipping import Shipped
from layer_tests.inputs.layouts import span
from layer_tests.reproducer.literals import Unwritable, packed, tensor_source, value_source
from layer_tests.results.file_kinds import SCRIPT_HEADING


@dataclass(frozen=True)
class FunctionSource:
    """Where a script gets the kernel and the reference from."""

    kernel: Callable[..., Any]
    reference: Callable[..., Any]
    shipped: Shipped
    build: str = ""
    """An expression that gives them and the example, if they came from the command line."""

    def source(self) -> str:
        if self.build:
            return f"torch.manual_seed(0)\nkernel, reference, _ = {self.build}"
        functions = {"kernel": self.kernel, "reference": self.reference}
        found = {name: _by_name(function) for name, function in functions.items()}
        lines = [f"{name} = {source}" for name, source in found.items() if source]
        if frozen := [name for name, source in found.items() if not source]:
            lines += [
                f"# The {' and the '.join(frozen)} had no name to import. This is its Python code as it was, though",
                "# libraries are loaded afresh. To try a change to that code, put your own function here.",
                f"frozen = pickle.loads({packed(_pickled(self.shipped))}).open()",
                *(f"{name} = frozen.{name}" for name in frozen),
            ]
        return "\n".join(lines)


def write(
    origin: FunctionSource,
    heading: str,
    cases: Cases,
    case: KernelCase,
    roles: tuple[Role, ...],
    options: dict[str, Any],
) -> str:
    """A `ValueError` says why there can be no script."""
    call = cases.first_call(case)
    sources = iter(map(_tensor, call.tensors, roles))
    try:
        inputs = value_source(call.kwargs or call.args, lambda _: next(sources))
    except Unwritable as error:
        raise ValueError(f"no script can be written for {error}") from None
    settings = "".join(f", {name}={value!r}" for name, value in options.items() if value)
    settings += "" if options["skip"] else ", vary=False"
    body = f"{origin.source()}\ninputs = {inputs}\n"
    body += f"layer_tests.check_kernel(kernel, reference, inputs{settings}).raise_for_status()\n"
    if "unpack(" in body:
        body = f"\ndef unpack(text):\n    return bytearray(zlib.decompress(base64.b64decode(text)))\n\n\n{body}"
    modules = [name for name in ("base64", "importlib", "pickle", "runpy", "zlib") if f"{name}." in body]
    comment = "".join(f"# {_printable(line)}\n" for line in heading.splitlines())
    imports = "".join(f"import {name}\n" for name in [*modules, "sys"])
    path = [str(Path(entry).absolute()) for entry in sys.path if not entry.startswith((sys.prefix, sys.base_prefix))]
    return (
        f"{SCRIPT_HEADING}{comment}{imports}\n"
        f"sys.path += {list(dict.fromkeys(path))!r}\n\nimport torch\n\nimport layer_tests\n\n{body}"
    )


def from_file(place: str, is_file: bool, name: str) -> str:
    """An expression for a name in a file or in a module."""
    first, dot, rest = name.partition(".")
    if is_file:
        return f"runpy.run_path({str(Path(place).absolute())!r})[{first!r}]{dot}{rest}"
    return f"importlib.import_module({place!r}).{name}"


def _by_name(function: Callable[..., Any]) -> str:
    """Nothing for what is local, or lies in a script that would check the kernel again when it is imported."""
    module, name = sys.modules.get(getattr(function, "__module__", None) or ""), getattr(function, "__name__", "")
    if module is None or module.__name__ == "__main__" or getattr(module, name, None) is not function:
        return ""
    file = getattr(module, "__file__", None) or ""
    package = importlib.machinery.PathFinder.find_spec(module.__name__.partition(".")[0])
    if package is not None and package.submodule_search_locations:
        return from_file(module.__name__, False, name)
    return from_file(file, True, name) if inspect.isfunction(function) and file.endswith(".py") else ""


def _pickled(shipped: Shipped) -> bytes:
    payload = type(shipped.payload)([bytes(buffer) for buffer in shipped.payload.buffers])
    return pickle.dumps(Shipped(payload, shipped.libraries, shipped.files, b"script"))


def _tensor(tensor: torch.Tensor, role: Role) -> str:
    offset, moved = int(tensor.storage_offset()), f".to({str(role.device)!r})" if role.device.type != "cpu" else ""
    if offset or not tensor.is_contiguous():
        memory = tensor.as_strided((offset + span(tensor.shape, tensor.stride()),), (1,), 0)
        source = f"{tensor_source(memory)}{moved}.as_strided({list(tensor.shape)}, {list(tensor.stride())}, {offset})"
    else:
        source = tensor_source(tensor) + moved
    return source + ".requires_grad_()" * role.gradient


def _printable(line: str) -> str:
    return "".join(each if each.isprintable() else " " for each in line[:200]).rstrip()
