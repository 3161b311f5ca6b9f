import copy
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.ao import quantization as ao

import jitquant
from agreement import reloaded
from jitquant import FakeQuantize, FakeQuantizeWithBackward

PER_CHANNEL = {"observer": ao.MovingAveragePerChannelMinMaxObserver, "ch_axis": 1}
SETTINGS = [
    {},
    {"qscheme": torch.per_tensor_symmetric},
    {"qscheme": torch.per_tensor_symmetric, "dtype": torch.qint8, "quant_min": -8, "quant_max": 7},
    {"observer": ao.MinMaxObserver, "quant_min": 0, "quant_max": 127},
    {"averaging_constant": 0.3, "dtype": torch.qint8},
    {**PER_CHANNEL, "qscheme": torch.per_channel_affine},
    {**PER_CHANNEL, "qscheme": torch.per_channel_symmetric, "dtype": torch.qint8},
    {"observer": ao.PerChannelMinMaxObserver, "ch_axis": 1},
    {"observer": ao.FixedQParamsObserver, "scale": 0.02, "zero_point": 30},
    {"observer": ao.HistogramObserver, "bins": 32},
]


def step(quantizer, x, gradient):
    x = x.clone().requires_grad_()
    y = quantizer(x)
    return y, *torch.autograd.grad(y, x, gradient)


def assert_steps_alike(ours, theirs, shape=(4, 3, 5), steps=3):
    for i in range(steps):
        x, gradient = torch.randn(shape) * (i + 1) + i, torch.randn(shape)
        torch.testing.assert_close(step(ours, x, gradient), step(theirs, x, gradient), rtol=0, atol=0)


@given(st.sampled_from(SETTINGS), st.lists(st.integers(1, 20), min_size=2, max_size=4), st.integers(0, 1000))
def test_it_equals_torchs_module(settings, shape, seed):
    torch.manual_seed(seed)
    ours, theirs = FakeQuantize(**settings), ao.FakeQuantize(**settings)
    assert_steps_alike(ours, theirs, shape)
    assert [x.tolist() for x in ours.calculate_qparams()] == [
        theirs.scale.tolist(),
        theirs.zero_point.tolist(),
    ]


@pytest.mark.parametrize("settings", [SETTINGS[0], SETTINGS[6], SETTINGS[9]])
def test_it_scripts_saves_and_resumes(settings):
    eager, scripted = FakeQuantize(**settings), jitquant.script(FakeQuantize(**settings))
    assert_steps_alike(scripted, eager)
    for fresh in (FakeQuantize(**settings), jitquant.script(FakeQuantize(channels=3, **settings))):
        fresh.load_state_dict(copy.deepcopy(eager.state_dict()))
        assert_steps_alike(fresh, reloaded(scripted))


@pytest.mark.parametrize("compile", [lambda x: x, jitquant.script])
def test_observer_and_rounding_switch_apart(compile):
    quantizer, x = compile(FakeQuantize(averaging_constant=1)), torch.linspace(0, 1, 1000)
    quantizer.disable_fake_quant()
    assert [y.tolist() for y in step(quantizer, x, x)] == [x.tolist()] * 2
    assert quantizer.scale.item() == pytest.approx(1 / 255)
    quantizer.enable_fake_quant()
    quantizer.disable_observer()
    assert quantizer(2 * x).max().item() == pytest.approx(1)
    quantizer.enable_observer()
    assert quantizer(2 * x).max().item() == pytest.approx(2)
    assert len(quantizer(x).unique()) == 256


def test_eval_mode_keeps_the_first_range_and_a_dynamic_one_keeps_none():
    kept, dynamic = FakeQuantize().eval(), FakeQuantize(is_dynamic=True).eval()
    for top in (1.0, 5.0):
        x = torch.tensor([0, top])
        assert (kept(x).max().item(), dynamic(x).max().item()) == pytest.approx((1, top))


def test_values_that_are_not_finite_and_empty_tensors_leave_the_range_alone():
    quantizer = FakeQuantize()
    quantizer(torch.empty(0, 3))
    quantizer(torch.tensor([math.nan, math.inf]))
    assert not quantizer.has_range()
    quantizer(torch.tensor([math.nan, math.inf, 255.0, -math.inf]))
    assert quantizer.scale.item() == 1 and quantizer.has_range()


def test_values_that_are_not_finite_do_not_reach_a_histogram():
    quantizer = FakeQuantize(ao.HistogramObserver, bins=32)
    for _ in range(2):
        rounded = quantizer(torch.tensor([math.nan, math.inf, 255.0, -math.inf]))
    assert rounded[0].isnan() and rounded[1:].tolist() == pytest.approx([255, 255, 0], abs=8)


@given(st.sampled_from(SETTINGS[:8]))
def test_without_quantize_backward_it_is_the_plain_module(settings):
    assert_steps_alike(
        FakeQuantizeWithBackward(quantize_backward=False, **settings), FakeQuantize(**settings)
    )


@pytest.mark.parametrize("compile", [lambda x: x, jitquant.script])
def test_each_gradient_gets_its_own_scale(compile):
    quantizer, x = compile(FakeQuantizeWithBackward()), torch.rand(5000)
    for size in (1e-9, 1, 1e9):
        gradient = torch.linspace(-size, size, len(x))
        y, got = step(quantizer, x, gradient)
        assert torch.equal(y, FakeQuantize()(x))
        assert len(got.unique()) == 255 and (got - gradient).abs().max() <= size / 253
    quantizer.disable_fake_quant()
    assert torch.equal(step(quantizer, x, gradient)[1], gradient)


def test_under_autocast_it_keeps_the_dtype_and_equals_torchs():
    layer, x = torch.nn.Linear(8, 8), torch.randn(16, 8)
    results = []
    for quantizer in (FakeQuantize(), ao.FakeQuantize()):
        with torch.autocast("cpu"):
            y = quantizer(layer(x))
        results.append((y, *torch.autograd.grad(y.float().square().sum(), layer.weight)))
    assert results[0][0].dtype == torch.bfloat16
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"quant_min": 0}, "both quant_min and quant_max"),
        ({"observer": ao.PlaceholderObserver}, "chooses scales"),
        ({"observer": ao.default_float_qparams_observer}, "affine or symmetric"),
        ({"observer": ao.HistogramObserver, "is_dynamic": True}, "min/max observer"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        FakeQuantize(**settings)
