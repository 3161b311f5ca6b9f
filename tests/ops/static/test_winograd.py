import io

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

import jitquant
from ops.strategies import activations, assert_channels_last, channel_counts, check_layer, ops, quantizations

ZERO = torch.tensor([0])
G = torch.tensor([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]])


def random_weight(inputs, outputs):
    values = torch.randint(-128, 128, (16 * outputs, inputs), dtype=torch.int8)
    return values, torch.randint(1, 9, (16 * outputs,)) / 4096, ZERO, torch.randn(outputs)


@settings(max_examples=60)
@given(data=st.data())
def test_input_that_needs_no_shrinking_gives_the_direct_result(data):
    inputs, outputs = data.draw(channel_counts), data.draw(channel_counts)
    padding = data.draw(st.lists(st.integers(0, 3), min_size=2, max_size=2))
    size = [max(3 - 2 * p, 1) + data.draw(st.integers(0, 14)) for p in padding]
    batch = data.draw(st.sampled_from([(1,), (3,), (), (0,)]))
    quantization = data.draw(quantizations())
    scale, zero_point = quantization.scale, quantization.zero_point
    x = (torch.randint(-31, 32, (*batch, inputs, *size)) + zero_point).clamp(0, 255).to(torch.uint8)
    weight, bias = torch.randint(-14, 15, (outputs, inputs, 3, 3)), torch.randn(outputs)
    values = (G @ weight @ G.T).permute(2, 3, 0, 1).reshape(-1, inputs).to(torch.int8)
    packed = ops.conv2d_winograd_prepack(values, torch.tensor([1 / 1024]), ZERO, bias, padding)
    real = (x.double() - zero_point) * scale
    exact = functional.conv2d(real, weight.double() / 256, bias.double(), padding=padding)
    assert_channels_last(check_layer(data, ops.conv2d, x, quantization, packed, exact), 2)


@settings(max_examples=40)
@given(data=st.data())
def test_any_input_gives_what_float_ops_simulate(data):
    inputs, outputs = data.draw(channel_counts), data.draw(channel_counts)
    x = data.draw(activations((*data.draw(st.sampled_from([(2,), (), (0,)])), inputs, 9, 12)))
    quantization = data.draw(quantizations())
    params = quantization.scale, quantization.zero_point
    values, scales, _, bias = weight = random_weight(inputs, outputs)
    got = ops.conv2d(x, *params, ops.conv2d_winograd_prepack(*weight, [1, 0]))
    real = ops.dequantize(x if x.dtype == torch.uint8 else ops.quantize(x, *params), *params)
    want = ops.conv2d_winograd_simulate(real, *params, values * scales[:, None], bias, [1, 0])
    torch.testing.assert_close(got, want, rtol=0, atol=1e-5 * float(want.abs().max()) if want.numel() else 0)


@pytest.mark.parametrize("shape", [(2, 40, 37, 35), (1, 300, 7, 7)])
def test_the_thread_count_changes_nothing(shape):
    packed = ops.conv2d_winograd_prepack(*random_weight(shape[1], 200), 1)
    x = torch.randint(0, 256, shape, dtype=torch.uint8)
    threads, results = torch.get_num_threads(), []
    for count in (1, 3):
        torch.set_num_threads(count)
        results.append(ops.conv2d(x, 0.1, 3, packed))
    torch.set_num_threads(threads)
    assert torch.equal(*results)


def test_a_saved_weight_keeps_its_values_and_padding():
    holder, weight = torch.nn.Module(), random_weight(5, 7)
    holder.packed = ops.conv2d_winograd_prepack(*weight, [2, 0])
    file = io.BytesIO()
    jitquant.save(jitquant.script(holder), file)
    loaded = jitquant.load(io.BytesIO(file.getvalue())).packed
    assert all(map(torch.equal, ops.conv2d_winograd_unpack(loaded), weight))
    x = torch.randn(1, 5, 6, 6)
    assert torch.equal(ops.conv2d(x, 0.1, 128, loaded), ops.conv2d(x, 0.1, 128, holder.packed))


def test_bad_arguments_are_named():
    values, scales, _, bias = random_weight(5, 7)
    for message, arguments in {
        r"shape \[16 \* outputs": (values[1:], scales[1:], ZERO),
        "32768 inputs": (values.new_zeros(16, 32769), scales[:1], ZERO),
        "weight": (values.to(torch.uint8), scales, ZERO),
        "scales": (values, scales[:7], ZERO),
        "zero_points must all be 0": (values, scales, ZERO + 1),
        "bias": (values, scales, ZERO, bias[1:]),
        "padding": (values, scales, ZERO, bias, -1),
    }.items():
        with pytest.raises((ValueError, TypeError, RuntimeError), match=f"winograd_prepack.*{message}"):
            ops.conv2d_winograd_prepack(*arguments)
    with pytest.raises(TypeError, match="Use conv2d_winograd_unpack"):
        ops.conv2d_unpack(ops.conv2d_winograd_prepack(values, scales, ZERO))
    with pytest.raises(TypeError, match="packed by conv2d_prepack"):
        ops.conv2d_winograd_unpack(ops.conv2d_prepack(values[:, :, None, None], scales, ZERO))
