"""With `quiet_below`, an operator's scales are only a first guess."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from agreement import sqnr_db
from ops.strategies import channel_counts, generators, ops

GRID = 0.05, 100


def packed_conv(shape, name="conv2d", bias=None, **geometry):
    """A packed weight, and the float one that it stands for."""
    values = torch.randint(-127, 128, shape).to(torch.int8)
    scale = torch.tensor([0.01 / values[0].numel() ** 0.5])
    packed = getattr(ops, f"{name}_prepack")(values, scale, torch.tensor([0]), bias, **geometry)
    return packed, values * scale


def misfits(exact, scale, zero_point, quiet_below):
    levels = exact.flatten(1) / scale + zero_point
    excess = 2 * ((levels - levels.clamp(0, 255)).abs() / 2).round()
    is_quiet = (levels.round() - zero_point).abs().amax(1) <= int(quiet_below / scale)
    return (excess.square().mean(1) > 2) | (excess.amax(1) >= 510) | is_quiet


def assert_fitted(call, loudness):
    """Each sample has the bits of the uint8 result if its scale fits, and else those of the float one."""
    exact = call(scale=None)
    grid = {
        "scale": float(exact[loudness.argsort()[len(loudness) // 2]].abs().max()) / 120 + 1e-6,
        "zero_point": 128,
    }
    quiet_below = 20.5 * grid["scale"]
    unusual = misfits(exact, *grid.values(), quiet_below)
    rounded, fitted = call(**grid), call(**grid, quiet_below=quiet_below)
    if not unusual.any():
        return torch.testing.assert_close(fitted, rounded)
    assert torch.equal(fitted[~unusual], ops.dequantize(rounded, *grid.values())[~unusual])
    torch.testing.assert_close(fitted[unusual], exact[unusual], rtol=1e-4, atol=1e-4)


def bytes_of(generator, shape):
    loudness = 10 ** (-1.5 * torch.rand(shape[0], generator=generator))
    x = torch.randn(shape, generator=generator) * loudness.view(-1, *[1] * (len(shape) - 1))
    return ops.quantize(2 * x, *GRID), loudness


@given(
    channel_counts,
    st.sampled_from([1, 3]),
    st.booleans(),
    st.sampled_from(["none", "silu"]),
    st.booleans(),
    generators,
)
def test_a_convolution_flags_the_samples_that_its_result_does_not_fit(
    channels, kernel, is_depthwise, activation, adds, generator
):
    packed, _ = packed_conv(
        (channels, 1 if is_depthwise else channels, kernel, kernel),
        groups=channels if is_depthwise else 1,
        padding=kernel // 2,
    )
    q, loudness = bytes_of(generator, (5, channels, 6, 7))
    residual = {"residual": q, "residual_scale": GRID[0], "residual_zero_point": GRID[1]} if adds else {}
    assert_fitted(
        lambda **result: ops.conv2d(q, *GRID, packed, activation=activation, **residual, **result), loudness
    )


FOLLOWERS = {
    "add": lambda q, **result: ops.add(q, *GRID, q.flip(1), *GRID, **result),
    "sub": lambda q, **result: ops.sub(q, *GRID, q.flip(1), *GRID, 0.5, **result),
    "mul": lambda q, **result: ops.mul(q, *GRID, q.flip(2), *GRID, **result),
    "transposed": lambda q, **result: ops.add(
        *[q.transpose(0, 2).contiguous().transpose(0, 2), *GRID] * 2, **result
    ),
    "avg_pool": lambda q, **result: ops.avg_pool2d(q, *GRID, [2, 2], **result),
    "adaptive_pool": lambda q, **result: ops.adaptive_avg_pool2d(q, *GRID, [2, 3], **result),
    "mean": lambda q, **result: ops.mean(q, *GRID, [2, 3], **result),
    "bilinear": lambda q, **result: ops.upsample_bilinear2d(q, *GRID, [9, 8], False, None, **result),
    "prelu": lambda q, **result: ops.prelu(q, *GRID, torch.tensor([0.3]), **result),
    "cat": lambda q, **result: ops.cat(
        [q, q[:, :1]], [GRID[0], 0.1], [GRID[1]] * 2, 1, **{"zero_point": 0, **result}
    ),
}


@pytest.mark.parametrize("name", FOLLOWERS)
@given(channel_counts, generators)
def test_a_follower_flags_the_samples_that_its_result_does_not_fit(name, channels, generator):
    q, loudness = bytes_of(generator, (5, channels, 6, 7))
    assert_fitted(lambda **result: FOLLOWERS[name](q, **result), loudness)


@pytest.mark.parametrize("name", ["conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d"])
@pytest.mark.parametrize("factor", [1e-20, 1, 1e20])
def test_without_a_scale_each_sample_gets_its_own(name, factor):
    dims = int(name[-2])
    packed, weight = packed_conv((6, 6, *[2] * dims), name, stride=2)
    x = factor * torch.randn(5, 6, *[6] * dims) * torch.logspace(-4, 4, 5).view(-1, *[1] * (dims + 1))
    got = getattr(ops, name)(x, 0.0, 0, packed, quiet_below=0.0)
    assert all(
        sqnr_db(*pair) > 33 for pair in zip(getattr(functional, name)(x, weight, stride=2), got, strict=True)
    )
    assert getattr(ops, name)(x[:0], 0.0, 0, packed, quiet_below=0.0).shape == got[:0].shape


def test_a_large_offset_takes_a_second_pass():
    bias = torch.randn(8)
    (packed, weight), x = packed_conv((8, 8, 1, 1), bias=bias), 30 + torch.rand(2, 8, 9, 9)
    want = functional.conv2d(x, weight, bias)
    mean = want.mean((2, 3), keepdim=True)
    assert sqnr_db(want - mean, ops.conv2d(x, 0.0, 0, packed, quiet_below=0.0) - mean) > 55


def test_the_correction_follows_the_size_of_a_refitted_sample():
    correction = torch.ones(8)
    (packed, weight), x = packed_conv((8, 8, 1, 1), bias=correction), torch.rand(1, 8, 9, 9) / 10
    options = {
        "takes_float": True,
        "quiet_below": 0.0,
        "correction": correction,
        "usual_means": torch.full((8,), 0.5),
        "usual_magnitude": 0.5,
    }
    assert sqnr_db(functional.conv2d(x, weight) + 0.1, ops.conv2d(x, 1 / 255, 0, packed, **options)) > 25


@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d"])
def test_a_sample_far_out_of_range_gets_16_bits_of_input_and_of_weight(name):
    correction, x = torch.ones(8), torch.rand(1, 8, 9, 9)
    packed, weight = packed_conv((8, 8, 3, 3), name, bias=correction, stride=[2, 2])
    remainder, scales = torch.randint(-127, 128, weight.shape).to(torch.int8), torch.full((8,), 1e-4)
    options = {"takes_float": True, "quiet_below": 0.0, "correction": correction}

    def run(x, **more):
        return getattr(ops, name)(x, 1 / 255, 0, packed, **options, **more)

    want = getattr(functional, name)(2 * x, weight + 1e-4 * remainder, stride=2)
    assert sqnr_db(want, run(2 * x, remainder=remainder, remainder_scales=scales)) > 65
    assert torch.equal(run(1.4 * x, remainder=remainder, remainder_scales=scales), run(1.4 * x))


def test_mistakes_are_named():
    packed, _ = packed_conv((4, 4, 1, 1))
    x = torch.rand(1, 4, 2, 2)
    with pytest.raises(ValueError, match="a remainder needs remainder_scales"):
        ops.conv2d(x, 0.0, 0, packed, quiet_below=0.0, remainder=torch.ones(4, 4, 1, 1, dtype=torch.int8))
    with pytest.raises(ValueError, match="needs a scale"):
        ops.conv2d(x.byte(), 0.0, 0, packed, quiet_below=0.0)
    with pytest.raises(ValueError, match="NaN or inf"):
        ops.conv2d(x / 0, 0.0, 0, packed, quiet_below=0.0)
    with pytest.raises(ValueError, match=r"correction must have shape \[4\]"):
        ops.conv2d(x, 0.0, 0, packed, quiet_below=0.0, correction=torch.ones(3))
    with pytest.raises(ValueError, match="one element per tensor"):
        ops.cat([x], [], [0], 1, 0.1, 0, 0.0)
