"""What an IR stores in fewer bits, and how far from its source each format lets a value be."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

_HALVES = {"f16": "FP16", "bf16": "BF16"}
_INTEGERS = {f"{sign}{bits}": bits for sign in "iu" for bits in (2, 3, 4, 6, 8)}
_TABLES = ("nf4", "f4e2m1", "f8e4m3", "f8e5m2")
_ARITHMETIC: dict[str, Any] = {"Subtract": torch.sub, "Multiply": torch.mul}
QUANTISERS = ("FakeQuantize", "FakeConvert")
MOVING: tuple[str, ...] = (
    "Reshape",
    "Transpose",
    "Squeeze",
    "Unsqueeze",
    "Slice",
    "StridedSlice",
    "Split",
    "VariadicSplit",
    "Concat",
)
MOVING += ("Gather", "Broadcast", "Convert", "MaxPool", "Pad", "Tile", "ReadValue")
_WITH_BIAS = ("MatMul", "Convolution", "GroupConvolution", "ConvolutionBackpropData", "GroupConvolutionBackpropData")
# NNCF moves a factor from weights to activations, in nodes with these names.
_SMOOTHING = ("nncf_smooth_quant", "awq_mul")
HALF_END = torch.finfo(torch.float16).max
_HALF_TINY = 2.0**-24
BIAS = "bias"


def nodes(model: Any) -> Iterator[Any]:
    """In order, with those inside loops and branches."""
    for node in model.get_ordered_ops():
        yield node
        if kind(node) in ("If", "Loop", "TensorIterator"):
            for body in (node.get_then_body(), node.get_else_body()) if kind(node) == "If" else [node.get_function()]:
                yield from nodes(body)


def kind(node: Any) -> str:
    return str(node.get_type_name())


def source_node(node: Any, port: int = 0) -> Any:
    return node.input_value(port).get_node()


def users(output: Any) -> list[tuple[Any, int]]:
    """The nodes that read it, each with the number of its input, past quantisers."""
    found: list[tuple[Any, int]] = []
    for target in output.get_target_inputs():
        node = target.get_node()
        passes = kind(node) in QUANTISERS and target.get_index() == 0
        found += users(node.output(0)) if passes else [(node, target.get_index())]
    return sorted(found, key=lambda each: (each[0].get_friendly_name(), each[1]))


def evaluated(node: Any) -> torch.Tensor | None:
    """The value of a constant, or of the arithmetic that unpacks one, in float32."""
    match kind(node):
        case "Constant":
            plain = _type(node) in ("f32", "f16", "u8", "i8", "i32", "i64")
            data = node.data if plain else node.get_data(dtype=np.float32, copy=True)
            return torch.from_numpy(np.require(data, requirements=["A", "W"])).float().reshape(list(node.shape))
        case "Convert" | "FakeQuantize":
            return evaluated(source_node(node))
        case "Reshape" if node.get_output_partial_shape(0).is_static:
            value = evaluated(source_node(node))
            return None if value is None else value.reshape(list(node.get_output_shape(0)))
        case "Subtract" | "Multiply" | "Gather" if _is_constant(node):
            left, right = (evaluated(source_node(node, port)) for port in (0, 1))
            assert left is not None and right is not None
            return _ARITHMETIC[kind(node)](left, right) if kind(node) in _ARITHMETIC else left[right.long()]
    return None


@dataclass(frozen=True)
class Stored:
    """One constant of the source, as the IR holds it."""

    output: Any
    """Where it is a float again."""
    format: str
    name: str
    scaling: Any = None
    """The node that multiplies its codes by their scales."""
    bits: int = 0
    layer: Any = None
    """For a bias that NNCF may have corrected: the quantised operation."""

    @property
    def quantised(self) -> bool:
        return self.scaling is not None

    def values(self) -> tuple[torch.Tensor, torch.Tensor]:
        """What it holds, and how far from that each element of its source can be."""
        shape = list(self.output.get_shape())
        if self.quantised:
            value, bound = self._unpacked()
            return value.reshape(shape), bound.reshape(shape)
        value = _value(self.output.get_node())
        if self.layer is not None:
            return value, _correction(self.layer, value) + 1e-3 * value.abs()
        size = value.abs().nan_to_num_(0.0, 0.0)
        # Half of the last digit, and the float32 rounding of another way to fold the constant.
        digits = 12 if self.format == "FP16" else 9
        slack = 2e-6 * float(size.where(size < HALF_END, 0.0).mean()) if size.numel() else 0.0
        bound = torch.exp2(size.clamp_(min=1e-37).frexp().exponent - float(digits)).mul_(1.01).add_(slack)
        return value, bound.clamp_(min=_HALF_TINY) if self.format == "FP16" else bound

    def _unpacked(self) -> tuple[torch.Tensor, torch.Tensor]:
        levels, scale = source_node(self.scaling), _value(source_node(self.scaling, 1))
        shifted = kind(levels) == "Subtract"
        codes = _value(source_node(levels) if shifted else levels)
        centred = codes - _value(source_node(levels, 1)) if shifted else codes
        table = None if self.bits else codes.unique()
        if table is None or len(table) < 2:
            gap = torch.tensor(0.51)
        else:
            gaps = torch.nn.functional.pad(table.diff(), (1, 1))
            gap = torch.maximum(gaps[1:], gaps[:-1])[torch.searchsorted(table, codes.contiguous())] * 0.51
        # What lay just past the last level was cut to it.
        gap = torch.where((codes == codes.max()) | (codes == codes.min()), 2 * gap, gap)
        # Scales are rounded to FP16 after they were used, and the source may have been FP16 too.
        bound = centred.abs().mul_(1e-3 * scale.abs() + _HALF_TINY).addcmul_(gap, scale.abs())
        return centred * scale, bound.add_(_HALF_TINY)

    def smoothing(self) -> torch.Tensor | None:
        """The factor that NNCF has moved from this weight to the activations which it meets."""
        node, port = next(iter(users(self.output)), (None, 0))
        if node is None or port != 1 or kind(node) not in ("MatMul", "Convolution"):
            return None
        data = source_node(node)
        data = source_node(data) if kind(data) in QUANTISERS else data
        if not smooths(data) or (factor := evaluated(source_node(data, 1))) is None:
            return None
        shape = [1] * len(self.output.get_shape())
        axis = 1 if kind(node) == "Convolution" else -1 if node.get_attributes()["transpose_b"] else -2
        shape[axis] = factor.numel()
        return factor.reshape(shape) if factor.numel() in (1, list(self.output.get_shape())[axis]) else None


def stored_in(model: Any) -> list[Stored]:
    """In an order that is the same each time that the file is read."""
    listed = list(nodes(model))
    packed = {node.get_name(): each for node in listed if kind(node) == "Multiply" and (each := _quantised(node))}
    inner = {name for each in packed.values() for name in _ancestors(each.scaling)}
    corrects = any(kind(node) in QUANTISERS for node in listed)
    found = []
    for node in listed:
        if node.get_name() in inner:
            continue
        if each := packed.get(node.get_name()) or _float(node, corrects):
            found.append(each)
    return found


def quantisers(model: Any) -> list[Any]:
    """Those that compression has added. A module can have its own, and conversion names these after it."""

    def own(name: str) -> bool:
        return "/fq_" not in name and any(word in name for word in ("quantize_per_", "quantized::", "quantized."))

    return [node for node in nodes(model) if kind(node) in QUANTISERS and not own(node.get_friendly_name())]


def rescales(quantiser: Any) -> str:
    """A sound one gives values in the range in which it takes them. If not, this says how."""
    if kind(quantiser) != "FakeQuantize":
        return ""
    ends = [evaluated(source_node(quantiser, port)) for port in range(1, 5)]
    known = [each for each in ends if each is not None]
    if len(known) < 4:
        return ""
    low, high, new_low, new_high = (each.flatten() for each in torch.broadcast_tensors(*known))
    shift = torch.maximum((new_low - low).abs(), (new_high - high).abs()) - 2e-3 * (high - low).abs()
    at = int(shift.nan_to_num(math.inf).argmax())
    ranges = [f"{float(one[at]):.4g} to {float(other[at]):.4g}" for one, other in ((low, high), (new_low, new_high))]
    return "" if shift[at] <= 0 else "It takes values from {}, and gives them from {}.".format(*ranges)


def nncf_setting(model: Any, *path: str) -> str:
    return str(model.get_rt_info(["nncf", *path]).astype(str)) if model.has_rt_info(["nncf", *path]) else ""


def _type(node: Any) -> str:
    return str(node.get_output_element_type(0).to_string())


def _value(node: Any) -> torch.Tensor:
    value = evaluated(node)
    assert value is not None
    return value


def smooths(node: Any) -> bool:
    return kind(node) == "Multiply" and any(word in node.get_friendly_name() for word in _SMOOTHING)


def _is_constant(node: Any) -> bool:
    if kind(node) == "Convert":
        return _is_constant(source_node(node))
    if kind(node) == "Gather" and len(node.get_input_partial_shape(0)) != 1:
        return False
    joins = kind(node) in (*_ARITHMETIC, "Gather")
    return kind(node) == "Constant" or (joins and all(_is_constant(source_node(node, port)) for port in (1, 0)))


def ancestry(node: Any) -> set[str]:
    """Its name, and those of the nodes that it is computed from."""
    return {node.get_name(), *_ancestors(node)}


def _ancestors(node: Any) -> Iterator[str]:
    for value in node.input_values():
        yield value.get_node().get_name()
        yield from _ancestors(value.get_node())


def _quantised(scaling: Any) -> Stored | None:
    """(codes − zero point) × scale, as NNCF writes it."""
    if not _is_constant(scaling):
        return None
    codes = source_node(scaling)
    codes = source_node(codes) if kind(codes) == "Subtract" else codes
    is_codebook = kind(codes) == "Gather"
    codes = source_node(codes, 1) if is_codebook else codes
    codes = source_node(codes) if kind(codes) == "Convert" else codes
    if kind(codes) != "Constant" or _type(codes) not in (*_INTEGERS, *_TABLES):
        return None
    end = scaling
    while len(targets := list(end.output(0).get_target_inputs())) == 1 and targets[0].get_index() == 0:
        following = targets[0].get_node()
        regroups = kind(following) == "Reshape" and following.get_output_partial_shape(0).is_static
        if not (regroups or (kind(following) == "Convert" and _type(following) == "f32")):
            break
        end = following
    bits = 0 if is_codebook else _INTEGERS.get(_type(codes), 0)
    title = "codebook" if is_codebook else f"int{bits}" if bits else _type(codes)
    return Stored(end.output(0), title, _name(codes, scaling), scaling, bits)


def _float(node: Any, corrects: bool) -> Stored | None:
    is_half = kind(node) == "Convert" and _type(node) == "f32" and kind(constant := source_node(node)) == "Constant"
    is_half = is_half and _type(constant) in _HALVES
    if not (is_half or (corrects and kind(node) == "Constant" and _type(node) == "f32")):
        return None
    readers = users(node.output(0))
    if not readers or any(kind(each) in QUANTISERS or smooths(each) for each, _ in readers):
        return None
    reader, port = readers[0]
    if corrects and kind(reader) == "Add" and kind(layer := source_node(reader, 1 - port)) in _WITH_BIAS:
        weight = source_node(layer, 1)
        if kind(weight) != "Constant" and _quantiser_before(layer) is not None and evaluated(weight) is not None:
            return Stored(node.output(0), BIAS, node.get_friendly_name(), layer=layer)
    return Stored(node.output(0), _HALVES[_type(constant)], _name(constant, node)) if is_half else None


def _name(constant: Any, unpacking: Any) -> str:
    name = constant.get_friendly_name().removesuffix("_compressed")
    return str(unpacking.get_friendly_name() if name.startswith("Constant_") else name)


def _quantiser_before(node: Any) -> Any:
    """NNCF puts one ahead of the operations that only move values."""
    for _ in range(12):
        if kind(node) == "FakeQuantize" or not node.get_input_size():
            break
        node = source_node(node)
    return node if kind(node) == "FakeQuantize" else None


def _correction(layer: Any, bias: torch.Tensor) -> torch.Tensor:
    """How far quantisation can shift the mean of each channel, which bias correction takes back."""
    weight, quantiser = _value(source_node(layer, 1)), _quantiser_before(layer)
    low, high = (evaluated(source_node(quantiser, port)) for port in (1, 2))
    if low is None or high is None:
        return torch.zeros_like(bias)
    largest = float(torch.maximum(low.abs(), high.abs()).max())
    step = float((high - low).abs().max()) / (quantiser.get_attributes()["levels"] - 1)
    by_rows = layer.get_attributes().get("transpose_b", "Backprop" not in kind(layer))
    rows = weight.reshape(bias.numel(), -1) if weight.numel() % bias.numel() == 0 else weight.reshape(1, -1)
    of_inputs = step * (1.5 * rows.norm(dim=1) + 0.5 * rows.sum(1).abs())
    of_weights = largest * rows.abs().amax(1) / 127 * math.sqrt(rows.shape[1] / 12)
    shift = of_inputs + 2 * of_weights
    return shift.reshape(bias.shape) if by_rows and len(shift) == bias.numel() else torch.full_like(bias, shift.max())
