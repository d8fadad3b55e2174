"""Sound and spoiled kernels, and what must be said of each. Each language implements the same rows."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F

from layer_tests.check_kernel.report import Property

REFERENCES = {
    "silu": (F.silu, [(256,)]),
    "relu": (torch.relu, [(256,)]),
    "elu": (F.elu, [(256,)]),
    "row_sum": (lambda x: x.sum(1), [(16, 64)]),
    "row_max": (lambda x: x.amax(1), [(16, 64)]),
    "row_variance": (lambda x: x.var(1, correction=0), [(16, 64)]),
    "softmax": (lambda x: x.softmax(1), [(16, 64)]),
    "matmul": (torch.matmul, [(32, 32), (32, 32)]),
}


@dataclass(frozen=True)
class Row:
    operation: str
    flaw: str = ""
    broken: Property | None = None
    case: str = ""
    """A part of the smallest failing case."""
    gradient: bool = False
    languages: tuple[str, ...] = ("c", "cuda", "triton")

    def __str__(self):
        return "-".join(filter(None, [self.operation, self.flaw.lower(), "backward" * self.gradient]))

    def example(self, device):
        generator = torch.Generator().manual_seed(0)
        tensors = (torch.randn(shape, generator=generator) for shape in REFERENCES[self.operation][1])
        return tuple(tensor.to(device).requires_grad_(self.gradient) for tensor in tensors)


NATIVE, GPU = ("c", "cuda"), ("cuda", "triton")
ROWS = [
    *map(Row, REFERENCES),
    Row("silu", gradient=True),
    # Not the same bits in every run, but right in each.
    Row("row_sum", "ANY_ORDER"),
    Row("silu", "REFUSES_STRIDES"),
    Row("silu", "DROPS_TAIL", Property.UNWRITTEN, "(float32[1])"),
    Row("silu", "ONE_GRID", Property.UNWRITTEN),
    Row("silu", "FAST_MATH", Property.VALUES),
    Row("silu", "WRITES_PAST", Property.WRITE, "(float32[1])"),
    Row("silu", "WRITES_BEFORE", Property.WRITE, "(float32[1])"),
    Row("silu", "USES_INPUT_AS_SCRATCH", Property.INPUT, "(float32[1])"),
    # On a GPU, only compute-sanitizer sees this one.
    Row("silu", "READS_AND_DISCARDS", Property.READ, languages=("c",)),
    Row("silu", "CRASHES", Property.CRASH, "(float32[33])"),
    Row("silu", "HANGS", Property.HANG, "(float32[33])", languages=NATIVE),
    Row("silu", "IGNORES_STRIDES", Property.READ, "sliced"),
    Row("silu", "CACHED_BY_ADDRESS", Property.STALE),
    Row("silu", "ONE_OUTPUT_BUFFER", Property.STALE),
    Row("silu", "DEFAULT_STREAM", Property.STREAM, languages=GPU),
    Row("silu", "HALF_A_DERIVATIVE", Property.GRADIENT, gradient=True),
    Row("silu", "IGNORES_GRADIENT_STRIDES", Property.READ, "the output's gradient", gradient=True),
    Row("silu", "BACKWARD_ON_DEFAULT_STREAM", Property.STREAM, gradient=True, languages=("cuda",)),
    Row("relu", "LOSES_NAN", Property.VALUES, "(float32[1] with NaN)"),
    Row("relu", "ALIGNED_LOADS", Property.CRASH, "misaligned", languages=NATIVE),
    Row("elu", "EXP_MINUS_ONE", Property.VALUES, "tiny"),
    Row("row_sum", "READS_PAST", Property.READ, "(float32[1, 1])"),
    Row("row_sum", "ONE_BLOCK", Property.VALUES, "(float32[1, 1025])"),
    Row("row_sum", "NEVER_CLEARED", Property.UNWRITTEN),
    Row("row_sum", "RACE", Property.UNSTABLE, languages=("c",)),
    Row("row_max", "STARTS_AT_ZERO", Property.VALUES),
    Row("row_variance", "ONE_PASS", Property.VALUES, "far"),
    Row("softmax", "NO_MAXIMUM", Property.VALUES),
    Row("softmax", "STARTS_AT_ZERO", Property.VALUES),
    Row("softmax", "PADS_WITH_ZERO", Property.VALUES, "(float32[1, 1])"),
    Row("matmul", "DROPS_TAIL", Property.VALUES, "(float32[1, 1], float32[1, 1])"),
    Row("matmul", "ONLY_SQUARE", Property.READ),
]
FLAWS = {name: number for number, name in enumerate(dict.fromkeys(row.flaw for row in ROWS))}


def wrapped(row, launch):
    """The Python around `launch(function, flaw, *tensors, *sizes)`, which has flaws of its own."""
    flaw, kept = row.flaw, {}

    def forward(*inputs):
        if flaw == "REFUSES_STRIDES" and not inputs[0].is_contiguous():
            raise ValueError("x must be contiguous")
        if flaw != "IGNORES_STRIDES":
            inputs = [x.contiguous() for x in inputs]
        x, sizes = inputs[0], (*inputs[0].shape, *inputs[-1].shape[1:] * (len(inputs) - 1))
        shape = sizes[:1] if row.operation.startswith("row") else (sizes[0], sizes[-1])[: x.dim()]
        if flaw == "CACHED_BY_ADDRESS" and kept.get("input") is x:
            return kept["output"]
        out = kept.setdefault(shape, x.new_empty(shape)) if flaw == "ONE_OUTPUT_BUFFER" else x.new_empty(shape)
        launch(row.operation, flaw, *inputs, out, *sizes)
        kept.update(input=x, output=out)
        return out

    class WithBackward(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return forward(x)

        @staticmethod
        def backward(context, gradient):
            x = context.saved_tensors[0].contiguous()
            gradient = gradient if flaw == "IGNORES_GRADIENT_STRIDES" else gradient.contiguous()
            launch("silu_backward", flaw, x, gradient, result := torch.empty_like(x), len(x))
            return result

    return WithBackward.apply if row.gradient else forward
