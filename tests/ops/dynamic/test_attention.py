import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention as reference

from ops.float_reference import assert_near, assert_same_for_any_thread_count, laid_out, layouts, ops


def assert_like_aten(query, key, value, mask=None, causal=False, scale=None):
    actual = ops.attention(query, key, value, mask, causal, scale)
    expected = reference(query, key, value, mask, is_causal=causal, scale=scale)
    torch.testing.assert_close(actual, expected, atol=2e-5, rtol=2e-5)
    assert all(
        a == b
        for a, b, size in zip(actual.stride(), expected.stride(), actual.shape, strict=True)
        if size > 1
    )


@given(st.data(), st.integers(1, 70), st.integers(1, 150), st.sampled_from([1, 7, 32, 64, 80]), layouts)
def test_matches_aten(data, queries, keys, features, layout):
    query = laid_out(torch.randn(2, queries, 3, features), layout).transpose(1, 2)
    key, value = torch.randn(2, keys, 2, 3, features).permute(2, 0, 3, 1, 4)
    shape = [data.draw(st.sampled_from([1, size])) for size in (2, 3, queries, keys)][
        data.draw(st.integers(0, 2)) :
    ]
    mask = data.draw(st.sampled_from([None, torch.randn(shape), torch.rand(shape) < 0.6]))
    causal = mask is None and data.draw(st.booleans())
    assert_like_aten(query, key, value, mask, causal, data.draw(st.sampled_from([None, 0.2])))


@pytest.mark.parametrize("hidden", [-torch.inf, torch.finfo(torch.float32).min])
def test_fully_masked_rows_match_aten(hidden):
    mask = torch.zeros(20, 20)
    mask[3], mask[:, 15:] = hidden, hidden
    assert_like_aten(*torch.randn(3, 2, 2, 20, 8), mask)


@pytest.mark.parametrize(
    "shapes",
    [
        [(5, 8), (6, 8), (6, 8)],
        [(2, 5, 8), (2, 6, 8), (2, 6, 8)],
        [(2, 3, 5, 8), (2, 3, 6, 8), (2, 3, 6, 70)],
        [(2, 3, 5, 8), (1, 1, 6, 8), (1, 1, 6, 8)],
        [(2, 2, 3, 5, 8)] * 3,
        [(0, 3, 5, 8)] * 3,
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_other_shapes_and_dtypes_match_aten(shapes, dtype):
    assert_like_aten(*(torch.randn(shape, dtype=dtype) for shape in shapes))


@pytest.mark.parametrize("operand", range(3))
@pytest.mark.parametrize("int8", [False, True])
def test_nan_shows(operand, int8):
    inputs = torch.randn(3, 1, 1, 70, 8)
    inputs[operand, 0, 0, 5, 2] = torch.nan
    assert ops.attention(*inputs, allow_int8=int8)[0, 0, 5, 2].isnan()


def test_long_causal_sequences_do_not_depend_on_threads():
    inputs = torch.randn(3, 1, 1, 500, 32)
    assert_near(ops.attention(*inputs, None, True), reference(*inputs.double(), is_causal=True))
    assert_same_for_any_thread_count(lambda: ops.attention(*inputs, None, True))
    assert_same_for_any_thread_count(lambda: ops.attention(*inputs, None, True, allow_int8=True))


@given(st.integers(100, 150), st.integers(100, 150), st.sampled_from([7, 32, 64, 80]), st.booleans())
def test_int8_is_close_and_ignores_hidden_keys(queries, keys, features, causal):
    query, (key, value) = torch.randn(2, 2, queries, features), torch.randn(2, 2, 2, keys, features)
    mask = (torch.rand(keys) < 0.7).expand(queries, keys)
    expected = ops.attention(query, key, value, mask, causal)
    actual = ops.attention(query, key, value, mask, causal, allow_int8=True)
    assert 0 < (actual - expected).norm() < 0.02 * expected.norm()
    key[..., ~mask[0], :], value[..., ~mask[0], :] = 1e6, -1e6
    assert torch.equal(ops.attention(query, key, value, mask, causal, allow_int8=True), actual)


def test_int8_gives_way_to_float_where_scores_are_too_large():
    query, key, value = torch.randn(3, 1, 2, 400, 64)
    key *= 30
    assert_near(ops.attention(query, key, value, allow_int8=True), ops.attention(query, key, value))


def test_only_the_queries_with_large_scores_give_way_to_float():
    query, key, value = torch.randn(3, 1, 1, 192, 64)
    large = torch.rand(192) < 0.4
    query[..., large, :] *= 50
    actual, expected = ops.attention(query, key, value, allow_int8=True), ops.attention(query, key, value)
    assert_near(actual[..., large, :], expected[..., large, :])
    assert 0 < (actual - expected)[..., ~large, :].norm() < 0.02 * expected[..., ~large, :].norm()


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("keys", [401, 2000])
def test_int8_keeps_many_small_weights_beside_a_large_one(keys, causal):
    query, key, value = torch.randn(3, 1, 1, keys, 64)
    mask = torch.zeros(keys, keys)
    query, mask[:, 0] = query / 10, 7
    value[..., 1:, :] += 2
    expected = ops.attention(query, key, value, mask, causal)
    actual = ops.attention(query, key, value, mask, causal, allow_int8=True)
    assert 0 < (actual - expected).norm() < 0.015 * expected.norm()


def test_a_mask_of_the_wrong_shape_raises():
    with pytest.raises(RuntimeError):
        ops.attention(*torch.randn(3, 1, 2, 5, 8), torch.zeros(5, 4))


@pytest.mark.parametrize("leading", [(2, 3), (4, 2, 3)])
def test_as_written_gives_nan_for_a_blind_query_and_lets_the_mask_widen_it(leading):
    (query, key, value), mask = torch.randn(3, 2, 3, 5, 8), torch.randn(*leading, 5, 5)
    mask[..., 1, 2, :], mask[..., 0, 0, :4] = -torch.inf, -torch.inf
    expected = (query @ key.mT * 0.3 + mask).softmax(-1) @ value
    actual = ops.attention(query, key, value, mask, scale=0.3, as_written=True)
    torch.testing.assert_close(actual, expected, equal_nan=True)
