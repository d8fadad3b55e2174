"""Three ways to write a module as source that defines `model`, which takes flat tensors. For the worker only."""

import base64
import hashlib
import inspect
import io
import linecache
import re
import textwrap
import types
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import torch

from layer_tests.engine.capture import capture_for
from layer_tests.inputs.outputs import snapshot
from layer_tests.inputs.workload import Workload, unfused_attention
from layer_tests.options import Options
from layer_tests.reproducer import literals
from layer_tests.reproducer.literals import Unwritable, arguments_source, tensor_source
from layer_tests.reproducer.recording import Recording

Writer = Callable[[Workload, Options], str]

_IMPORTABLE = ("torch", "numpy", "math", "operator", "typing")
_NOT_USERS = ("torch.", "layer_tests.")


def write(writer: Writer, fresh: Callable[[], Workload], options: Options) -> str:
    with torch.no_grad(), unfused_attention():
        return writer(fresh().ready(), options)


def recorded(workload: Workload, options: Options, stand_ins: bool = False) -> str:
    """The torch calls that it makes. With `stand_ins`, large weights are random."""
    call = workload.calls[0]
    names = _names(workload)
    with Recording(list(zip(call.tensors, names, strict=True)), "self.") as recording:
        result = call(workload.module)
    body = recording.body(result, scripted=capture_for(options.modes[0], options.shapes).needs_source)
    weights = (literals.stand_in(c) if stand_ins and literals.wants_stand_in(c) else c for c in recording.constants)
    return _model([f'self.register_buffer("c{n}", {tensor_source(c)})' for n, c in enumerate(weights)], names, body)


def as_written(workload: Workload, options: Options) -> str:
    """Its own source, which keeps branches and arithmetic on sizes."""
    module, call, names = workload.module, workload.calls[0], _names(workload)
    is_module = isinstance(module, torch.nn.Module)
    # Method by method, since the worker's copy of a class belongs to no file.
    functions = list(filter(inspect.isfunction, vars(type(module)).values())) if is_module else [module]
    sources = [textwrap.dedent(inspect.getsource(function)).rstrip() for function in functions]
    if not all(source.startswith("def ") for source in sources) or functions[0].__module__.startswith(_NOT_USERS):
        raise Unwritable("a function whose source does not stand alone")
    by_id = dict(zip(map(id, call.tensors), names, strict=True))
    arguments = arguments_source(call.args, call.kwargs, lambda tensor: by_id[id(tensor)])
    source, setup, name = "\n\n".join(sources), [], functions[0].__name__
    if is_module:
        source, name = f"class Original(torch.nn.Module):\n{textwrap.indent(source, '    ')}", "self.inner"
        state = literals.value_source(dict(module.state_dict()), tensor_source)
        setup = ["self.inner = Original()", *([f"self.inner.load_state_dict({state})"] if state != "{}" else [])]
    parts = [_globals(functions, source), source, _model(setup, names, [f"return {name}({arguments})"])]
    return "\n\n\n".join(filter(None, parts))


def saved(workload: Workload, options: Options) -> str:
    """The captured graph, as bytes."""
    mode = capture_for(options.modes[0], options.shapes).graph_modes[0]
    program, file = capture_for(mode, options.shapes, plain=False)(workload).program, io.BytesIO()
    if isinstance(program, torch.export.ExportedProgram):
        torch.export.save(program, file)
        loaded = f"torch.export.load(io.BytesIO({literals.packed(file.getvalue())}))"
        return f"import io\n\nmodel = {loaded}.module()"
    torch.jit.save(program, file)
    return f"import io\n\nmodel = torch.jit.load(io.BytesIO({literals.packed(file.getvalue())}))"


def invariants(workload: Workload, options: Options) -> str:
    """The source of `invariants(inputs, outputs)`."""
    assert workload.invariants is not None
    call = workload.calls[0]
    outputs = [output.tensor for output in snapshot(call.copy()(workload.module))]
    names = [(tensor, f"inputs[{n}]") for n, tensor in enumerate(call.tensors)]
    with Recording([*names, *((tensor, f"outputs[{n}]") for n, tensor in enumerate(outputs))]) as recording:
        result = workload.invariants(call, outputs)
    body = recording.body(result)
    constants = [f"c{n} = {tensor_source(constant)}" for n, constant in enumerate(recording.constants)]
    return "\n    ".join(["def invariants(inputs, outputs):", *constants, *body])


def execute(source: str, scope: dict[str, Any] | None = None) -> dict[str, Any]:
    """Runs source so that TorchScript can read it back, and gives its globals."""
    name = f"<script {hashlib.sha256(source.encode()).hexdigest()[:12]}>"
    for earlier in [key for key in linecache.cache if key.startswith("<script ")][:-8]:
        del linecache.cache[earlier]
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    scope = {} if scope is None else scope
    scope |= {"__name__": "reproducer", "torch": torch, "unpack": _unpack}
    exec(compile(source, name, "exec"), scope)
    return scope


def _unpack(text: str) -> bytearray:
    return bytearray(zlib.decompress(base64.b64decode(text)))


def _names(workload: Workload) -> list[str]:
    count = len(workload.calls[0].tensors)
    return ["x"] if count == 1 else [f"x{index}" for index in range(count)]


def _model(setup: Sequence[str], names: Sequence[str], body: Sequence[str]) -> str:
    init = "\n        ".join(["def __init__(self):", "super().__init__()", *setup]) + "\n\n    " if setup else ""
    forward = "\n        ".join([f"def forward({', '.join(['self', *names])}):", *body])
    return f"class Model(torch.nn.Module):\n    {init}{forward}\n\n\nmodel = Model().eval()"


def _globals(functions: Sequence[Any], source: str) -> str:
    """The imports and constants that the source mentions."""
    visible: dict[str, Any] = {}
    for function in functions:
        visible |= function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
    lines = []
    for name in sorted(visible.keys() & set(re.findall(r"(?<![.\w])\w+", source)) - {"torch", "__name__"}):
        value = visible[name]
        if isinstance(value, types.ModuleType) and value.__name__.partition(".")[0] in _IMPORTABLE:
            lines.append(f"import {value.__name__}" + (f" as {name}" if name != value.__name__ else ""))
        elif isinstance(value, type) and value.__module__.partition(".")[0] in _IMPORTABLE:
            lines.append(f"from {value.__module__} import {value.__name__} as {name}")
        elif not (callable(value) or isinstance(value, types.ModuleType)):
            lines.append(f"{name} = {literals.value_source(value, tensor_source)}")
    return "\n".join(lines)
