import copy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from ops.float_reference import assert_near, fp16_layer, int8_layer, leading_shapes, ops, widths

bit_widths = st.sampled_from([4, 8])
index_types = st.sampled_from([torch.int32, torch.int64])


@given(widths, bit_widths)
def test_rows_are_within_half_a_step_and_survive_pickling(features, bits):
    table = torch.randn(9, features) * torch.rand(9, 1) * 10
    packed = ops.embedding_prepack(table, bits)
    restored = ops.embedding_unpack(packed)
    step = (table.amax(1, True) - table.amin(1, True)) / (2**bits - 1)
    assert ((restored - table).abs() <= 0.5 * step + 1e-5).all()
    assert torch.equal(ops.embedding_unpack(copy.deepcopy(packed)), restored)


@given(leading_shapes, widths, bit_widths, index_types)
def test_lookups_read_the_table(shape, features, bits, dtype):
    indices = torch.randint(150, shape, dtype=dtype)
    packed = ops.embedding_prepack(torch.randn(150, features), bits)
    assert torch.equal(ops.embedding(packed, indices), F.embedding(indices, ops.embedding_unpack(packed)))
    packed, table, _ = fp16_layer(features, 150)
    assert torch.equal(ops.embedding_fp16(packed, indices), F.embedding(indices, table.float()))
    packed, table, _ = int8_layer(features, 150, symmetric=False)
    assert_near(ops.embedding_tied(packed, indices, False), F.embedding(indices, table))
    assert_near(ops.embedding_tied(packed, indices, True), F.embedding(indices, ops.rotate(table.float())))


@given(
    st.lists(st.integers(0, 9), min_size=1, max_size=8),
    widths,
    bit_widths,
    index_types,
    st.integers(0, 2),
    st.booleans(),
    st.booleans(),
    st.sampled_from([None, 2, -1]),
)
def test_bags_match_aten(sizes, features, bits, dtype, mode, weighted, include_last, padding):
    packed = ops.embedding_prepack(torch.randn(6, features), bits)
    indices = torch.randint(6, (sum(sizes),), dtype=dtype)
    offsets = torch.tensor([0, *sizes]).cumsum(0, dtype=dtype)[: len(sizes) + include_last]
    options = (torch.randn(len(indices)) if weighted and mode == 0 else None, include_last, padding)
    expected = torch.embedding_bag(
        ops.embedding_unpack(packed), indices, offsets, False, mode, False, *options
    )
    assert_near(ops.embedding_bag(packed, indices, offsets, mode, *options), expected[0])


@pytest.mark.parametrize("index", [-1, 5])
def test_an_index_out_of_range_raises(index):
    packed, indices = ops.embedding_prepack(torch.randn(5, 3)), torch.tensor([0, index])
    for lookup in (
        lambda: ops.embedding(packed, indices),
        lambda: ops.embedding_bag(packed, indices, torch.tensor([0])),
        lambda: ops.embedding_fp16(fp16_layer(3, 5)[0], indices),
        lambda: ops.embedding_tied(int8_layer(3, 5)[0], indices, False),
    ):
        with pytest.raises(IndexError, match="out of range"):
            lookup()


@pytest.mark.parametrize("offsets", [[1], [0, 3], [0, 2, 1], [0, -1]])
def test_bad_offsets_raise(offsets):
    with pytest.raises(ValueError, match="offsets"):
        ops.embedding_bag(
            ops.embedding_prepack(torch.randn(5, 3)), torch.tensor([0, 1]), torch.tensor(offsets)
        )


def test_a_row_that_is_not_finite_reads_as_nan():
    table = torch.tensor([[1.0, torch.inf], [torch.nan, 1.0], [2.0, 2.0]])
    restored = ops.embedding_unpack(ops.embedding_prepack(table))
    assert restored[:2].isnan().all() and torch.equal(restored[2], table[2])
