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
    int8_layer,
    laid_out,
    layouts,
    leading_shapes,
    ops,
    widths,
)

flags = st.booleans()


def transform(features, rotate, smooth):
    return (rotate, torch.randn(features), torch.rand(features) + 0.5) if smooth else (rotate, None, None)


@given(leading_shapes, widths, layouts)
def test_rotation_keeps_lengths_and_is_its_own_inverse(leading, features, layout):
    x = torch.randn(*leading, features)
    rotated = ops.rotate(laid_out(x, layout))
    assert_near(rotated.norm(dim=-1), x.norm(dim=-1))
    assert_near(ops.rotate(rotated), x)


@given(leading_shapes, widths, layouts, flags, flags, st.sampled_from([8, 7]))
def test_quantized_rows_are_within_half_a_step(leading, features, layout, rotate, smooth, bits):
    x = torch.randn(*leading, features) * torch.rand(*leading, 1) * 100
    _, shift, gain = settings = transform(features, rotate, smooth)
    q, params = ops.quantize_rows(laid_out(x, layout), *settings, bits)
    expected = (x - shift) * gain if smooth else x
    expected = ops.rotate(expected) if rotate else expected
    step = (expected.amax(-1, True).clamp(min=0) - expected.amin(-1, True).clamp(max=0)) / (2**bits - 1)
    assert q.dtype == torch.uint8 and q.shape == x.shape and (q <= 2**bits - 1).all()
    assert ((ops.dequantize_rows(q, params) - expected).abs() <= 0.501 * step).all()


@pytest.mark.parametrize("rows", [7, 8, 243, 600])
@pytest.mark.parametrize("wide_row", [None, 0, -1])
def test_rows_of_seven_bits_give_the_same_bits_together_as_alone(rows, wide_row):
    values = torch.randint(-64, 65, (70, 130), dtype=torch.int8)
    packed = ops.linear_prepack(values, torch.rand(70), torch.tensor([0]))
    q, params = ops.quantize_rows(torch.randn(rows, 130), bits=7)
    if wide_row is not None:
        q[wide_row] += 128
    alone = [ops.linear_rows(*row, packed) for row in zip(q.split(3), params.split(3), strict=True)]
    assert torch.equal(ops.linear_rows(q, params, packed), torch.cat(alone))


def test_rows_have_seven_or_eight_bits():
    with pytest.raises(ValueError, match="bits must be 8 or 7, not 4"):
        ops.quantize_rows(torch.ones(3), bits=4)


@pytest.mark.parametrize("size", [0.0, 1e-44, 1e-30, 3e38])
def test_rows_of_extreme_size_stay_finite(size):
    x = torch.linspace(-1, 1, 50) * size
    assert ((ops.dequantize_rows(*ops.quantize_rows(x)) - x).abs() <= size / 250 + 1e-37).all()


@given(leading_shapes, widths, widths, layouts, activations, flags, flags, flags, flags, flags)
def test_linear_matches_float64(
    leading, inputs, outputs, layout, activation, rotate, smooth, bias, symmetric, add
):
    packed, weight, offsets = int8_layer(inputs, outputs, bias, symmetric)
    x = laid_out(torch.randn(*leading, inputs), layout)
    residual = laid_out(torch.randn(*leading, outputs), layout) if add else None
    settings = transform(inputs, rotate, smooth)
    q, params = ops.quantize_rows(x, *settings)
    y = ops.linear_rows(laid_out(q, layout), laid_out(params, layout), packed, activation, residual)
    expected = ACTIVATIONS[activation](F.linear(ops.dequantize_rows(q, params).double(), weight, offsets))
    assert_near(y, expected + residual if add else expected)
    assert torch.equal(ops.linear_dynamic(x, packed, *settings, activation, residual), y)


@given(st.integers(0, 300), widths, widths, activations, flags, flags)
def test_feed_forward_equals_its_parts(rows, features, hidden, activation, rotate, smooth):
    up, down = int8_layer(features, hidden)[0], int8_layer(hidden, features)[0]
    x = torch.randn(rows, features)
    q, settings = ops.quantize_rows(x), transform(hidden, rotate, smooth)
    expected = ops.linear_dynamic(ops.linear_rows(*q, up, activation), down, *settings, residual=x)
    assert torch.equal(ops.feed_forward(*q, up, activation, *settings, down, x), expected)


@pytest.mark.parametrize(
    "residual", [torch.ones(5), torch.ones(2, 1, 5), torch.ones(3, 5, dtype=torch.float64)]
)
def test_other_residuals_are_added_as_float_would(residual):
    packed, x = int8_layer(8, 5)[0], torch.randn(3, 8)
    expected = ops.linear_dynamic(x, packed) + residual
    torch.testing.assert_close(ops.linear_dynamic(x, packed, residual=residual), expected, atol=0, rtol=0)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_bad_row_shows_and_leaves_its_batch_mates_alone(bad):
    packed, x = int8_layer(70, 9)[0], torch.randn(3, 70)
    x[1, 5] = bad
    y = ops.linear_dynamic(x, packed, activation="relu")
    assert y[1].isnan().all()
    assert torch.equal(y[2], ops.linear_dynamic(x[2], packed, activation="relu"))


def test_long_rows_do_not_overflow():
    features = 70_000
    weight = torch.full((2, features), -128, dtype=torch.int8)
    packed = ops.linear_prepack(weight, torch.ones(2), torch.tensor([0, 127], dtype=torch.int32), None)
    assert_near(ops.linear_dynamic(torch.ones(features), packed), torch.tensor([-128.0, -255.0]) * features)


@pytest.mark.parametrize("rows", [1, 20, 301])
def test_results_do_not_depend_on_threads(rows):
    packed, x = int8_layer(1024, 700)[0], torch.randn(rows, 1024)
    assert_same_for_any_thread_count(lambda: ops.linear_dynamic(x, packed, True, activation="gelu"))


@given(leading_shapes, widths, layouts, flags, flags, flags)
def test_layer_norm_matches_float64(leading, features, layout, add, affine, rotate):
    x = laid_out(torch.randn(*leading, features) + 3, layout)
    residual = torch.randn(*leading, features) if add else None
    weight, bias = torch.randn(2, features) if affine else (None, None)
    y = ops.layer_norm(x, residual, weight, bias, 1e-2)
    expected = F.layer_norm((x + residual if add else x).double(), [features], eps=1e-2)
    assert_near(y, expected * weight + bias if affine else expected)
    settings = transform(features, rotate, affine)
    fused = ops.layer_norm_quantize(x, residual, weight, bias, 1e-2, *settings)
    torch.testing.assert_close(fused, (y, *ops.quantize_rows(y, *settings)), atol=0, rtol=0)


@pytest.mark.parametrize("shape", [(2, 3, 1, 9), (3, 1, 9), (1, 4, 9), (4, 9), (9,), (1,), (1, 1, 4, 9)])
def test_layer_norm_broadcasts_its_residual(shape):
    x, residual = torch.randn(3, 4, 9), torch.randn(shape)
    assert_near(ops.layer_norm(x, residual, None, None, 1e-5), F.layer_norm(x + residual, [9]))


def test_bad_arguments_are_named():
    packed, x = int8_layer(8, 5)[0], torch.randn(3, 8)
    q, params = ops.quantize_rows(x)
    with pytest.raises(ValueError, match="x has 7 features"):
        ops.linear_dynamic(x[:, :7], packed)
    with pytest.raises(TypeError, match="x must be"):
        ops.linear_dynamic(x.double(), packed)
    with pytest.raises(ValueError, match="activation"):
        ops.linear_dynamic(x, packed, activation="swish")
    with pytest.raises(ValueError, match="gain"):
        ops.quantize_rows(x, gain=torch.ones(7))
    with pytest.raises(ValueError, match="row_params"):
        ops.linear_rows(q, params[:2], packed)
