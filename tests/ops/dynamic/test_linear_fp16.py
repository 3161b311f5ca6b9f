import copy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from ops.float_reference import (
    ACTIVATIONS,
    activations,
    assert_near,
    assert_same_for_any_thread_count,
    fp16_layer,
    laid_out,
    layouts,
    leading_shapes,
    ops,
    widths,
)


@given(leading_shapes, widths, widths, layouts, activations, st.booleans(), st.booleans())
def test_matches_float64(leading, inputs, outputs, layout, activation, bias, add):
    packed, weight, offsets = fp16_layer(inputs, outputs, bias)
    x = laid_out(torch.randn(*leading, inputs), layout)
    residual = torch.randn(*leading, outputs) if add else None
    expected = ACTIVATIONS[activation](F.linear(x.double(), weight, offsets))
    assert_near(
        ops.linear_fp16(x, packed, activation, residual), expected + residual if add else expected, 5e-6
    )


@given(widths, widths, st.booleans())
def test_weights_survive_pickling(inputs, outputs, bias):
    packed, weight, offsets = fp16_layer(inputs, outputs, bias)
    restored_weight, restored_bias = ops.linear_fp16_unpack(copy.deepcopy(packed))
    assert restored_weight.dtype == torch.float16 and torch.equal(restored_weight.double(), weight)
    assert torch.equal(restored_bias.double(), offsets) if bias else restored_bias is None


def test_large_values_saturate():
    values = torch.tensor([[1e9, -torch.inf, 65519.0, 0.1, torch.nan]])
    expected = torch.tensor([[65504, -65504, 65504, 0.1, torch.nan]]).half()
    exactly = {"atol": 0, "rtol": 0, "equal_nan": True}
    torch.testing.assert_close(
        ops.linear_fp16_unpack(ops.linear_fp16_prepack(values))[0], expected, **exactly
    )
    torch.testing.assert_close(ops.round_to_fp16(values), expected.float(), **exactly)


@pytest.mark.parametrize("rows", [1, 20, 301])
def test_results_do_not_depend_on_threads(rows):
    packed, x = fp16_layer(512, 700)[0], torch.randn(rows, 512)
    assert_same_for_any_thread_count(lambda: ops.linear_fp16(x, packed))


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="weight"):
        ops.linear_fp16_prepack(torch.ones(3))
    with pytest.raises(ValueError, match="bias"):
        ops.linear_fp16_prepack(torch.ones(3, 4), torch.ones(4))
    with pytest.raises(ValueError, match="x has 3 features"):
        ops.linear_fp16(torch.ones(3), fp16_layer(4, 2)[0])
