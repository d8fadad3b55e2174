"""The choice of kernel, and its index arithmetic, on any strides."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import custom_ops
from custom_ops._table import ACTIVATIONS

seeded = settings(
    max_examples=300, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
floats = st.sampled_from([torch.float16, torch.bfloat16, torch.float32])
tidy = st.shared(st.booleans(), key="tidy")  # all the tensors of an example hold whole, aligned vectors, or need not


@st.composite
def any_shape(draw):
    if draw(st.integers(0, 4)) == 4:
        return draw(st.lists(st.integers(1, 9), max_size=5))
    first = draw(st.sampled_from([64, 8, 72, 264, 2056] if draw(tidy) else [130, 3, 33, 128, 1031]))
    second = draw(st.sampled_from([72, 8, 16, 24, 32, 136] if draw(tidy) else [17, 2, 40, 97, 131]))
    return draw(st.permutations([first, second, *draw(st.lists(st.integers(1, 2), max_size=2))]))


shapes = any_shape()


@st.composite
def views(draw, shape, dtype, device, broadcast=False):
    """A tensor of this shape that is permuted, sliced, stepped and offset, and the buffer that it lies in."""
    order = sorted(draw(st.permutations(range(len(shape)))), key=lambda dim: draw(tidy) and shape[dim] < 8)
    strides, extent = [0] * len(shape), 1 if draw(tidy) else draw(st.sampled_from([1, 1, 1, 1, 2, 3]))
    for dim in order:
        if not (broadcast and draw(st.integers(0, 7)) == 7):
            strides[dim] = extent
            extent = extent * shape[dim] + draw(st.sampled_from([0, 8] if draw(tidy) else [0, 1, 3]))
    offset = draw(st.sampled_from([0, 8]) if draw(tidy) else st.integers(0, 17))
    buffer = (torch.randn(offset + extent + 32, device=device) * 9).to(dtype)
    return buffer.as_strided(shape, strides, offset), buffer


def with_written(buffer, view, values):
    """A copy of the buffer in which just the view has changed."""
    expected = buffer.clone()
    expected.as_strided(view.shape, view.stride(), view.storage_offset()).copy_(values)
    return expected


@seeded
@given(shape=shapes, dtype=floats, data=st.data())
def test_an_activation_writes_its_output_and_nothing_else(device, shape, dtype, data):
    out, buffer = data.draw(views(shape, dtype, device))
    src = out if data.draw(st.integers(0, 7)) == 7 else data.draw(views(shape, dtype, device, broadcast=True))[0]
    expected = with_written(buffer, out, F.leaky_relu(src, 0.5))
    custom_ops.leaky_relu_(out, src, 0.5)
    assert torch.equal(buffer, expected)


@seeded
@given(shape=shapes, dtype=floats, data=st.data())
def test_add_takes_any_three_layouts(device, shape, dtype, data):
    out, buffer = data.draw(views(shape, dtype, device))
    a, b = (data.draw(views(shape, dtype, device, broadcast=True))[0] for _ in range(2))
    expected = with_written(buffer, out, a + b)
    with custom_ops.use_custom_ops() as used:
        torch.add(a, b, out=out)
    assert used.launches == {"add": 1}
    assert torch.equal(buffer, expected)


@seeded
@given(shape=shapes, dtype=floats, data=st.data())
def test_a_fused_pass_takes_any_layouts(device, shape, dtype, data):
    out, buffer = data.draw(views(shape, dtype, device))
    src, add, grad = (data.draw(views(shape, dtype, device, broadcast=True))[0] for _ in range(3))
    total = (src + add).contiguous()
    expected = with_written(buffer, out, custom_ops.silu(total))
    custom_ops.silu_(out, src, add=add)
    assert torch.equal(buffer, expected)
    backward = torch.ops.custom_ops.silu_backward
    assert torch.equal(backward(grad, src, add), backward(grad.contiguous(), total))


@seeded
@given(shape=shapes, dtype=st.sampled_from([torch.int8, torch.int16, torch.float32, torch.int64]), data=st.data())
def test_fill_and_arange_write_their_output_and_nothing_else(device, shape, dtype, data):
    out, buffer = data.draw(views(shape, dtype, device))
    expected = with_written(buffer, out, torch.tensor(99))
    custom_ops.fill_(out, 99)
    assert torch.equal(buffer, expected)
    expected = with_written(buffer, out, torch.arange(out.numel()).view(shape))
    custom_ops.arange_(out, 0, out.numel(), 1)
    assert torch.equal(buffer, expected)


@seeded
@given(shape=shapes, dtype=floats, data=st.data())
def test_nothing_is_read_past_the_source_or_written_twice(emulated, shape, dtype, data):
    out, _ = data.draw(views(shape, dtype, "cpu"))
    src, _ = data.draw(views(shape, dtype, "cpu", broadcast=True))
    emulated.reset()
    custom_ops.relu_(out, src)
    last = src[(-1,) * src.dim()]
    assert (emulated.lowest_load, emulated.end_of_loads) == (src.data_ptr(), last.data_ptr() + dtype.itemsize)
    assert emulated.bytes_stored == out.nbytes
    assert emulated.misaligned == 0


LAYOUTS = {
    "contiguous": (lambda new: new(3, 5, 1001), "Flat"),
    "sliced rows": (lambda new: new(64, 320)[:, 64:], "WholeRows"),
    "every second row": (lambda new: new(64, 256)[::2], "WholeRows"),
    "broadcast row": (lambda new: new(256).expand(64, 256), "WholeRows"),
    "broadcast column": (lambda new: new(64, 1).expand(64, 256), "WholeRows"),
    "offset": (lambda new: new(10_001)[1:], "RaggedRows"),
    "misaligned rows": (lambda new: new(16, 2003)[:, 2:], "RaggedRows"),
    "every second column": (lambda new: new(64, 256)[:, ::2], "RaggedRows"),
    "every second column, from the second": (lambda new: new(64, 256)[:, 1::2], "RaggedRows"),
    "transposed": (lambda new: new(200, 136).t(), "VectorTiles"),
    "permuted": (lambda new: new(3, 72, 5, 80).permute(2, 3, 0, 1), "VectorTiles"),
    "from channels-last": (lambda new: new(2, 20, 20, 40).permute(0, 3, 1, 2), "VectorTiles"),
    "from channels-last, 8 channels": (lambda new: new(2, 40, 40, 8).permute(0, 3, 1, 2), "NarrowTiles"),
    "from channels-last, 16 channels": (lambda new: new(2, 9, 24, 16).permute(0, 3, 1, 2), "NarrowTiles"),
    "to channels-last": (lambda new: new(2, 8, 40, 40).permute(0, 2, 3, 1), "VectorTiles"),
    "transposed, odd sides": (lambda new: new(3, 301, 251).mT, "RaggedTiles"),
    "transposed, sliced": (lambda new: new(2, 264, 264)[:, 8:, 3:].mT, "RaggedTiles"),
    "transposed, odd and narrow": (lambda new: new(3, 131, 19).mT, "ElementTiles"),
    "three channels": (lambda new: new(2, 40, 40, 3).permute(0, 3, 1, 2), "Elements"),
    "three channels of 256 pixels": (lambda new: new(2, 16, 48, 3).permute(0, 3, 1, 2), "Elements"),
    "every third column of many": (lambda new: new(5, 1537)[:, 1::3], "Elements"),
    "every third column": (lambda new: new(64, 300)[:, ::3], "Elements"),
    "sixteen dimensions": (lambda new: new([2] * 16).permute(*range(15, -1, -1)), "Elements"),
}


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_takes_its_own_kernel(emulated, layout, dtype):
    make, path = LAYOUTS[layout]
    src = make(lambda *shape: torch.randn(*shape, dtype=dtype))
    custom_ops.relu_(torch.empty(src.shape, dtype=dtype), src)
    assert (emulated.path, emulated.launches) == (path, 1)
    if not path.startswith("Element") and src.stride(-1) != 0:
        assert emulated.element_loads < src.numel() / 20


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_what_a_contiguous_copy_does(device, layout, dtype):
    src = LAYOUTS[layout][0](lambda *shape: torch.randn(*shape, dtype=dtype, device=device))
    dense = src.contiguous()
    for name, parameters in [*[(each.name, ()) for each in ACTIVATIONS], ("gelu", ("tanh",)), ("celu", (-1.0,))]:
        write, backward = getattr(custom_ops, f"{name}_"), getattr(torch.ops.custom_ops, f"{name}_backward")

        def results(x, write=write, backward=backward, parameters=parameters):
            return [
                write(torch.empty_like(dense), x, *parameters),
                write(torch.empty_like(dense), dense, *parameters, add=x),
                backward(x, dense, *parameters),
                backward(x, dense, *parameters, add=x),
            ]

        assert all(map(torch.equal, results(src), results(dense))), name
    with custom_ops.use_custom_ops():
        sums = [dense + src, torch.add(src, src, out=torch.empty_like(dense)), dense[..., :1] + src]
    for got, expected in zip(sums, [dense * 2, dense * 2, dense[..., :1] + dense], strict=True):
        assert torch.equal(got, expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize(("rows", "columns"), [(33, 65), (128, 64), (249, 113), (257, 191), (375, 128)])
def test_a_transpose_from_and_to_every_alignment(device, rows, columns, dtype):
    count = 2 * rows * columns
    source, buffer = (torch.randn(count + 32, dtype=dtype, device=device) for _ in range(2))
    for skew in range(17):
        src = source[skew * 3 % 8 :][:count].view(2, columns, rows).mT
        out = buffer[skew:][:count].view(2, rows, columns)
        expected = with_written(buffer, out, F.leaky_relu(src, 0.5))
        custom_ops.leaky_relu_(out, src, 0.5)
        assert torch.equal(buffer, expected)


def test_dimensions_are_collapsed_first(emulated):
    x = torch.randn(4, 5, 6, 7, 1)
    for view in (x.permute(2, 4, 0, 3, 1), x[1:3], x.flatten()[3:]):
        custom_ops.relu_(view, view)
        assert emulated.path == "Flat"


def test_what_does_not_fit_one_launch_is_split(emulated):
    wide = torch.randn(600, 4000)
    for src in (wide, wide.t(), wide[:, :16], wide[:, :16].t(), wide[::599, ::3999]):
        emulated.reset()
        assert torch.equal(custom_ops.relu_(torch.empty(src.shape), src), src.relu())
        assert 1 < emulated.launches <= 16
    for out in (wide, wide[:, :16], wide[:, :3].t()):
        assert torch.equal(custom_ops.arange_(out, 0, out.numel(), 1).flatten(), torch.arange(out.numel()).float())


@settings(seeded, max_examples=600)
@given(shape=st.lists(st.integers(1, 4), min_size=1, max_size=3), data=st.data())
def test_overlap_is_refused_exactly_where_there_is_some(emulated, shape, data):
    layouts = st.tuples(st.tuples(*[st.integers(0, 12)] * len(shape)), st.integers(0, 12))
    places, buffer = torch.arange(128), torch.randn(128)
    out, src = data.draw(layouts), data.draw(layouts)
    written, read = (places.as_strided(shape, *layout).flatten().tolist() for layout in (out, src))
    out, src = buffer.as_strided(shape, *out), buffer.as_strided(shape, *src)
    if len(set(written)) < len(written):
        with pytest.raises(ValueError, match="writable output"):
            custom_ops.relu_(out, src)
    elif written != read and set(written) & set(read):
        with pytest.raises(ValueError, match="partly overlaps"):
            custom_ops.relu_(out, src)
    else:
        expected = src.relu()
        assert torch.equal(custom_ops.relu_(out, src), expected)
