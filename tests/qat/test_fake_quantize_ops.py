import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

ops = torch.ops.jitquant
LEVELS = [(0, 255), (0, 127), (-128, 127), (-7, 7), (0, 15)]


def in_aten(op, *args):
    """Runs the form that other devices get, on CPU tensors."""
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
    return torch.library.get_kernel(op.default, "CUDA").call_boxed(keys, *args)


@st.composite
def cases(draw, dtypes=(torch.float32,)):
    """x in any order of dimensions, and the other arguments of fake_quantize."""
    shape = draw(st.lists(st.integers(1, 19), min_size=1, max_size=4))
    order = draw(st.permutations(range(len(shape))))
    axis = draw(st.none() | st.integers(0, len(shape) - 1))
    low, high = draw(st.sampled_from(LEVELS))
    torch.manual_seed(draw(st.integers(0, 1000)))
    channels = 1 if axis is None else shape[order[axis]]
    # Halves of a scale that is a power of two are ties.
    has_ties = draw(st.booleans())
    scale = torch.full([channels], 0.25) if has_ties else torch.rand(channels) + 0.01
    x = torch.randint(-2 * high, 2 * high, shape) / 8 if has_ties else torch.randn(shape) * high / 2
    x = x.to(draw(st.sampled_from(dtypes))).permute(order)
    if draw(st.booleans()) and axis != 0:
        x = x[::2]
    return x, scale, torch.randint(low, high + 1, [channels], dtype=torch.int32), axis, low, high


def torch_fake_quantize(x, scale, zero_point, axis, low, high):
    if axis is None:
        return torch.fake_quantize_per_tensor_affine(x, scale, zero_point, low, high)
    return torch.fake_quantize_per_channel_affine(x, scale, zero_point, axis, low, high)


def spoiled(x):
    specials = torch.tensor([math.nan, math.inf, -math.inf], dtype=x.dtype)
    return x.where(torch.rand(x.shape) < 0.8, specials[torch.randint(3, x.shape)])


def assert_identical(got, want):
    torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)


def new_state(channels, device="cpu"):
    low = torch.full([channels], math.inf, device=device)
    return [low, -low, torch.ones_like(low), torch.zeros_like(low, dtype=torch.int32)]


@given(cases((torch.float32, torch.float32, torch.float64, torch.bfloat16, torch.float16)))
def test_values_and_gradients_equal_torchs(case):
    x, *rest = case
    x.requires_grad_()
    got, want = ops.fake_quantize(x, *rest)[0], torch_fake_quantize(x, *rest)
    assert_identical(got, want)
    gradient = torch.randn(x.shape).to(x.dtype)
    assert_identical(torch.autograd.grad(got, x, gradient), torch.autograd.grad(want, x, gradient))


@given(cases((torch.float32, torch.bfloat16)), st.booleans(), st.sampled_from([None, 0, 1]))
def test_other_devices_round_as_the_cpu_does(case, quantize, switch):
    enabled = None if switch is None else torch.tensor([switch], dtype=torch.uint8)
    arguments = spoiled(case[0]), *case[1:], quantize, enabled
    rounded, inside = ops.fake_quantize(*arguments)
    assert_identical(in_aten(ops.fake_quantize, *arguments), (rounded, inside))
    arguments = spoiled(torch.randn_like(rounded)), inside, quantize, enabled
    assert_identical(in_aten(ops.fake_quantize_backward, *arguments), ops.fake_quantize_backward(*arguments))


@given(cases(), st.sampled_from([None, 0]), st.sampled_from([None, 0.01, 1.0]), st.booleans(), st.booleans())
def test_other_devices_observe_as_the_cpu_does(case, zero_point, averaging, only_first, enabled):
    x, scale, _, axis, low, high = case
    ours, theirs = new_state(len(scale)), new_state(len(scale))
    for step in range(3):
        batch = spoiled(x * (step + 0.5) - step)
        switch = torch.tensor([enabled or step == 0])
        settings = axis, low, high, zero_point, averaging, 1e-7, only_first, switch
        ops.observe_range(batch, *ours, *settings)
        in_aten(ops.observe_range, batch, *theirs, *settings)
        assert_identical(ours, theirs)


@pytest.mark.parametrize("axis", [None, 0, 1, 2])
def test_threads_change_nothing(axis):
    x, gradient = torch.randn(37, 101, 83, requires_grad=True), torch.randn(37, 101, 83)
    before, results = torch.get_num_threads(), []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        state = new_state(1 if axis is None else x.size(axis))
        y = ops.observe_and_fake_quantize(x, *state, axis, 0, 15, None, None, 1e-7, False, None, True, None)
        results.append([y, *state, *torch.autograd.grad(y, x, gradient)])
    torch.set_num_threads(before)
    assert_identical(*results)


def test_a_tensor_that_takes_huge_pages_keeps_its_layout():
    x = torch.randn(2100, 2000).t().requires_grad_()
    rest = torch.tensor([0.1]), torch.zeros(1, dtype=torch.int32), None, -7, 7
    got, want = ops.fake_quantize(x, *rest)[0], torch_fake_quantize(x, *rest)
    assert torch.equal(got, want) and got.stride() == x.stride()
    assert torch.equal(*torch.autograd.grad(got, x, x), *torch.autograd.grad(want, x, x))


@given(st.integers(1, 300), st.integers(-30, 30))
def test_a_quantized_gradient_is_the_nearest_of_255_levels(size, exponent):
    gradient, inside = torch.randn(size) * 10.0**exponent, torch.rand(size) < 0.8
    inside[0] = True
    masked = gradient * inside
    step = masked.abs().max() / 127
    want = torch.fake_quantize_per_tensor_affine(masked, step.item(), 0, -127, 127)
    assert_identical(ops.fake_quantize_backward(gradient, inside, True), want)


@pytest.mark.parametrize(
    "gradient", [[], [0.0, 0.0], [math.nan], [math.inf, -math.inf, math.nan, 127.0, -3.0, 0.0]], ids=str
)
def test_zero_and_non_finite_gradients_pass_unchanged(gradient):
    gradient = torch.tensor(gradient)
    inside = torch.ones_like(gradient, dtype=torch.bool)
    assert_identical(ops.fake_quantize_backward(gradient, inside, True), gradient)


def test_nan_stays_and_infinities_saturate():
    _, _, scale, zero_point = new_state(1)
    x = torch.tensor([math.nan, math.inf, -math.inf, 1e30, 2.4])
    rounded, inside = ops.fake_quantize(x, scale, zero_point, None, -7, 7)
    assert_identical(rounded, torch.tensor([math.nan, 7, -7, 7, 2]))
    assert inside.tolist() == [False, False, False, False, True]


def test_gradients_have_gradients():
    x = torch.tensor([1.2, 100.0], requires_grad=True)
    y, _ = ops.fake_quantize(x, *new_state(1)[2:], None, -7, 7)
    (slope,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
    assert torch.autograd.grad(slope.sum(), x)[0].tolist() == [2, 0]


@pytest.mark.parametrize("axis", [None, 1])
def test_meta_tensors_get_shapes_and_gradients(axis):
    x = torch.empty(2, 3, 4, 5, device="meta", dtype=torch.float16, requires_grad=True)
    state, on = new_state(1 if axis is None else 3, "meta"), torch.ones(1, device="meta")
    y = ops.observe_and_fake_quantize(x, *state, axis, 0, 255, None, 0.01, 1e-7, False, on, True, on)
    y.sum().backward()
    assert (y.shape, y.dtype, x.grad.shape, x.grad.device.type) == (x.shape, x.dtype, x.shape, "meta")


@pytest.mark.parametrize(("axis", "quantize"), [(None, False), (1, True)])
def test_opcheck(axis, quantize):
    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last).requires_grad_()
    state, on = new_state(1 if axis is None else 3), torch.ones(1, dtype=torch.uint8)
    observing = *state, axis, 0, 255, None, 0.01, 1e-7, False, on
    for op, arguments in [
        (ops.fake_quantize, (x, *state[2:], axis, -1, 1, quantize, on)),
        (ops.fake_quantize_backward, (x, x > 0, quantize, on)),
        (ops.observe_range, (x.detach(), *observing)),
        (ops.observe_and_fake_quantize, (x, *observing, quantize, on)),
    ]:
        assert set(torch.library.opcheck(op, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": torch.ones(2, 3, dtype=torch.int64)}, TypeError, "floating-point"),
        ({"axis": 2}, IndexError, "axis 2"),
        ({"axis": 1}, ValueError, r"per channel \(3\)"),
        ({"quant_min": 255}, ValueError, "below quant_max"),
        ({"scale": torch.zeros(1)}, ValueError, "positive"),
        ({"zero_point": torch.tensor([256], dtype=torch.int32)}, ValueError, "zero_point must be in"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    _, _, scale, zero_point = new_state(1)
    good = {"x": torch.ones(2, 3), "scale": scale, "zero_point": zero_point, "axis": None}
    with pytest.raises(error, match=message):
        ops.fake_quantize(**good | {"quant_min": 0, "quant_max": 255} | change)
