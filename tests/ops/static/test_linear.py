from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from ops.strategies import (
    activations,
    channel_counts,
    check_layer,
    ops,
    quantizations,
    symmetric_weight,
    weights,
)

leading_shapes = st.lists(st.integers(0, 7), max_size=3) | st.just([250])


@settings(max_examples=150)
@given(leading_shapes, channel_counts, channel_counts, quantizations(), st.data())
def test_matches_float64(leading, inputs, outputs, quantization, data):
    weight, x = data.draw(weights((outputs, inputs), outputs)), data.draw(activations((*leading, inputs)))
    packed = ops.linear_prepack(*weight)
    weight.assert_unpacked_as(ops.linear_unpack(packed))
    exact = functional.linear(quantization.real(x), *weight.real())
    assert check_layer(data, ops.linear, x, quantization, packed, exact).is_contiguous()


@pytest.mark.parametrize("inputs", [8000, 33_100, 200_001])
@pytest.mark.parametrize(("value", "zero_point"), [(-128, 0), (-128, 127), (127, -128)])
def test_extreme_values_do_not_overflow(inputs, value, zero_point):
    weight = torch.full((3, inputs), value, dtype=torch.int8)
    packed = ops.linear_prepack(weight, torch.ones(1), torch.tensor([zero_point]))
    actual = ops.linear(torch.full((2, inputs), 255, dtype=torch.uint8), 1.0, 0, packed)
    assert torch.equal(actual, torch.full((2, 3), float(255 * (value - zero_point) * inputs)))


def test_results_beyond_32_bits_saturate():
    packed = ops.linear_prepack(torch.tensor([[100], [-100]]).char(), torch.ones(1), torch.tensor([0]))
    assert ops.linear(torch.tensor([200]).byte(), 1.0, 0, packed, 1e-9, 5).tolist() == [255, 0]


def test_residual_of_another_dtype_promotes_as_add_does():
    packed, x = ops.linear_prepack(*symmetric_weight(5, 4)), torch.randn(3, 4)
    residual = torch.randn(3, 5, dtype=torch.float64)
    expected = ops.linear(x, 0.1, 128, packed) + residual
    torch.testing.assert_close(ops.linear(x, 0.1, 128, packed, residual=residual), expected)


def test_non_finite_residual_shows_or_raises():
    packed, x = ops.linear_prepack(*symmetric_weight(5, 4)), torch.randn(3, 4)
    residual = torch.full((3, 5), float("nan"))
    assert ops.linear(x, 0.1, 128, packed, min=0.0, max=6.0, residual=residual).isnan().all()
    with pytest.raises(ValueError, match="residual holds NaN or inf"):
        ops.linear(x, 0.1, 128, packed, 0.1, residual=residual)


def test_packed_weight_does_not_share_memory_with_its_arguments():
    weight, x = symmetric_weight(5, 4), torch.randn(3, 4)
    packed = ops.linear_prepack(*weight)
    before = [tensor.clone() for tensor in weight]
    for tensor in (*weight, *ops.linear_unpack(packed)):
        tensor.add_(1)
    torch.testing.assert_close(list(ops.linear_unpack(packed)), before)
    assert torch.equal(ops.linear(x, 0.1, 0, packed), ops.linear(x, 0.1, 0, ops.linear_prepack(*before)))


def test_many_threads_can_share_a_weight():
    packed = ops.linear_prepack(*symmetric_weight(300, 301))
    inputs = [torch.randn(rows, 301) for rows in range(1, 65)]

    def run(x):
        return ops.linear(x, 0.03, 128, packed)

    with ThreadPoolExecutor(8) as pool:
        assert all(map(torch.equal, pool.map(run, inputs), map(run, inputs)))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"values": torch.zeros(5, 4)}, TypeError, "weight must be int8 or uint8"),
        ({"values": torch.zeros(5).char()}, ValueError, "weight must have 2 dimensions"),
        ({"scales": torch.ones(4)}, ValueError, "scales must have 1 element or one per channel"),
        ({"scales": torch.zeros(5)}, ValueError, "scales must be positive"),
        ({"zero_points": torch.tensor([200])}, ValueError, "zero_points must be in"),
        ({"bias": torch.zeros(4)}, ValueError, r"bias must have shape \[5\]"),
        ({"bias": torch.full([5], float("inf"))}, ValueError, "bias holds NaN or inf"),
    ],
)
def test_bad_weights_are_named(change, error, message):
    with pytest.raises(error, match=message):
        ops.linear_prepack(*replace(symmetric_weight(5, 4), **change))


def test_bad_calls_are_named():
    packed = ops.linear_prepack(*symmetric_weight(5, 4))
    with pytest.raises(RuntimeError, match="x must have 4 features"):
        ops.linear(torch.zeros(2, 3), 1.0, 0, packed)
    with pytest.raises(ValueError, match="x holds NaN or inf"):
        ops.linear(torch.full((2, 4), float("nan")), 1.0, 0, packed)
    with pytest.raises(ValueError, match="min must not exceed max"):
        ops.linear(torch.zeros(2, 4), 1.0, 0, packed, min=1.0, max=0.0)
