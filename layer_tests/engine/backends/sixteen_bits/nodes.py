"""The kinds of node in an OpenVINO model, by what 16 bits do to them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

PLAIN_PRODUCTS = {
    *("MatMul", "Convolution", "GroupConvolution", "ConvolutionBackpropData", "GroupConvolutionBackpropData"),
}
PRODUCTS = {*PLAIN_PRODUCTS, "Einsum", "ScaledDotProductAttention", "LSTMSequence", "GRUSequence", "RNNSequence"}
"""These take the time, and are what 16 bits make faster."""
ELEMENTWISE = {
    *("Add", "Subtract", "Multiply", "Divide", "Power", "Maximum", "Minimum", "Mod", "FloorMod", "SquaredDifference"),
    *("Abs", "Negative", "Sqrt", "Exp", "Log", "Erf", "Tanh", "Sigmoid", "Floor", "Ceiling", "Round", "Clamp"),
    *("Relu", "PRelu", "Elu", "Gelu", "Swish", "HSwish", "HSigmoid", "Mish", "SoftPlus", "SoftSign"),
    *("Select", "BatchNormInference", "Convert", "ConvertLike"),
}
"""A chain of these is one kernel, which computes in FP32 inside."""
MOVING = {
    *("Reshape", "Squeeze", "Unsqueeze", "Transpose", "Broadcast", "Tile", "Concat", "Split", "VariadicSplit"),
    *("Slice", "StridedSlice", "Gather", "GatherElements", "GatherND", "Roll", "Pad", "MaxPool", "ReduceMax"),
    *("ReduceMin", "DepthToSpace", "SpaceToDepth"),
}
"""Each element that they give is one that they took."""
SOURCES = {"Parameter", "ReadValue"}
MARK = "precise_0"
"""It asks that a node stay in FP32. It holds only once the model has been saved and read."""
_MARK_AS_READ = "DisablePrecisionConversion_0"


def kind(node: Any) -> str:
    return str(node.get_type_name())


def is_float(output: Any) -> bool:
    """A module's own 16-bit tensors are rounded on any device."""
    return output.get_element_type().to_string() in ("f32", "f64")


def is_marked(node: Any) -> bool:
    return MARK in (marks := node.get_rt_info()) or _MARK_AS_READ in marks


def makers(node: Any) -> Iterator[Any]:
    """Of its float inputs."""
    return (each.get_node() for each in node.input_values() if is_float(each))


def takers(node: Any) -> Iterator[Any]:
    """Of its float results. One that reads only their shape is none."""
    nodes = (port.get_node() for each in node.outputs() if is_float(each) for port in each.get_target_inputs())
    return (each for each in nodes if kind(each) != "ShapeOf")


def reached(start: Iterable[Any], onward: Callable[[Any], Iterable[Any]]) -> dict[str, Any]:
    """These nodes and all to which they lead, by name."""
    found, pending = dict[str, Any](), list(start)
    while pending:
        if (name := (node := pending.pop()).get_name()) not in found:
            found[name] = node
            pending += onward(node)
    return found


def bodies(node: Any) -> list[Any]:
    if kind(node) == "If":
        return [node.get_then_body(), node.get_else_body()]
    return [node.get_function()] if kind(node) in ("Loop", "TensorIterator") else []
