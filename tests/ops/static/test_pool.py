import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ops.strategies import assert_channels_last, channel_counts, epilogues, ops, quantizations, tensors

pytestmark = pytest.mark.parametrize("dims", [1, 2, 3])


def per_axis(dims, low, high):
    return st.lists(st.integers(low, high), min_size=dims, max_size=dims)


@st.composite
def images(draw, dims):
    batch = draw(st.sampled_from([(1,), (2,), (), (0,)]))
    return draw(tensors((*batch, draw(channel_counts), *draw(per_axis(dims, 1, 8)))))


@st.composite
def windows(draw, dims):
    """Kernel size, stride and padding. The padding is now and then more than aten allows."""
    kernel = draw(per_axis(dims, 1, 4))
    padding = [draw(st.integers(0, k // 2)) for k in kernel]
    return (
        kernel,
        draw(per_axis(dims, 1, 3) | st.just([])),
        draw(st.sampled_from([padding] * 5 + [[2] * dims])),
    )


def in_float(name, x, *arguments):
    """aten's result, or None if it refuses."""
    try:
        return getattr(torch.ops.aten, name)(x, *arguments)
    except RuntimeError:
        return None


@given(data=st.data(), ceil_mode=st.booleans())
def test_max_pool_equals_float(dims, data, ceil_mode):
    name, q = f"max_pool{dims}d", data.draw(images(dims))
    arguments = (*data.draw(windows(dims)), data.draw(per_axis(dims, 1, 2)), ceil_mode)
    exact = in_float(name, q.double(), *arguments)
    if exact is None:
        with pytest.raises(RuntimeError, match=name):
            getattr(ops, name)(q, *arguments)
        return
    actual = getattr(ops, name)(q, *arguments)
    # A dilated window can miss the input altogether, where float gives -inf.
    assert torch.equal(actual, exact.clamp(min=0).byte())
    assert_channels_last(actual, dims)


def check_average(data, name, dims, arguments):
    q, quantization = data.draw(images(dims)), data.draw(quantizations())
    exact = in_float(name, quantization.real(q).contiguous(), *arguments)
    if exact is None:
        with pytest.raises(RuntimeError, match=name):
            getattr(ops, name)(q, *quantization, *arguments)
        return
    epilogue = data.draw(epilogues(exact))
    actual = getattr(ops, name)(q, *quantization, *arguments, *epilogue)
    epilogue.assert_gives(actual, exact)
    assert_channels_last(actual, dims)


@given(
    data=st.data(), ceil_mode=st.booleans(), include_pad=st.booleans(), divisor=st.none() | st.integers(-1, 5)
)
def test_avg_pool_matches_float64(dims, data, ceil_mode, include_pad, divisor):
    arguments = (*data.draw(windows(dims)), ceil_mode, include_pad, *([divisor] if dims > 1 else []))
    check_average(data, f"avg_pool{dims}d", dims, arguments)


@given(data=st.data())
def test_adaptive_avg_pool_matches_float64(dims, data):
    check_average(data, f"adaptive_avg_pool{dims}d", dims, [data.draw(per_axis(dims, 1, 9))])


def test_average_of_a_huge_window_does_not_overflow(dims):
    q = torch.full((1, 1, *[1] * (dims - 1), 9_000_000), 255, dtype=torch.uint8)
    assert getattr(ops, f"adaptive_avg_pool{dims}d")(q, 1.0, 0, [1] * dims).item() == pytest.approx(255)
