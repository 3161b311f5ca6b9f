import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

ops = torch.ops.jitquant
small = st.integers(1, 4)


def assert_same_view(actual, expected):
    assert torch.equal(actual, expected)
    assert all(
        a == b or size == 1
        for a, b, size in zip(actual.stride(), expected.stride(), actual.shape, strict=True)
    )


@given(small, small, small, small, st.permutations(range(3)), st.sampled_from([torch.float32, torch.float64]))
def test_split_heads_is_a_slice_a_reshape_and_a_transpose(batch, tokens, heads, width, order, dtype):
    part = heads * width
    sizes = (batch, tokens, 3 * part)
    x = torch.empty_permuted(sizes, order, dtype=dtype).normal_()
    for start, end in [(part, 2 * part), (2 * part, None), (-part, 1 << 62), (0, None)]:
        for shape in [(batch, tokens, -1, width), (1, -1, heads, width)]:
            expected = x[..., start:end].reshape(shape).transpose(1, 2)
            assert_same_view(ops.split_heads(x, shape, start, end), expected)


@given(small, small, small, small, st.permutations(range(4)))
def test_merge_heads_is_a_transpose_and_a_reshape(batch, tokens, heads, width, order):
    x = torch.empty_permuted((batch, heads, tokens, width), order).normal_()
    for shape in [(batch, tokens, -1), (-1, heads * width)]:
        assert_same_view(ops.merge_heads(x, shape), x.transpose(1, 2).reshape(shape))


def test_a_shape_that_does_not_fit_raises():
    with pytest.raises(RuntimeError, match="is invalid for input of size"):
        ops.split_heads(torch.ones(2, 3, 8), (2, 3, -1, 5))
