"""Which tensors of a model a device stores in 16 bits, as measured in docs/reference/sixteen-bits.md."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from layer_tests.engine.backends.sixteen_bits.nodes import (
    ELEMENTWISE,
    MOVING,
    PLAIN_PRODUCTS,
    PRODUCTS,
    SOURCES,
    is_float,
    is_marked,
    kind,
    makers,
    reached,
    takers,
)

_SMALLEST_NORMAL = 2.0**-14
# At FP16, OpenVINO extends what it keeps in FP32 through these.
_SPREADING = {
    *(ELEMENTWISE - {"BatchNormInference", "PRelu", "Swish", "Round"}),
    *("Squeeze", "Unsqueeze", "Reshape", "Broadcast", "Slice", "StridedSlice", "Split", "VariadicSplit", "Concat"),
    *("Tile", "MVN", "NormalizeL2", "ReduceSum", "ReduceMean", "Sin", "Cos", "Constant"),
}
# The kernel of a product or a reduction can go on with these, if their other inputs are constants.
_APPENDED = ELEMENTWISE - {"Exp", "Log", "Power", "Erf", "Select", "Floor", "Ceiling", "Mod", "FloorMod"}
_TAKING_WEIGHTS = {*PLAIN_PRODUCTS, "Einsum", "ScaledDotProductAttention", "Concat"}


@dataclass(frozen=True)
class RoundedTensor:
    """One tensor in 16 bits."""

    output: Any
    readers: tuple[Any, ...]
    """The ports that get it rounded."""
    is_constant: bool
    is_result: bool
    """Its own node rounds it. Otherwise that is done for its readers."""


def stored(model: Any, precision: str, everything: bool = False) -> list[RoundedTensor]:
    """In the order of the model. With `everything`, for a device that fuses nothing and keeps nothing by itself."""
    return list(_Storage(model, precision, everything).tensors())


class _Storage:
    def __init__(self, model: Any, precision: str, everything: bool) -> None:
        self._nodes, self._is_fp16, self._fuses = model.get_ordered_ops(), precision == "FP16", not everything
        self._names = {node.get_name() for node in self._nodes}
        self._constant, self._of_sizes, self._appended = set[str](), set[str](), set[str]()
        for node in self._nodes:
            inputs = {each.get_node().get_name() for each in node.input_values()}
            if kind(node) not in (*SOURCES, "RandomUniform"):
                self._constant |= {node.get_name()} if inputs <= self._constant else set()
                self._of_sizes |= {node.get_name()} if inputs <= self._of_sizes or kind(node) == "ShapeOf" else set()
        marked = [node for node in self._nodes if is_marked(node) and (self._is_fp16 or self._keeps_mark(node))]
        self._kept = {*reached(marked, lambda node: ()), *self._on_the_way_to_integers()}
        if self._fuses:
            self._kept |= self._sensitive(marked) if self._is_fp16 else self._tail

    def tensors(self) -> Iterator[RoundedTensor]:
        in_eight_bits = {name for node in self._nodes for name in _of_quantised_recurrence(node)}
        for node in self._nodes:
            name, is_constant = node.get_name(), node.get_name() in self._constant
            computes = not (is_constant or name in self._kept or kind(node) in (*SOURCES, "Result"))
            if (
                computes
                and kind(node) in MOVING
                and {each.get_name() for each in makers(node)}.isdisjoint(self._constant)
            ):
                continue
            for output in () if name in in_eight_bits else filter(is_float, node.outputs()):
                ports = [port for port in output.get_target_inputs() if self._reads_values(port)]
                if computes and self._is_fused(node, ports):
                    continue
                readers = ports if computes else [port for port in ports if self._takes_rounded(port, node)]
                if readers:
                    yield RoundedTensor(output, tuple(readers), is_constant, computes)

    def _keeps_mark(self, node: Any) -> bool:
        """At BF16 a product loses it where the CPU takes it apart, or fuses it with a neighbour."""
        if kind(node) not in PRODUCTS:
            return True
        neighbours = (each for each in (*makers(node), *takers(node)) if each.get_name() not in self._constant)
        return kind(node) in PLAIN_PRODUCTS and not any(map(_can_be_fused, neighbours))

    def _reads_values(self, port: Any) -> bool:
        node = port.get_node()
        is_a_type = kind(node) == "ConvertLike" and port.get_index() == 1
        return node.get_name() in self._names and kind(node) != "ShapeOf" and not is_a_type

    def _takes_rounded(self, port: Any, source: Any) -> bool:
        """What is a constant, an input, or kept in FP32."""
        reader = port.get_node()
        if reader.get_name() in self._kept or reader.get_name() in self._constant or kind(reader) == "Result":
            return False
        if source.get_name() in self._constant:
            return kind(reader) in _TAKING_WEIGHTS or (
                kind(reader) in ELEMENTWISE if self._is_fp16 else self._adds_bias(reader)
            )
        return self._is_fp16 or kind(source) != "Parameter" or kind(reader) not in ELEMENTWISE

    def _adds_bias(self, node: Any) -> bool:
        """At BF16 the constants of elementwise operations stay in FP32, but those that join a layer's bias do not."""
        others = [each for each in makers(node) if each.get_name() not in self._constant]
        if kind(node) != "Add" or len(others) != 1 or len(list(takers(others[0]))) != 1:
            return False
        return kind(others[0]) == "MatMul" or self._adds_bias(others[0])

    def _is_fused(self, node: Any, ports: list[Any]) -> bool:
        """Whether its only reader is a part of the same kernel."""
        readers = {port.get_node().get_name(): port.get_node() for port in ports}
        if not self._fuses or len(readers) != 1:
            return False
        ((name, reader),) = readers.items()
        if name in self._kept or kind(reader) == "Result":
            # At BF16 the last kernel writes FP32 itself.
            return not self._is_fp16 and name in self._tail
        if kind(node).startswith("Reduce") and kind(reader) == "Log":
            return True
        if not (
            kind(node) in (*PRODUCTS, "MVN") or kind(node).startswith("Reduce") or node.get_name() in self._appended
        ):
            return kind(node) in ELEMENTWISE and kind(reader) in ELEMENTWISE
        others = {each.get_name() for each in makers(reader)} - {node.get_name()}
        self._appended |= {name} if kind(reader) in _APPENDED and others <= self._constant else set()
        return name in self._appended

    def _on_the_way_to_integers(self) -> set[str]:
        """Floats that are computed from sizes and become sizes or indices again."""
        ends = (node for node in self._nodes if kind(node) in ("Convert", "Range", "Interpolate"))
        ends = (node for node in ends if kind(node) != "Convert" or not is_float(node.output(0)))

        def before(node: Any) -> Iterator[Any]:
            return (each for each in makers(node) if each.get_name() in self._of_sizes)

        ends = (node for node in ends if any(before(node)))
        return {name for name, node in reached(ends, before).items() if kind(node) != "Interpolate"}

    @cached_property
    def _tail(self) -> set[str]:
        """At BF16, what follows the last products stays in FP32."""

        def before(node: Any) -> Iterator[Any]:
            nodes = (each.get_node() for each in node.input_values())
            return (each for each in nodes if kind(each) not in (*PRODUCTS, "Interpolate"))

        return {*reached((each for each in self._nodes if kind(each) == "Result"), before)}

    def _sensitive(self, marked: list[Any]) -> set[str]:
        """At FP16: a division by something plus epsilon, `exp` before a sum, marks, and the operations around them."""

        def spreading(onward: Any) -> Any:
            return lambda node: (each for each in onward(node) if kind(each) in _SPREADING and not is_cast(each))

        def is_cast(node: Any) -> bool:
            return kind(node) == "Convert" and node.get_name() not in self._constant

        sums = (node for node in self._nodes if kind(node) in ("ReduceSum", "ReduceMean"))
        seeds = [node for node in reached(sums, spreading(makers)).values() if kind(node) == "Exp"]
        seeds += filter(_divides_by_epsilon, self._nodes)
        return {*reached(reached([*seeds, *marked], spreading(takers)).values(), spreading(makers))}


def _of_quantised_recurrence(node: Any) -> set[str]:
    """What gives such a layer its input and its state. The CPU compiles it only if it reads those directly."""
    if not kind(node).startswith(("LSTM", "GRU", "RNN")):
        return set()
    sources = reached(makers(node), lambda each: makers(each) if kind(each) in MOVING else ())
    return {*sources} if any(kind(each) == "FakeQuantize" for each in sources.values()) else set()


def _can_be_fused(node: Any) -> bool:
    is_barrier = kind(node) == "Maximum" and node.input_value(0) == node.input_value(1)
    return kind(node) in ELEMENTWISE and not is_barrier


def _divides_by_epsilon(node: Any) -> bool:
    if kind(node) not in ("Divide", "Power"):
        return False
    first, second = (each.get_node() for each in node.input_values())
    if kind(node) == "Power" and not _largest(second) < 0:
        return False
    divisor = second if kind(node) == "Divide" else first
    divisor = divisor.input_value(0).get_node() if kind(divisor) in ("Sqrt", "Broadcast") else divisor
    return kind(divisor) in ("Add", "Maximum") and any(_largest(each) <= _SMALLEST_NORMAL for each in makers(divisor))


def _largest(node: Any) -> float:
    """Of a constant. NaN for anything else."""
    node = node.input_value(0).get_node() if kind(node) == "Convert" else node
    is_small = kind(node) == "Constant" and 0 < node.get_byte_size() <= 4096
    return float(node.get_data(dtype=float).max()) if is_small else float("nan")
