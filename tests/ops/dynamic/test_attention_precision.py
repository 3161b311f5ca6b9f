"""int8 attention is as precise in any units, and a token changes only the queries that see it."""

import pytest
import torch

from agreement import sqnr_db
from ops.float_reference import assert_same_for_any_thread_count, ops

FEATURES = 32


def int8(query, key, value, mask=None, causal=False):
    return ops.attention(query, key, value, mask, causal, allow_int8=True)


def operands(tokens):
    return torch.randn(3, 2, 2, tokens, FEATURES)


def in_some_features(amount, rest):
    return torch.where(torch.arange(FEATURES) % 8 == 3, amount, rest)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("tokens", [48, 200])
@pytest.mark.parametrize(
    ("gain", "offset"), [(1, 0), (1, 10), (1, 1000), (6, 0), (1000, 0), (0.01, 0), (30, 500)]
)
def test_features_in_other_units_keep_int8_and_its_precision(gain, offset, tokens, causal):
    query, key, value = operands(tokens)
    gains, offsets = in_some_features(gain, 1.0), in_some_features(offset, 0.0)
    got = (
        int8(query / gains, key * gains + offsets, value * gains + offsets, None, causal) - offsets
    ) / gains
    want = ops.attention(query, key, value, None, causal)
    assert 32 < sqnr_db(want[..., 47:, :], got[..., 47:, :]) < 50


@pytest.mark.parametrize("operand", [1, 2])
@pytest.mark.parametrize("gain", [3, 10, 100, 1e4])
def test_features_that_grow_loud_late_do_not_drown_the_others(operand, gain):
    inputs = operands(160)
    inputs[operand, ..., 60:, 3] *= gain
    inputs[0, ..., 3] /= gain
    want, got = ops.attention(*inputs, None, True), int8(*inputs, None, True)
    assert sqnr_db(want[..., 60:, 4:], got[..., 60:, 4:]) > 29


def test_one_loud_value_does_not_coarsen_the_others():
    query, key, value = operands(48)
    mask = torch.zeros(48, 48)
    value[..., 1, :] *= 1000
    mask[:, 1] = -30
    assert 32 < sqnr_db(ops.attention(query, key, value, mask), int8(query, key, value, mask)) < 50


def test_a_loud_key_keeps_its_weight_where_rounding_would_take_it():
    query, key, value = operands(64)
    key[..., 0, 0], key[..., 0, 1] = 3000, 3000
    query[..., 1] = 0.01 - query[..., 0]
    want, got = ops.attention(query, key, value), int8(query, key, value)
    assert ((want - got).norm(dim=-1) < 0.05 * want.norm(dim=-1)).all()


@pytest.mark.parametrize("keys", [500, 4000])
@pytest.mark.parametrize("lead", [4, 5, 6])
def test_the_rounding_of_many_weights_stays_small(keys, lead):
    query, (key, value) = torch.randn(1, 1, 48, FEATURES) / 3, torch.randn(2, 1, 1, keys, FEATURES)
    mask = torch.zeros(48, keys)
    mask[:, 0] = lead
    assert 30 < sqnr_db(ops.attention(query, key, value, mask), int8(query, key, value, mask)) < 60


def hiding(visible, form):
    return visible if form is bool else torch.zeros(visible.shape).masked_fill(~visible, form)


FORMS = [bool, -torch.inf, torch.finfo(torch.float32).min, -1e9]


def attend_causally(inputs, form):
    if form is None:
        return int8(*inputs, None, True)
    tokens = inputs.size(-2)
    return int8(*inputs, hiding(torch.ones(tokens, tokens, dtype=torch.bool).tril(), form))


@pytest.mark.parametrize("form", [None, *FORMS])
@pytest.mark.parametrize("kept", [20, 47, 48, 61, 101])
def test_later_tokens_change_no_bit_of_earlier_results(kept, form):
    inputs = operands(130)
    inputs[0, ..., ::5, :] *= 4
    want = attend_causally(inputs[..., :kept, :], form)
    for factor, offset in [(1, 0), (30, 0), (1, 100), (0, 0)]:
        changed = inputs.clone()
        changed[..., kept:, :] = changed[..., kept:, :] * factor + offset
        assert torch.equal(attend_causally(changed, form)[..., :kept, :], want)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("real", [20, 47, 48, 75])
def test_padding_changes_no_bit_of_the_real_tokens(real, form):
    inputs = operands(100)
    inputs[..., real:, :] *= 50
    got = int8(*inputs, hiding(torch.arange(100)[None] < real, form))
    assert torch.equal(got[..., :real, :], int8(*inputs[..., :real, :]))


@pytest.mark.parametrize("pattern", ["left_padding", "window", "documents", "scattered"])
def test_a_token_changes_only_the_queries_that_see_it(pattern):
    row, column = torch.arange(200)[:, None], torch.arange(200)
    visible = {
        "left_padding": (column >= 30) & (column <= row),
        "window": (row - column).abs() < 55,
        "documents": row // 100 == column // 100,
        "scattered": torch.rand(200, 200) < 0.97,
    }[pattern]
    inputs = operands(200)
    want = int8(*inputs, visible)
    assert sqnr_db(ops.attention(*inputs, visible), want) > 32
    assert_same_for_any_thread_count(lambda: int8(*inputs, visible))
    for token in range(0, 200, 7):
        changed, is_blind = inputs.clone(), ~visible[:, token] & (column != token)
        changed[..., token, :] *= 100
        assert torch.equal(int8(*changed, visible)[..., is_blind, :], want[..., is_blind, :])


@pytest.mark.parametrize("form", FORMS[:3])
def test_a_query_that_sees_nothing_is_as_in_float(form):
    visible = torch.ones(60, 60, dtype=torch.bool)
    visible[5] = False
    inputs, mask = operands(60), hiding(visible, form)
    assert torch.equal(int8(*inputs, mask)[..., 5, :], ops.attention(*inputs, mask)[..., 5, :])
