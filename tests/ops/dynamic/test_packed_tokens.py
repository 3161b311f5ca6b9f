import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ops.float_reference import assert_same_for_any_thread_count, ops

LEAST = torch.finfo(torch.float32).min


def kept_of(spans, length):
    places = torch.arange(length)
    return torch.stack([(places >= start) & (places < end) for start, end in spans])


def spans_found(masks=(), slices=(0, 1), weights=(), outer_masks=(), batch=1, length=6):
    kept = ops.find_tokens(batch, length, slices, weights, outer_masks, masks)
    return None if kept is None else [(int(row.nonzero()[0]), int(row.nonzero()[-1]) + 1) for row in kept]


@st.composite
def kept_tokens(draw, longest):
    length = draw(st.integers(2, longest))
    ends = draw(st.lists(st.integers(1, length), min_size=1, max_size=4))
    return kept_of([(draw(st.integers(0, end - 1)), end) for end in ends], length)


@pytest.mark.parametrize(
    ("row", "spans"),
    [
        ([True, False, True, False, False, False], [(0, 3)]),
        ([False] * 6, [(0, 1)]),
        ([0, 0, -math.inf, -1e4, -1e9, LEAST], [(0, 2)]),
        ([0, 0, 0, -500, LEAST, LEAST], [(0, 4)]),
        ([0, LEAST, LEAST, LEAST, math.nan, LEAST], [(0, 5)]),
        ([-2e4, -2e4, -2e4, -4e4, -4e4, -4e4], [(0, 3)]),
        ([LEAST] * 5 + [-math.inf], [(0, 5)]),
        ([LEAST] * 6, None),
    ],
)
def test_a_key_is_dropped_only_if_it_gets_no_weight(row, spans):
    assert spans_found([torch.tensor([row])]) == spans
    assert spans_found(outer_masks=[torch.tensor([row, row])]) == spans


def test_a_span_holds_what_its_own_tokens_see_in_any_head_or_mask():
    steps = torch.eye(6, dtype=torch.bool).repeat(2, 2, 1, 1)
    steps[0, 0, 1, 2] = steps[1, 1, 1, 3] = steps[0, 1, 5, 0] = True
    further = torch.eye(6, dtype=torch.bool)
    further[3, 4] = further[2, 0] = True
    assert spans_found([steps], [1, 2], batch=2) == [(1, 3), (1, 4)]
    assert spans_found([steps, further], [1, 2], batch=2) == [(0, 3), (0, 5)]


def test_slices_and_weights_say_what_is_read():
    assert spans_found(slices=[-3, -1]) == [(3, 5)]
    assert spans_found(slices=[2, 2**63 - 1, 9, 12]) == [(2, 6)]
    weights = torch.zeros(3, 6, 4)
    weights[0, 1, 3], weights[0, 3, 0], weights[2, 4] = -1e-30, math.nan, 2
    assert spans_found(slices=[], weights=[weights], batch=3) == [(1, 4), (0, 6), (4, 5)]


@pytest.mark.parametrize(
    "mask",
    [
        torch.zeros(6, 6).double(),
        torch.zeros(6).bool(),
        torch.zeros(2, 1, 6, 6).bool(),
        torch.zeros(5, 6).bool(),
    ],
)
def test_a_mask_that_does_not_fit_keeps_all_tokens(mask):
    assert spans_found([mask]) is None


@given(kept_tokens(9), st.permutations(range(4)), st.sampled_from([torch.float32, torch.bool, torch.int64]))
def test_packing_and_unpacking(kept, order, dtype):
    x = (3 * torch.randn(*kept.shape, 2, 3)).to(dtype)
    dims = order.index(0) - 4, order.index(1) - 4
    packed = ops.pack_tokens(x.permute(order), kept, *dims)
    assert torch.equal(packed, x[kept][None].permute(order))
    zeroed = x * kept[..., None, None]
    assert torch.equal(ops.unpack_tokens(packed, kept, *dims), zeroed.permute(order))
    assert torch.equal(ops.unpack_tokens(packed, kept, *dims, 2), zeroed[:, :2].permute(order))


def test_packing_broadcasts_and_does_nothing_without_kept():
    kept, x = kept_of([(0, 2), (1, 4)], 4), torch.randn(4, 3)
    assert torch.equal(ops.pack_tokens(x, kept, -3, -2), x[None, [0, 1, 1, 2, 3]])
    assert ops.pack_tokens(x[0], kept, -3, -2).shape == (3,)
    assert ops.pack_tokens(x, None, -3, -2) is x and ops.unpack_tokens(x, None, -3, -2, 1) is x


@pytest.mark.parametrize(
    "kept", [torch.tensor([[True, False, True]]), torch.zeros(1, 3).bool(), torch.ones(3).bool()]
)
def test_kept_must_hold_one_span_of_each_sample(kept):
    with pytest.raises(ValueError, match="find_tokens"):
        ops.pack_tokens(torch.randn(1, 3, 2), kept, -3, -2)


def test_unpacking_refuses_another_number_of_tokens():
    with pytest.raises(ValueError, match="2 tokens"):
        ops.unpack_tokens(torch.randn(1, 3, 2), kept_of([(0, 2)], 4), -3, -2)


@given(kept_tokens(70), st.booleans(), st.booleans(), st.sampled_from([torch.float32, torch.float64]))
def test_packed_attention_is_that_of_the_padded_batch(kept, adds, packs_query, dtype):
    batch, length = kept.shape
    query, key, value = torch.randn(3, batch, 2, length, 8, dtype=dtype)
    query = query if packs_query else query[:, :, :2]
    mask = kept[:, None, None] & (torch.rand(batch, 2, query.size(2), length) < 0.8)
    mask = torch.where(mask, torch.randn(mask.shape, dtype=dtype), -math.inf) if adds else mask
    want = ops.attention(query, key, value, mask)
    key, value = (ops.pack_tokens(x, kept, -4, -2) for x in (key, value))
    if packs_query:
        query, want = (ops.pack_tokens(x, kept, -4, -2) for x in (query, want))
    torch.testing.assert_close(
        ops.attention(query, key, value, mask, kept=kept, is_query_packed=packs_query), want
    )


def test_packed_attention_does_not_depend_on_threads():
    kept = kept_of([(0, 150), (5, 9), (0, 1), (40, 141)], 150)
    inputs = torch.randn(3, 1, 3, int(kept.sum()), 32)
    assert_same_for_any_thread_count(
        lambda: ops.attention(*inputs, kept[:, None, None], allow_int8=True, kept=kept)
    )
