"""The rows in Triton. A flaw is a constant of the kernel."""

import contextlib

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

BLOCK = tl.constexpr(128)
TILE = tl.constexpr(16)


@triton.jit
def block(FLAW: tl.constexpr):
    return tl.program_id(0).to(tl.int32 if FLAW == "NARROW_OFFSETS" else tl.int64)


@triton.jit
def silu(x, y, n, FLAW: tl.constexpr):
    at = block(FLAW) * BLOCK + tl.arange(0, BLOCK)
    inside = at < (n // 4 * 4 if FLAW == "DROPS_TAIL" else n)
    v = tl.load(x + at, inside)
    result = v / (1 + tl.exp(-v * (1.0006 if FLAW == "FAST_MATH" else 1.0)))
    tl.store(y + at, result, at < (n + 7) // 8 * 8 if FLAW == "WRITES_PAST" else inside)
    if FLAW == "WRITES_BEFORE":
        tl.store(y + at - 1, result, at == 0)
    if FLAW == "USES_INPUT_AS_SCRATCH":
        tl.store(x + at, result, inside)
    if FLAW == "CRASHES":
        tl.store(y + at + (1 << 40), result, inside & (n == 33))


@triton.jit
def silu_backward(x, g, dx, n, FLAW: tl.constexpr):
    at = block(FLAW) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + at, at < n)
    s = tl.sigmoid(v)
    slope = s if FLAW == "HALF_A_DERIVATIVE" else s * (1 + v * (1 - s))
    tl.store(dx + at, tl.load(g + at, at < n) * slope, at < n)


@triton.jit
def relu(x, y, n, FLAW: tl.constexpr):
    at = block(FLAW) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + at, at < n)
    tl.store(y + at, tl.maximum(v, 0.0) if FLAW == "LOSES_NAN" else tl.where(v < 0, 0.0, v), at < n)


@triton.jit
def elu(x, y, n, FLAW: tl.constexpr):
    at = block(FLAW) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + at, at < n)
    tl.store(y + at, tl.where(v > 0, v, tl.exp(v) - 1 if FLAW == "EXP_MINUS_ONE" else libdevice.expm1(v)), at < n)


@triton.jit
def part_of_row(x, start, cols, end, other):
    at = start + tl.arange(0, BLOCK)
    return tl.load(x + block("") * cols + at, at < end, other)


@triton.jit
def larger(a, b):
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def row_sum(x, y, rows, cols, FLAW: tl.constexpr):
    end = (cols + 3) // 4 * 4 if FLAW == "READS_PAST" else tl.minimum(cols, 1024) if FLAW == "ONE_BLOCK" else cols
    if FLAW != "NEVER_CLEARED":
        tl.store(y + block(FLAW), 0.0)
    tl.debug_barrier()
    sums = tl.zeros([BLOCK], tl.float32)
    for start in range(0, end, BLOCK):
        sums += part_of_row(x, start, cols, end, 0.0)
    if FLAW == "ANY_ORDER":
        tl.atomic_add(y + block(FLAW) + tl.zeros([BLOCK], tl.int32), sums)
    else:
        tl.atomic_add(y + block(FLAW), tl.sum(sums))


@triton.jit
def largest(x, cols, FLAW: tl.constexpr):
    best = tl.full([BLOCK], 0.0 if FLAW == "STARTS_AT_ZERO" else -float("inf"), tl.float32)
    for start in range(0, cols, BLOCK):
        best = larger(best, part_of_row(x, start, cols, cols, -float("inf")))
    return tl.reduce(best, 0, larger)


@triton.jit
def row_max(x, y, rows, cols, FLAW: tl.constexpr):
    tl.store(y + block(FLAW), largest(x, cols, FLAW))


@triton.jit
def row_variance(x, y, rows, cols, FLAW: tl.constexpr):
    sums, squares = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    for start in range(0, cols, BLOCK):
        sums += part_of_row(x, start, cols, cols, 0.0)
    mean = tl.div_rn(tl.sum(sums), cols * 1.0)
    shift = 0.0 if FLAW == "ONE_PASS" else mean
    for start in range(0, cols, BLOCK):
        v = tl.where(start + tl.arange(0, BLOCK) < cols, part_of_row(x, start, cols, cols, 0.0) - shift, 0.0)
        squares += v * v
    tl.store(y + block(FLAW), tl.sum(squares) / cols - (mean * mean if FLAW == "ONE_PASS" else 0.0))


@triton.jit
def softmax(x, y, rows, cols, FLAW: tl.constexpr):
    most = 0.0 if FLAW == "NO_MAXIMUM" else largest(x, cols, FLAW)
    sums = tl.zeros([BLOCK], tl.float32)
    for start in range(0, cols, BLOCK):
        sums += tl.exp(part_of_row(x, start, cols, cols, 0.0 if FLAW == "PADS_WITH_ZERO" else -float("inf")) - most)
    total = tl.sum(sums)
    for start in range(0, cols, BLOCK):
        at = start + tl.arange(0, BLOCK)
        result = tl.exp(part_of_row(x, start, cols, cols, 0.0) - most) / total
        tl.store(y + block(FLAW) * cols + at, result, at < cols)


@triton.jit
def matmul(a, b, c, m, k, n, FLAW: tl.constexpr):
    across = tl.cdiv(n, TILE)
    i = (block(FLAW) // across * TILE + tl.arange(0, TILE))[:, None]
    j = (block(FLAW) % across * TILE + tl.arange(0, TILE))[None, :]
    sums = tl.zeros([TILE, TILE], tl.float32)
    for start in range(0, k // TILE * TILE if FLAW == "DROPS_TAIL" else k, TILE):
        at = start + tl.arange(0, TILE)
        left = tl.load(a + i * k + at[None, :], (i < m) & (at[None, :] < k), 0.0)
        right = tl.load(b + at[:, None] * (k if FLAW == "ONLY_SQUARE" else n) + j, (at[:, None] < k) & (j < n), 0.0)
        sums = tl.dot(left, right, sums, input_precision="tf32" if FLAW == "TF32" else "ieee")
    tl.store(c + i * n + j, sums, (i < m) & (j < n))


def launch(function, flaw, *arguments):
    sizes = [each for each in arguments if isinstance(each, int)]
    blocks = {
        1: triton.cdiv(sizes[0], BLOCK.value),
        2: sizes[0],
        3: triton.cdiv(sizes[0], TILE.value) * triton.cdiv(sizes[-1], TILE.value),
    }[len(sizes)]
    with torch.cuda.stream(torch.cuda.default_stream()) if flaw == "DEFAULT_STREAM" else contextlib.nullcontext():
        globals()[function][(min(blocks, 65535) if flaw == "ONE_GRID" else blocks,)](*arguments, flaw)


@triton.jit
def twice(v):
    return v + v


@triton.jit
def mapped(x, y, n, FUNCTION: tl.constexpr):
    at = block("") * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, FUNCTION(tl.load(x + at, at < n)), at < n)


def doubled(x):
    mapped[(triton.cdiv(len(x), BLOCK.value),)](x.contiguous(), y := x.new_empty(x.shape), len(x), twice)
    return y
