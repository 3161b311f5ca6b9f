import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch.nn import functional

from ops.strategies import (
    Quantization,
    activations,
    assert_channels_last,
    channel_counts,
    check_layer,
    ops,
    quantizations,
    symmetric_weight,
    tensors,
    weights,
)

small_counts = st.integers(1, 6)
batches = st.sampled_from([(1,), (2,), (3,), (), (0,)])
# Groups, then input and output channels of each.
groupings = {
    "dense": st.tuples(st.just(1), channel_counts, channel_counts),
    "stem": st.tuples(st.just(1), st.integers(1, 4), channel_counts),
    "grouped": st.tuples(st.integers(2, 3), small_counts, small_counts | st.just(20)),
    "joined": st.tuples(st.integers(4, 24), st.integers(2, 3), st.integers(1, 3)),
    "depthwise": st.tuples(channel_counts, st.just(1), st.just(1)),
    "multiplier": st.tuples(st.integers(2, 20), st.just(1), st.integers(2, 18)),
}


def per_axis(dims, low, high):
    return st.lists(st.integers(low, high), min_size=dims, max_size=dims)


def check_conv(data, name, grouping, kernel, size, geometry):
    groups, inputs, outputs = grouping
    transposed = "transpose" in name
    shape = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    weight = data.draw(weights((*shape, *kernel), groups * outputs, axis=int(transposed)))
    x = data.draw(activations((*data.draw(batches), groups * inputs, *size)))
    quantization = data.draw(quantizations())
    packed = getattr(ops, f"{name}_prepack")(*weight, groups=groups, **geometry)
    weight.assert_unpacked_as(getattr(ops, f"{name}_unpack")(packed))
    exact = getattr(functional, name)(quantization.real(x), *weight.real(), groups=groups, **geometry)
    assert_channels_last(check_layer(data, getattr(ops, name), x, quantization, packed, exact), len(kernel))


@pytest.mark.parametrize("dims", [1, 2, 3])
@pytest.mark.parametrize("grouping", groupings)
@settings(max_examples=30)
@given(data=st.data())
def test_conv_matches_float64(dims, grouping, data):
    kernel, dilation = data.draw(per_axis(dims, 1, 6 - dims)), data.draw(per_axis(dims, 1, 2))
    padding, extra = data.draw(per_axis(dims, 0, 2)), data.draw(per_axis(dims, 0, 40 // dims**2))
    size = [
        max((k - 1) * d + 1 - 2 * p, 1) + e
        for k, d, p, e in zip(kernel, dilation, padding, extra, strict=True)
    ]
    geometry = {"stride": data.draw(per_axis(dims, 1, 3)), "padding": padding, "dilation": dilation}
    check_conv(data, f"conv{dims}d", data.draw(groupings[grouping]), kernel, size, geometry)


@pytest.mark.parametrize("dims", [1, 2, 3])
@settings(max_examples=50)
@given(data=st.data())
def test_transposed_conv_matches_float64(dims, data):
    kernel, size = data.draw(per_axis(dims, 1, 4)), data.draw(per_axis(dims, 2, 6 - dims))
    stride, dilation = data.draw(per_axis(dims, 1, 3)), data.draw(per_axis(dims, 1, 3))
    padding = data.draw(per_axis(dims, 0, 2))
    assume(
        all(
            (n - 1) * s + (k - 1) * d >= 2 * p
            for n, s, k, d, p in zip(size, stride, kernel, dilation, padding, strict=True)
        )
    )
    output_padding = [data.draw(st.integers(0, s - 1)) for s in stride]
    geometry = {"stride": stride, "padding": padding, "output_padding": output_padding, "dilation": dilation}
    check_conv(
        data, f"conv_transpose{dims}d", data.draw(st.one_of(*groupings.values())), kernel, size, geometry
    )


@given(
    st.sampled_from([1, 2]),
    per_axis(2, 1, 2),
    per_axis(2, 1, 2),
    per_axis(2, 1, 6),
    per_axis(2, 3, 9),
    st.data(),
)
def test_skipping_rows_of_zero_padding_changes_nothing(groups, stride, dilation, padding, size, data):
    weight = data.draw(weights((70, 33, 3, 3), 70))
    x, quantization = data.draw(tensors((2, 33 * groups, *size))), Quantization(0.02, 0)
    exact = functional.conv2d(quantization.real(x), *weight.real(), stride, padding, dilation, groups)
    packed = ops.conv2d_prepack(*weight, stride, padding, dilation, groups)
    check_layer(data, ops.conv2d, x, quantization, packed, exact)


@pytest.mark.parametrize(("kernel", "width"), [(3, 1), (5, 1), (7, 1), (3, 2), (3, 4), (1, 8), (3, 16)])
@settings(max_examples=25)
@given(channel_counts, per_axis(2, 1, 2), per_axis(2, 0, 3), per_axis(2, 0, 11), quantizations(), st.data())
def test_symmetric_narrow_groups_match_float64(
    kernel, width, groups, stride, padding, extra, quantization, data
):
    weight = symmetric_weight(groups * width, width, kernel, kernel)
    dilation = data.draw(st.just([1, 1]) | per_axis(2, 1, 3))
    size = [
        max((kernel - 1) * d + 1 - 2 * p, 1) + e for d, p, e in zip(dilation, padding, extra, strict=True)
    ]
    x = data.draw(activations((2, groups * width, *size)))
    exact = functional.conv2d(quantization.real(x), *weight.real(), stride, padding, dilation, groups)
    packed = ops.conv2d_prepack(*weight, stride, padding, dilation, groups)
    weight.assert_unpacked_as(ops.conv2d_unpack(packed))
    check_layer(data, ops.conv2d, x, quantization, packed, exact)


@pytest.mark.parametrize(
    ("x_shape", "weight_shape", "groups"),
    [
        ((2, 3, 300, 290), (8, 3, 3, 3), 1),
        ((3, 40, 70, 90), (8, 40, 3, 3), 1),
        ((2, 40, 70, 90), (40, 1, 3, 3), 40),
        ((2, 40, 70, 90), (40, 1, 5, 5), 40),
        ((2, 40, 70, 90), (40, 4, 3, 3), 10),
        ((1, 256, 5, 5), (300, 256, 3, 3), 1),
    ],
)
def test_large_inputs_are_right_at_any_thread_count(x_shape, weight_shape, groups, threads):
    weight, x = symmetric_weight(*weight_shape), torch.randn(x_shape)
    packed = ops.conv2d_prepack(*weight, 1, 1, 1, groups)
    exact = functional.conv2d(
        (ops.quantize(x, 0.03, 120).double() - 120) * 0.03, *weight.real(), 1, 1, 1, groups
    )
    results = []
    for count in (1, 2, 7):
        threads(count)
        results.append(ops.conv2d(x, 0.03, 120, packed, 0.25, 128))
    assert all(torch.equal(result, results[0]) for result in results)
    torch.testing.assert_close(results[0].double(), (exact / 0.25 + 128).clamp(0, 255), rtol=0, atol=0.501)


@pytest.mark.parametrize("channels", [3, 8])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_non_finite_input_raises(channels, layout, value):
    x = torch.randn(1, channels, 9, 21).contiguous(memory_format=layout)
    x[0, -1, -1, -1] = value
    with pytest.raises(ValueError, match="x holds NaN or inf"):
        ops.conv2d(x, 0.1, 0, ops.conv2d_prepack(*symmetric_weight(4, channels, 3, 3)))


@pytest.mark.parametrize(
    ("geometry", "message"),
    [
        ({"stride": 0}, "stride must be at least 1"),
        ({"padding": [-1, 0]}, "padding must be at least 0"),
        ({"dilation": [1, 1, 1]}, "dilation must have 1 or 2 values"),
        ({"groups": 3}, r"groups \(3\) must be positive and divide"),
    ],
)
def test_bad_geometry_is_named(geometry, message):
    with pytest.raises(RuntimeError, match=message):
        ops.conv2d_prepack(*symmetric_weight(4, 2, 3, 3), **geometry)


@pytest.mark.parametrize(
    ("shape", "message"),
    [((1, 3, 5, 5), "must have 2 channels"), ((5, 5), "must have 4 dimensions"), ((1, 2, 2, 5), "too small")],
)
def test_bad_input_shape_is_named(shape, message):
    with pytest.raises(RuntimeError, match=message):
        ops.conv2d(torch.zeros(shape), 0.1, 0, ops.conv2d_prepack(*symmetric_weight(4, 2, 3, 3)))


def test_weight_of_another_conv_is_refused():
    with pytest.raises(TypeError, match="packed by conv1d_prepack"):
        ops.conv2d(torch.zeros(1, 2, 5, 5), 0.1, 0, ops.conv1d_prepack(*symmetric_weight(4, 2, 3)))
