"""Activations in the epilogue of a layer."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from ops.strategies import (
    activations,
    channel_counts,
    epilogues,
    largest,
    ops,
    quantizations,
    symmetric_weight,
)

ALPHA = 0.3
FUNCTIONS = {
    **{name: getattr(F, name) for name in ["relu", "silu", "gelu", "hardsigmoid", "hardswish", "mish"]},
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "elu": lambda x: F.elu(x, ALPHA),
    "leaky_relu": lambda x: F.leaky_relu(x, ALPHA),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("scale", [1e-4, 0.05, 3.0, 1e20])
def test_each_function_matches_float64(name, scale):
    packed = ops.linear_prepack(torch.ones(1, 1, dtype=torch.int8), torch.ones(1), torch.tensor([0]))
    q = torch.arange(256, dtype=torch.uint8)[:, None]
    actual = ops.linear(q, scale, 128, packed, activation=name, alpha=ALPHA)
    exact = FUNCTIONS[name](ops.dequantize(q, scale, 128).double())
    torch.testing.assert_close(actual.double(), exact, rtol=3e-6, atol=1e-6)


@pytest.mark.parametrize(("groups", "kernel"), [(1, 1), (1, 3), (2, 3), (None, 3), (None, 5)])
@settings(max_examples=25)
@given(channel_counts, st.integers(1, 2), quantizations(), st.data())
def test_a_conv_activates_then_scales_then_adds(groups, kernel, width, stride, quantization, data):
    channels = width * (groups or 1)
    geometry = {"stride": stride, "padding": kernel // 2, "groups": groups or channels}
    weight = symmetric_weight(channels, channels // geometry["groups"], kernel, kernel)
    x = data.draw(activations((2, channels, 7, 9)))
    before = F.conv2d(quantization.real(x), *weight.real(), **geometry)
    exact, options = F.silu(before), {}
    if data.draw(st.booleans()):
        options["gains"] = torch.linspace(0.5, 2, channels)[:, None, None]
        exact = exact * options["gains"]
    if shape := data.draw(st.sampled_from([None, exact.shape, exact.shape[-1:]])):
        residual = data.draw(activations(shape))
        options |= {"residual": residual, "residual_scale": 0.5, "residual_zero_point": 7}
        exact = exact + (residual if residual.is_floating_point() else (residual.double() - 7) / 2)
    epilogue = data.draw(epilogues(exact))
    packed = ops.conv2d_prepack(*weight, **geometry)
    actual = ops.conv2d(x, *quantization, packed, *epilogue, activation="silu", **options)
    epilogue.assert_gives(actual, exact, 2 * largest(before))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activation": "swish"}, "must be one of: none relu silu"),
        ({"activation": "elu", "alpha": float("nan")}, "alpha must be finite"),
        ({"gains": torch.ones(3)}, "gains need an activation"),
        ({"activation": "silu", "gains": torch.ones(2)}, "gains must have 3 elements"),
        ({"activation": "silu", "gains": torch.ones(3) / 0}, "gains holds NaN or inf"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        ops.linear(torch.zeros(2, 4), 1.0, 0, ops.linear_prepack(*symmetric_weight(3, 4)), **options)
