"""Plants the faults that PLANTED_FAULTS lists. Python runs this file at its start, so it imports little."""

import functools
import json
import os
import re
import signal
import sys
import time
from importlib.machinery import PathFinder
from typing import NamedTuple

VARIABLE = "PLANTED_FAULTS"
# The converter finds no rule for a name with this in it, and says so in its own words.
_UNKNOWN = "_planted"
_OF_CONVERSION = ("unsupported", "ignores_arguments")
_latest = {"decoder": ""}


class Fault(NamedTuple):
    kind: str
    after: str = ""
    """Only where a node of this type feeds it directly."""
    decoder: str = ""
    """Only in a model that came from TorchScript ("ts": trace and script) or from torch.export ("fx")."""
    above: float | None = None
    """A wrong value only for the elements of the result whose magnitude is above this."""
    more_than: int = 0
    """A wrong value only in a result of more elements than this."""
    by: float = 1
    """How much too large a wrong value is."""


@functools.cache
def _parsed(text):
    return {name: Fault(*fields) for name, fields in json.loads(text).items()}


def _listed():
    return _parsed(os.environ.get(VARIABLE, "{}"))


def _of_nodes(decoder):
    return {
        name: each for name, each in _listed().items() if each.decoder == decoder and each.kind not in _OF_CONVERSION
    }


def _wrong_value(ops, value, fault):
    wrong = ops.greater(ops.reduce_prod(ops.shape_of(value), [0]), ops.convert(ops.constant(fault.more_than), "i64"))
    if fault.above is not None:
        large = ops.greater(ops.abs(ops.convert(value, "f32")), ops.convert(ops.constant(fault.above), "f32"))
        wrong = ops.logical_and(wrong, large)
    error = ops.multiply(ops.convert(wrong, "f32"), ops.convert(ops.constant(fault.by), "f32"))
    return ops.add(value, ops.convert(error, value.get_element_type()))


def _loses_nan(ops, value, fault):
    return ops.select(ops.is_nan(value), ops.constant(0, value.get_element_type()), value)


def _wrong_shape(ops, value, fault):
    return ops.unsqueeze(value, 0)


def _wrong_dtype(ops, value, fault):
    return ops.convert(value, "f16" if value.get_element_type().is_real() else "i16")


def _error(ops, value, fault):
    raise RuntimeError(f"A planted fault refuses the {value.get_node().get_type_name()} node.")


def _crash(ops, value, fault):
    signal.raise_signal(signal.SIGSEGV)


def _hang(ops, value, fault):
    time.sleep(3600)


_KINDS = {
    each.__name__[1:]: each for each in (_wrong_value, _loses_nan, _wrong_shape, _wrong_dtype, _error, _crash, _hang)
}


def _kind(node):
    return node.get_type_name().lower()


def _spoil(model, faults):
    import openvino.opset13 as ops

    def is_struck(node):
        fault = faults.get(_kind(node))
        return fault and fault.after in ("", *(_kind(each.get_node()) for each in node.input_values()))

    nodes = model.get_ordered_ops()
    for node in list(filter(is_struck, nodes)):
        fault, value = faults[_kind(node)], node.output(0)
        readers = value.get_target_inputs()
        spoiled = _KINDS[fault.kind](ops, value, fault).output(0)
        for reader in readers:
            # Any other node would refuse inputs of two types.
            if fault.kind != "wrong_dtype" or _kind(reader.get_node()) == "result":
                reader.replace_source_output(spoiled)
    for node in nodes:
        if _kind(node) == "if":
            _spoil(node.get_then_body(), faults)
            _spoil(node.get_else_body(), faults)
        elif _kind(node) == "loop":
            _spoil(node.get_function(), faults)
    model.validate_nodes_and_infer_types()


def _wrap_compiling(openvino):
    real = openvino.Core.compile_model

    @functools.wraps(real)
    def compile_model(core, model, *arguments, **options):
        if _listed():
            model = core.read_model(model) if isinstance(model, str | os.PathLike) else model.clone()
            _spoil(model, _of_nodes(""))
        return real(core, model, *arguments, **options)

    openvino.Core.compile_model = compile_model


def _rules_without_arguments(name):
    import openvino.opset13 as ops
    import torch
    from openvino.frontend.pytorch import ConversionExtension

    ops_of_export = (f"aten.{name}.{overload}" for overload in getattr(torch.ops.aten, name).overloads())
    return [
        ConversionExtension(op, lambda node: getattr(ops, name)(node.get_input(0)).outputs())
        for op in (f"aten::{name}", *ops_of_export)
    ]


def _wrap_converting(openvino):
    real = openvino.convert_model

    @functools.wraps(real)
    def convert_model(*arguments, **options):
        _latest["decoder"] = ""
        names = [name for name, fault in _listed().items() if fault.kind == "ignores_arguments"]
        if names and not isinstance(arguments[0], str | os.PathLike):
            options["extension"] = [rule for name in names for rule in _rules_without_arguments(name)]
        try:
            model = real(*arguments, **options)
        except Exception as error:
            error.args = tuple(each.replace(_UNKNOWN, "") if isinstance(each, str) else each for each in error.args)
            raise
        # Later, nothing tells which decoder a model came from.
        if _latest["decoder"] and (faults := _of_nodes(_latest["decoder"])):
            _spoil(model, faults)
        return model

    openvino.convert_model = convert_model


def _lacking(op, decoder):
    found = re.match(r"aten(?:::|\.)(\w+?)_?(\.|$)", op)
    fault = found and _listed().get(found[1])
    return found if fault and fault.kind == "unsupported" and fault.decoder in ("", decoder) else None


def _wrap_decoding(module, name, decoder):
    real = getattr(module, name).get_op_type

    @functools.wraps(real)
    def get_op_type(self):
        op, _latest["decoder"] = real(self), decoder
        found = _lacking(op, decoder)
        return op[: found.end(1)] + _UNKNOWN + op[found.end(1) :] if found else op

    getattr(module, name).get_op_type = get_op_type


def _wrap_partitioning(module):
    real = module.OperatorSupport.is_node_supported

    def is_node_supported(self, submodules, node):
        return not _lacking(str(node.target), "fx") and real(self, submodules, node)

    module.OperatorSupport.is_node_supported = is_node_supported


_WRAPPERS = {
    "openvino.frontend.pytorch.torchdynamo.op_support": _wrap_partitioning,
    "openvino": lambda module: (_wrap_compiling(module), _wrap_converting(module)),
    "openvino.frontend.pytorch.ts_decoder": lambda module: _wrap_decoding(module, "TorchScriptPythonDecoder", "ts"),
    "openvino.frontend.pytorch.fx_decoder": lambda module: _wrap_decoding(module, "TorchFXPythonDecoder", "fx"),
}


class PlantingFinder:
    @staticmethod
    def find_spec(name, path, target=None):
        if name not in _WRAPPERS or not (spec := PathFinder.find_spec(name, path, target)):
            return None
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (execute(module), _WRAPPERS[name](module))
        return spec


# An xdist worker imports this file under both of its names.
if not any(getattr(finder, "__name__", "") == PlantingFinder.__name__ for finder in sys.meta_path):
    sys.meta_path.insert(0, PlantingFinder)
    for imported in _WRAPPERS.keys() & sys.modules.keys():
        _WRAPPERS[imported](sys.modules[imported])
