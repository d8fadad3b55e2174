"""The operators, one a line. Each line is Python, and the outermost operation in it is the one that it adds.

X is the tensor that it is applied to, and X4 is the same where it must have four dimensions. Other names in capitals
are drawn by `arguments.Arguments`: anew each time, or once for the line if they end in a digit. And:

    pick(a, b)      one of these                 weight(2, 3)    a new constant of this shape
    fixed(e)        the number that e is now     tensor(2, 3)    an earlier value, a new input or a new constant
    reduce(e)       any line of that family, applied to e

A line need not suit every tensor: where PyTorch refuses it, something else is drawn.
"""

import ast
import functools
from dataclasses import dataclass

from layer_tests.graph.from_source import SYMBOLS


@dataclass(frozen=True)
class Family:
    group: str
    """Findings are of one kind if their operators are of the same groups."""
    weight: float
    """How often it is drawn."""
    takes: str
    """Of f for floating-point numbers, i for integers and b for truth values."""
    text: str
    exact: bool = False
    """It rounds nothing, and leaves no choice."""

    @functools.cached_property
    def lines(self) -> list[str]:
        return [line.strip() for line in self.text.strip().splitlines()]


FAMILIES = {
    "scale": Family("arithmetic", 12, "fi", """
        X + Y
        X - Y
        X * Y
        X / DIVISOR
        C + X
        C - X
        C * X
        -X
    """),
    "arithmetic": Family("arithmetic", 2.5, "f", """
        X / positive(T)
        C / positive(X)
        torch.add(X, T, alpha=S)
        torch.sub(X, T, alpha=S)
        torch.rsub(X, Y)
        torch.addcmul(X, T, T, value=S)
        torch.lerp(X, T, 0.25)
        X % pick(2, 0.7, -3)
        X.fmod(pick(2, 0.7))
        X // pick(2, 0.7, -3)
    """),
    "power": Family("power", 2, "f", """
        X ** pick(2, 2, 3, 1, 0, 2.0)
        positive(X) ** pick(0.5, -0.5, -1, -2, 1.5, W)
        X.square()
        positive(X).reciprocal()
        positive(X).sqrt()
        positive(X).rsqrt()
    """),
    "activation": Family("activation", 4, "f", """
        X.sigmoid()
        X.tanh()
        F.gelu(X, approximate=pick("none", "tanh"))
        F.silu(X)
        F.mish(X)
        F.elu(X, pick(1.0, 0.5))
        F.celu(X, pick(1.0, 2.0))
        F.selu(X)
        F.softplus(X)
        F.logsigmoid(X)
        F.hardswish(X)
        F.hardsigmoid(X)
        F.leaky_relu(X, pick(0.1, 2.0, -0.5, 0.0))
        F.prelu(X, weight(pick(1, X.size(1))))
    """),
    "function": Family("function", 2.5, "f", """
        X.exp()
        X.expm1()
        X.erf()
        X.erfc()
        X.sin()
        X.cos()
        X.atan()
        X.sinh()
        X.cosh()
        X.asinh()
        positive(X).log()
        positive(X).log2()
        positive(X).log10()
        positive(X).log1p()
    """),
    "clamp": Family("clamp", 5, "fi", exact=True, text="""
        X.relu()
        X.abs()
        X.clamp(pick(-1, 0, 1), pick(1, 2, 6))
        X.clamp_min(S)
        X.clamp_max(S)
        F.relu6(X)
        F.hardtanh(X)
        torch.maximum(X, T)
        torch.minimum(X, T)
    """),
    "rounding": Family("rounding", 0.7, "f", exact=True, text="""
        X.floor()
        X.ceil()
        X.round()
        X.trunc()
        X.sign()
    """),
    "compare": Family("logic", 1.2, "fi", exact=True, text="""
        X > Y
        X >= Y
        X < Y
        X <= Y
        X == Y
        X != Y
    """),
    "logic": Family("logic", 1, "b", exact=True, text="""
        ~X
        X & MASK
        X | MASK
        X ^ MASK
        X.logical_not()
        X.logical_and(MASK)
        X.logical_or(MASK)
    """),
    "vote": Family("reduce", 0.4, "b", exact=True, text="""
        X.any(DIM, keepdim=EITHER)
        X.all(DIM, keepdim=EITHER)
    """),
    "choose": Family("where", 2, "fi", exact=True, text="""
        torch.where(pick(MASK, compare(X)), X, Y)
        torch.where(pick(MASK, compare(X)), Y, X)
        X.masked_fill(pick(MASK, compare(X)), S)
        X.tril(pick(0, 1, -1))
        X.triu(pick(0, 1, -1))
    """),
    "cast": Family("cast", 2, "fib", exact=True, text="""
        X.float()
        X.double()
        X.int()
        X.long()
        X.bool()
        X.type_as(T)
    """),
    "narrow": Family("cast", 0.3, "fib", """
        X.half()
        X.to(torch.bfloat16)
    """),
    "reduce": Family("reduce", 7, "fi", """
        X.sum(DIMS, keepdim=EITHER)
        X.sum(DIM)
        X.mean(DIMS, keepdim=EITHER)
        X.mean(DIM)
        X.amax(DIMS, keepdim=EITHER)
        X.amin(DIMS, keepdim=EITHER)
        X.prod(DIM, keepdim=EITHER)
    """),
    "statistic": Family("reduce", 1.8, "f", """
        X.max(DIM, keepdim=EITHER)[pick(0, 0, 1)]
        X.min(DIM, keepdim=EITHER)[pick(0, 0, 1)]
        X.argmax(DIM, keepdim=EITHER)
        X.argmin(DIM, keepdim=EITHER)
        X.var(DIMS, unbiased=False, keepdim=EITHER)
        X.std(DIMS, unbiased=False, keepdim=EITHER)
        X.logsumexp(DIM)
        torch.linalg.vector_norm(X, pick(1, 2), DIMS, keepdim=EITHER)
    """),
    "scan": Family("scan", 1, "f", """
        X.cumsum(DIM)
        X.sort(DIM, descending=EITHER)[0]
        X.argsort(DIM)
        X.topk(pick(1, 2), DIM)[pick(0, 0, 1)]
    """),
    "softmax": Family("softmax", 1.5, "f", """
        X.softmax(DIM)
        X.log_softmax(DIM)
    """),
    "normalise": Family("norm", 2, "f", """
        F.layer_norm(X, [fixed(X.size(-1))], pick(None, weight(X.size(-1))), pick(None, weight(X.size(-1))))
        F.rms_norm(X, [fixed(X.size(-1))], pick(None, weight(X.size(-1))), 1e-05)
        F.group_norm(pick(X3, X4), GROUPS, weight(X.size(1)), weight(X.size(1)))
        F.batch_norm(X, weight(X.size(1)), VARIANCE, weight(X.size(1)), weight(X.size(1)))
        F.instance_norm(X4)
        F.normalize(X, dim=DIM)
    """),
    "reshape": Family("reshape", 9, "fib", exact=True, text="""
        X.reshape(SHAPE)
        X.contiguous().view(SHAPE)
        X.reshape(X.size(DIM), -1)
        X.unsqueeze(NEW_DIM)
        X.unsqueeze(NEW_DIM)
        X.squeeze(UNIT_DIM)
        X.flatten(DIM, pick(-1, DIM))
        X.unflatten(DIM, pick([2, -1], [-1, 2], [1, -1]))
    """),
    "transpose": Family("transpose", 7, "fib", exact=True, text="""
        X.permute(ORDER)
        X.transpose(DIM, DIM)
        X.transpose(-1, -2)
        X.movedim(DIM, DIM)
    """),
    "copy": Family("copy", 0.6, "fib", exact=True, text="""
        X.clone()
        X.contiguous()
        X.detach()
    """),
    "repeat": Family("repeat", 2, "fib", exact=True, text="""
        X.expand(LARGER)
        X.expand_as(tensor(*LARGER))
        X.repeat(REPEATS)
        X.tile(REPEATS)
        X.repeat_interleave(2, POSITIVE_DIM)
    """),
    "cut": Family("slice", 5, "fib", exact=True, text="""
        X[SLICES]
        X[SLICES]
        X.select(DIM, pick(0, -1, 1))
        X.narrow(DIM, pick(0, 1), pick(1, 2))
        X.chunk(pick(2, 3), DIM)[pick(0, 1, -1)]
        X.split(pick(1, 2, 3), DIM)[pick(0, 1, -1)]
        X.unbind(DIM)[pick(0, -1)]
    """),
    "gather": Family("gather", 2.5, "fib", exact=True, text="""
        X.index_select(DIM1, INDICES)
        X.gather(DIM1, POSITIONS)
        X.flip([DIM])
        X.roll(pick(1, -1, 2), DIM)
        F.pixel_shuffle(X4, 2)
        F.pixel_unshuffle(X4, 2)
        F.channel_shuffle(X4, GROUPS)
    """),
    "join": Family("cat", 3.5, "fib", exact=True, text="""
        torch.cat([X, BESIDE], DIM1)
        torch.cat([BESIDE, X, pick(X, BESIDE)], DIM1)
        torch.cat([X, pick(X, scale(X), clamp(X))], DIM)
        torch.stack([X, tensor(*X.shape)], NEW_DIM)
    """),
    "pad": Family("pad", 2, "f", exact=True, text="""
        F.pad(X, PADS)
        F.pad(X, PADS, value=pick(0.0, 1.0, -2.5))
        F.pad(X, MARGINS, mode=pick("reflect", "replicate"))
    """),
    "matmul": Family("matmul", 5, "f", """
        X @ tensor(*BATCH, X.size(-1), N)
        X @ weight(X.size(-1), N)
        tensor(*BATCH, N, X.size(-2)) @ X
        X @ tensor(X.size(-1))
        X @ tensor(*BATCH, N, X.size(-1)).transpose(-1, -2)
        F.linear(X, weight(N1, X.size(-1)), pick(None, weight(N1)))
        torch.bmm(X3, tensor(X.size(0), X.size(2), N))
        torch.addmm(weight(N1), X2, tensor(X.size(1), N1), beta=pick(1, 0.5), alpha=pick(1, -2))
        torch.einsum("...ij,...kj->...ik", X, tensor(*X.shape[:-2], N, X.size(-1)))
    """),
    "attention": Family("attention", 0.5, "f", """
        F.scaled_dot_product_attention(X4, tensor(*X.shape), tensor(*X.shape), is_causal=EITHER)
        F.scaled_dot_product_attention(X4, tensor(*X.shape), tensor(*X.shape), tensor(X.size(2), X.size(2)))
    """),
    "convolve": Family("conv", 3, "f", """
        F.conv1d(X3, FILTERS, BIAS, stride=STRIDE, padding=PADDING, dilation=STRIDE, groups=GROUPS1)
        F.conv2d(X4, FILTERS, BIAS, stride=STRIDE, padding=PADDING, dilation=STRIDE, groups=GROUPS1)
        F.conv3d(X5, FILTERS, BIAS, padding=PADDING, groups=GROUPS1)
    """),
    "deconvolve": Family("deconv", 1, "f", """
        F.conv_transpose1d(X3, TRANSPOSED_FILTERS, BIAS, stride=STRIDE, padding=PADDING, groups=GROUPS1)
        F.conv_transpose2d(X4, TRANSPOSED_FILTERS, BIAS, stride=STRIDE, padding=PADDING, groups=GROUPS1)
    """),
    "pool": Family("pool", 2, "f", """
        F.max_pool1d(X3, pick(1, 2, 3), stride=STRIDE, padding=PADDING)
        F.max_pool2d(X4, pick(1, 2, 3), stride=STRIDE, padding=PADDING, ceil_mode=EITHER)
        F.avg_pool1d(X3, pick(1, 2, 3), stride=STRIDE, padding=PADDING, count_include_pad=EITHER)
        F.avg_pool2d(X4, pick(1, 2, 3), stride=STRIDE, padding=PADDING, count_include_pad=EITHER)
        F.adaptive_avg_pool2d(X4, pick(1, 2))
        F.adaptive_max_pool2d(X4, pick(1, 2))
    """),
    "resize": Family("resize", 0.8, "f", """
        F.interpolate(X, scale_factor=pick(2.0, 1.0, 0.5), mode="nearest")
        F.interpolate(X4, size=[N, N], mode="bilinear", align_corners=EITHER)
    """),
    "create": Family("create", 0.8, "fi", exact=True, text="""
        torch.zeros_like(X)
        torch.ones_like(X)
        torch.full_like(X, S)
        torch.arange(X.size(-1))
    """),
    "write": Family("write", 4, "f", """
        part(X).add_(Y)
        part(X).sub_(Y)
        part(X).mul_(Y)
        part(X).div_(DIVISOR)
        part(X).relu_()
        part(X).sigmoid_()
        part(X).clamp_(-1, 1)
        part(X).zero_()
        part(X).fill_(S)
        part(X).copy_(T)
        part(X).masked_fill_(MASK, S)
    """),
}  # fmt: skip

PARTS = {
    "positive": ["X.abs() + 0.5", "X.sigmoid()", "X * X + 0.25", "X.clamp_min(0.5)"],
    "part": ["X", "X", "X[SLICES]", "cut(X)", "pick(transpose(X), reshape(X))"],
}
"""These are used as families are, but only within other lines. `positive` keeps NaN out by construction."""

_OF_SYMBOLS = {"truediv": "div", "mod": "remainder", "floordiv": "floor_divide", "invert": "bitwise_not"}
_OF_SYMBOLS |= {"and_": "bitwise_and", "or_": "bitwise_or", "xor": "bitwise_xor"}


@functools.cache
def parsed(line: str) -> list[ast.stmt]:
    return ast.parse(line).body


def operator_named(op: str) -> str:
    """The name that a node's `op` has here, which is torch's."""
    name = op.rpartition(".")[2]
    return _OF_SYMBOLS.get(name, name)


def _operator_of(node: ast.AST) -> str:
    """The name of an expression's outermost operation, or nothing."""
    match node:
        case ast.BinOp(op=symbol) | ast.UnaryOp(op=symbol) | ast.Compare(ops=[symbol]):
            return operator_named(SYMBOLS[type(symbol)])
        case ast.Call(func=ast.Attribute(attr=name)):
            return name
        case ast.Subscript(value=ast.Call() as inner) | ast.Expr(value=inner):
            return _operator_of(inner)
        case ast.Subscript():
            return "getitem"
    return ""


OPERATORS = {_operator_of(parsed(line)[0]): family for family in FAMILIES.values() for line in family.lines}
