"""What an IR stores in fewer bits, read from its graph alone."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from layer_tests.engine.judge.constants import HALF_END, Rounded, changed_range

_HALVES = {"f16": "FP16", "bf16": "BF16"}
_INTEGERS = {f"{sign}{bits}": bits for sign in "iu" for bits in (1, 2, 3, 4, 6, 8)}
_TABLES = ("nf4", "f4e2m1", "f8e4m3", "f8e5m2")
_ARITHMETIC: dict[str, Any] = {"Subtract": torch.sub, "Multiply": torch.mul, "Divide": torch.div}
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
LINEAR = ("MatMul", "Convolution", "GroupConvolution", "ConvolutionBackpropData", "GroupConvolutionBackpropData")
RECURRENT = ("Sequence", "Cell")
"""How the names of such operations end."""
_HALF_TINY = 2.0**-24
_SAMPLED_LEVELS = 1 << 16
BIAS, ADAPTER = "bias", "adapter"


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
        case "Convert" | "FakeQuantize" | "FakeConvert":
            return evaluated(source_node(node))
        case "Reshape" if node.get_output_partial_shape(0).is_static:
            value = evaluated(source_node(node))
            return None if value is None else value.reshape(list(node.get_output_shape(0)))
        case "Subtract" | "Multiply" | "Divide" | "Gather" if is_constant(node):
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
    integers: bool = False
    """Its levels are evenly spaced."""

    @property
    def quantised(self) -> bool:
        return self.scaling is not None

    @property
    def shape(self) -> list[int]:
        return list(self.output.get_shape())

    @property
    def reader(self) -> tuple[Any, int]:
        """The first node that reads it, with the number of that input."""
        return users(self.output)[0]

    @property
    def bytes(self) -> int:
        return _bytes_behind(self.output.get_node())

    def value(self) -> torch.Tensor:
        return _value(self.output.get_node())

    def rounded(self) -> Rounded:
        if self.quantised:
            return self._unpacked()
        value = self.value()
        size = value.abs().nan_to_num_(0.0, 0.0)
        # Half of the last digit, and the float32 rounding of another way to fold the constant.
        digits = 9 if self.format == "BF16" else 12
        slack = 2e-6 * float(size.where(size < HALF_END, 0.0).mean()) if size.numel() else 0.0
        half = torch.exp2(size.clamp_(min=1e-37).frexp().exponent - float(digits)).mul_(1.01).add_(slack)
        return Rounded(value, half if self.format == "BF16" else half.clamp_(min=_HALF_TINY))

    def _unpacked(self) -> Rounded:
        levels, scale = source_node(self.scaling), _value(source_node(self.scaling, 1))
        shifted = kind(levels) == "Subtract"
        codes = _value(source_node(levels) if shifted else levels)
        centred = codes - _value(source_node(levels, 1)) if shifted else codes
        gap = torch.tensor(1.0)
        if not self.integers and len(table := codes.flatten()[:: codes.numel() // _SAMPLED_LEVELS | 1].unique()) > 1:
            gaps = torch.nn.functional.pad(table.diff(), (1, 1))
            gap = torch.maximum(gaps[1:], gaps[:-1])[torch.searchsorted(table[:-1], codes.contiguous())]
        # Scales are rounded to FP16 after they were used.
        half = centred.abs().mul_(5e-4 * scale.abs() + _HALF_TINY).addcmul_(gap, scale.abs(), value=0.5)
        saturated = ((codes == codes.max()).float() - (codes == codes.min()).float()) * scale.sign()
        value, half, saturated = (x.reshape(self.shape) for x in (centred * scale, half.add_(_HALF_TINY), saturated))
        return Rounded(value, half, saturated, (codes.shape, scale.shape))


def stored_in(model: Any) -> list[Stored]:
    """In an order that is the same each time that the file is read."""
    listed = list(nodes(model))
    packed = {node.get_name(): each for node in listed if kind(node) == "Multiply" and (each := _quantised(node))}
    inner = {name for each in packed.values() for name in _ancestors(each.scaling)}
    corrects = any(kind(node) in QUANTISERS for node in listed)
    adapters = {source_node(each, 1).get_name() for node in listed for each in side_branch(node)[1:]} if packed else ()
    found = []
    for node in listed:
        if node.get_name() in inner:
            continue
        if each := packed.get(node.get_name()) or _float(node, corrects):
            found.append(each)
        elif kind(node) == "Constant" and node.get_name() in adapters:
            found.append(Stored(node.output(0), ADAPTER, node.get_friendly_name()))
    return found


def quantisers(model: Any) -> list[Any]:
    """Those that compression has added. A module can have its own, and conversion names these after it."""

    def own(name: str) -> bool:
        return "/fq_" not in name and any(word in name for word in ("quantize_per_", "quantized::", "quantized."))

    return [node for node in nodes(model) if kind(node) in QUANTISERS and not own(node.get_friendly_name())]


def grid_of(node: Any) -> tuple[torch.Tensor, torch.Tensor, int] | None:
    """The lowest and the highest value that a quantiser takes, and its levels. None unless they are evenly spaced."""
    low, high = (evaluated(source_node(node, port)) if kind(node) == "FakeQuantize" else None for port in (1, 2))
    return None if low is None or high is None else (low, high, int(node.get_attributes()["levels"]))


def rescales(quantiser: Any) -> str:
    """A sound one gives values in the range in which it takes them. If not, this says how."""
    if kind(quantiser) != "FakeQuantize":
        return ""
    ends = [evaluated(source_node(quantiser, port)) for port in range(1, 5)]
    known = [each for each in ends if each is not None]
    if len(known) < 4:
        return ""
    changed = changed_range(known[:2], known[2:])
    return (
        "It takes values from {:.4g} to {:.4g}, and gives them from {:.4g} to {:.4g}.".format(*changed)
        if changed
        else ""
    )


def side_branch(node: Any) -> list[Any]:
    """For the sum x W + x A B, its three products in that order. For any other node, nothing."""
    for layer, second in itertools.permutations(_sources(node)) if kind(node) == "Add" else ():
        is_chain = kind(layer) == kind(second) == "MatMul" and kind(first := source_node(second)) == "MatMul"
        if is_chain and first.input_value(0) == layer.input_value(0):
            return [layer, first, second]
    return []


def past_quantisers(output: Any) -> Any:
    """The value before it was quantised."""
    return past_quantisers(output.get_node().input_value(0)) if kind(output.get_node()) in QUANTISERS else output


def scales_by_constant(node: Any) -> bool:
    return kind(node) == "Multiply" and is_constant(source_node(node, 1)) and not is_constant(source_node(node))


def _bytes_behind(node: Any) -> int:
    return int(node.get_byte_size()) if kind(node) == "Constant" else sum(map(_bytes_behind, _sources(node)))


def _sources(node: Any) -> list[Any]:
    return [each.get_node() for each in node.input_values()]


def _type(node: Any) -> str:
    return str(node.get_output_element_type(0).to_string())


def _value(node: Any) -> torch.Tensor:
    value = evaluated(node)
    assert value is not None
    return value


def is_constant(node: Any) -> bool:
    if kind(node) == "Convert":
        return is_constant(source_node(node))
    if kind(node) == "Gather" and len(node.get_input_partial_shape(0)) != 1:
        return False
    joins = kind(node) in (*_ARITHMETIC, "Gather")
    return kind(node) == "Constant" or (joins and all(is_constant(source_node(node, port)) for port in (1, 0)))


def ancestry(node: Any) -> set[str]:
    """Its name, and those of the nodes that it is computed from."""
    return {node.get_name(), *_ancestors(node)}


def _ancestors(node: Any) -> Iterator[str]:
    for value in node.input_values():
        yield value.get_node().get_name()
        yield from _ancestors(value.get_node())


def _quantised(scaling: Any) -> Stored | None:
    """(codes − zero point) × scale, as NNCF writes it."""
    if not is_constant(scaling):
        return None
    codes = source_node(scaling)
    codes = source_node(codes) if kind(codes) == "Subtract" else codes
    is_codebook = kind(codes) == "Gather"
    codes = source_node(codes, 1) if is_codebook else codes
    while kind(codes) == "Convert":
        codes = source_node(codes)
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
    return Stored(end.output(0), title, _name(codes, scaling), scaling, bool(bits))


def _float(node: Any, corrects: bool) -> Stored | None:
    is_half = kind(node) == "Convert" and _type(node) == "f32" and kind(constant := source_node(node)) == "Constant"
    is_half = is_half and _type(constant) in _HALVES
    if not (is_half or (corrects and kind(node) == "Constant" and _type(node) == "f32")):
        return None
    readers = users(node.output(0))
    if not readers or any(kind(each) in QUANTISERS for each, _ in readers):
        return None
    reader, port = readers[0]
    if corrects and kind(reader) == "Add" and kind(layer := source_node(reader, 1 - port)) in LINEAR:
        weight = source_node(layer, 1)
        if kind(weight) != "Constant" and is_weight(weight):
            return Stored(node.output(0), BIAS, node.get_friendly_name())
    return Stored(node.output(0), _HALVES[_type(constant)], _name(constant, node)) if is_half else None


def _name(constant: Any, unpacking: Any) -> str:
    name = constant.get_friendly_name().removesuffix("_compressed")
    return str(unpacking.get_friendly_name() if name.startswith("Constant_") else name)


def is_weight(node: Any) -> bool:
    passes = kind(node) in (*QUANTISERS, "Reshape", "Convert")
    return is_weight(source_node(node)) if passes else is_constant(node)
