import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from agreement import significant_strides
from ops.strategies import (
    activations,
    channel_counts,
    epilogues,
    ops,
    quantizations,
    random_bytes,
    symmetric_weight,
    tensors,
)

shapes = st.lists(st.sampled_from([1, 2, 3, 7, 17]), max_size=4)


@given(shapes, quantizations(), quantizations(), st.booleans(), st.data())
def test_add_broadcasts_and_matches_float64(shape, of_a, of_b, swap, data):
    smaller = [data.draw(st.sampled_from([size, size, 1])) for size in shape][data.draw(st.integers(0, 1)) :]
    a, b = (data.draw(tensors(s)) for s in ((smaller, shape) if swap else (shape, smaller)))
    exact = of_a.real(a) + of_b.real(b)
    epilogue = data.draw(epilogues(exact))
    actual = ops.add(a, *of_a, b, *of_b, *epilogue)
    epilogue.assert_gives(actual, exact, 255 * of_b.scale)
    assert actual.stride() == (a + b).stride()


@given(shapes, quantizations(), quantizations(), st.sampled_from([-2, 0, 0.5, 1]), st.booleans(), st.data())
def test_add_and_sub_take_an_alpha(shape, of_a, of_b, alpha, subtracts, data):
    a, b = data.draw(tensors(shape)), data.draw(tensors(shape))
    exact = (torch.sub if subtracts else torch.add)(of_a.real(a), of_b.real(b), alpha=alpha)
    epilogue = data.draw(epilogues(exact))
    actual = (ops.sub if subtracts else ops.add_scaled)(a, *of_a, b, *of_b, alpha, *epilogue)
    epilogue.assert_gives(actual, exact, 510 * of_b.scale)


@given(shapes | st.just([2, 33, 25, 25]), quantizations(), quantizations(), st.booleans(), st.data())
def test_mul_broadcasts_and_matches_float64(shape, of_a, of_b, swap, data):
    kept = data.draw(st.sampled_from([(0, 1, 2, 3), (0, 1), (1,), (0, 2, 3), ()]))
    smaller = [size if dim in kept else 1 for dim, size in enumerate(shape)][data.draw(st.integers(0, 1)) :]
    a, b = (data.draw(activations(s)) for s in ((smaller, shape) if swap else (shape, smaller)))
    first, second = (
        x.double() if x.is_floating_point() else own.real(x) for x, own in ((a, of_a), (b, of_b))
    )
    epilogue = data.draw(epilogues(first * second))
    actual = ops.mul(a, *of_a, b, *of_b, *epilogue)
    epilogue.assert_gives(actual, first * second)
    assert significant_strides(actual) == significant_strides(a * b)


def test_mul_does_not_quantize_a_nan():
    with pytest.raises(ValueError, match="NaN or inf"):
        ops.mul(torch.ones(3).byte(), 1.0, 0, torch.tensor([1, 1, torch.nan]), 1.0, 0, scale=1.0)


@given(shapes.flatmap(tensors))
def test_apply_table_looks_up_each_byte(q):
    table = random_bytes([256], None)
    actual = ops.apply_table(q, table)
    assert torch.equal(actual, table[q.long()])
    assert actual.stride() == torch.empty_like(q).stride()


def test_apply_table_needs_a_whole_table():
    with pytest.raises(ValueError, match="must have 256 elements"):
        ops.apply_table(torch.zeros(3).byte(), torch.zeros(255).byte())


@given(st.integers(0, 3), channel_counts, st.sampled_from([1, 11]), st.booleans(), st.data())
def test_linear_gated_is_a_dynamic_layer_on_the_product(batch, channels, size, rotate, data):
    x = data.draw(tensors((batch, channels, size, 11), torch.float32))
    gate = torch.rand(data.draw(st.sampled_from([(batch, channels, 1, 1), (channels, 1, 1), x.shape])))
    layer = (
        ops.linear_prepack(*symmetric_weight(5, channels)),
        rotate,
        torch.randn(channels),
        torch.rand(channels),
        "silu",
    )
    want = ops.linear_dynamic((x * gate).movedim(-3, -1), *layer)
    assert torch.equal(ops.linear_gated(x, gate, -3, *layer), want)
    assert torch.equal(ops.linear_gated(gate, x, -3, *layer), want)


def test_add_refuses_shapes_that_do_not_broadcast():
    with pytest.raises(RuntimeError, match="must match the size"):
        ops.add(torch.zeros(3).byte(), 1.0, 0, torch.zeros(4).byte(), 1.0, 0)


@given(shapes.flatmap(tensors), st.integers(0, 255))
def test_relu_clamps_at_the_zero_point(q, zero_point):
    actual = ops.relu(q, zero_point)
    assert torch.equal(actual, q.clamp(min=zero_point))
    assert actual.stride() == torch.empty_like(q).stride()


@given(
    st.lists(st.sampled_from([1, 2, 5, 16, 19]), max_size=4),
    st.sampled_from([torch.uint8, torch.float32, torch.float64]),
    st.data(),
)
def test_restore_layout_gives_the_strides_of_a_fresh_tensor(shape, dtype, data):
    x, order = data.draw(tensors(shape, dtype)), data.draw(st.permutations(range(len(shape))))
    actual = ops.restore_layout(x, [dim - x.dim() for dim in order])
    assert torch.equal(actual, x)
    assert actual.stride() == torch.empty_permuted(shape, order).stride()
    assert (actual.data_ptr() == x.data_ptr()) == x.permute(order).is_contiguous()


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
@pytest.mark.parametrize("shape", [(2, 70, 41, 43), (3, 1000, 7, 7), (2, 3, 200, 201)])
def test_restore_layout_transposes_large_tensors(shape, dtype):
    x = torch.randint(0, 256, shape).to(dtype)
    channels_last = ops.restore_layout(x, [-4, -2, -1, -3])
    assert torch.equal(channels_last, x)
    assert torch.equal(ops.restore_layout(channels_last, []), x)


def test_restore_layout_needs_distinct_dimensions():
    with pytest.raises(ValueError, match="distinct negative dimensions of a tensor of rank 2"):
        ops.restore_layout(torch.zeros(2, 3), [-1, -1])
