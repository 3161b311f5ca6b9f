"""Strategies and float64 references that the tests of the float-in, float-out operators share."""

import functools

import torch
import torch.nn.functional as F
from hypothesis import strategies as st

ops = torch.ops.jitquant

ACTIVATIONS = {
    "none": lambda x: x,
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": functools.partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
}

activations = st.sampled_from(sorted(ACTIVATIONS))
leading_shapes = st.lists(st.integers(0, 7), max_size=3)
layouts = st.sampled_from(["contiguous", "sliced", "reversed", "spaced"])
widths = st.integers(1, 200)


def laid_out(x, layout):
    """The same values with other strides."""
    if layout == "sliced":
        return F.pad(x, (3, 2))[..., 3:-2]
    if layout == "spaced":
        return torch.stack([x, x], -1)[..., 0]
    if layout == "reversed":
        order = list(reversed(range(x.dim())))
        return x.permute(order).contiguous().permute(order)
    return x


def int8_layer(inputs, outputs, bias=True, symmetric=True):
    """A random packed layer, with the float64 weight and bias that it stands for."""
    levels = torch.randint(-128, 128, (outputs, inputs), dtype=torch.int8)
    scales = (torch.rand(outputs) + 0.5) / (128 * inputs**0.5)
    zero_points = torch.randint(-128, 128, (outputs,), dtype=torch.int32) * (not symmetric)
    offsets = torch.randn(outputs) if bias else None
    weight = (levels.double() - zero_points[:, None]) * scales[:, None]
    return (
        ops.linear_prepack(levels, scales, zero_points, offsets),
        weight,
        offsets.double() if bias else None,
    )


def fp16_layer(inputs, outputs, bias=True):
    weight = (torch.randn(outputs, inputs) / inputs**0.5).half()
    offsets = torch.randn(outputs) if bias else None
    return ops.linear_fp16_prepack(weight, offsets), weight.double(), offsets.double() if bias else None


def assert_near(actual, expected, tolerance=2e-5):
    assert actual.dtype == torch.float32
    torch.testing.assert_close(actual.double(), expected.double(), atol=tolerance, rtol=tolerance)


def assert_same_for_any_thread_count(compute):
    before = torch.get_num_threads()
    try:
        results = []
        for threads in (1, 2, 3):
            torch.set_num_threads(threads)
            results.append(compute())
    finally:
        torch.set_num_threads(before)
    for result in results[1:]:
        torch.testing.assert_close(result, results[0], atol=0, rtol=0)
