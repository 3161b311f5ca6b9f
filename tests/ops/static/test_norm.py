import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from ops.strategies import activations, channel_counts, epilogues, largest, ops, quantizations

extents = st.lists(st.sampled_from([2, 3, 5]), min_size=1, max_size=3) | st.just([23, 25])


@st.composite
def images(draw, channels=channel_counts):
    """The operator's first three arguments, and what they mean."""
    x = draw(activations((draw(st.integers(1, 2)), draw(channels), *draw(extents))))
    quantization = draw(quantizations())
    return (x, *quantization), x.double() if x.is_floating_point() else quantization.real(x)


def vectors(count, channels):
    return [torch.linspace(0.5, 2 + i, channels) for i in range(count)]


@given(images(), st.booleans(), st.data())
def test_batch_norm_matches_float64(image, activates, data):
    arguments, real = image
    weight, bias, mean, variance = vectors(4, real.size(1))
    before = F.batch_norm(real, mean.double(), variance.double(), weight.double(), bias.double(), eps=0.1)
    exact = F.silu(before) if activates else before
    epilogue = data.draw(epilogues(exact))
    actual = ops.batch_norm(
        *arguments, weight, bias, mean, variance, 0.1, *epilogue, "silu" if activates else "none"
    )
    epilogue.assert_gives(actual, exact, largest(before))


@given(images(channel_counts.map(lambda count: 2 * count)), st.sampled_from([1, 2, None]), st.data())
def test_group_and_instance_norm_match_float64(image, groups, data):
    arguments, real = image
    weight, bias = vectors(2, real.size(1))
    exact = F.group_norm(real, groups or real.size(1), weight.double(), bias.double(), 0.1)
    epilogue = data.draw(epilogues(exact))
    norm, own = (ops.group_norm, [groups]) if groups else (ops.instance_norm, [])
    epilogue.assert_gives(norm(*arguments, *own, weight, bias, 0.1, *epilogue), exact, 4 * largest(real))


@given(images(), st.booleans(), st.booleans(), st.data())
def test_mean_matches_float64(image, keepdim, over_pixels, data):
    arguments, real = image
    dims = list(range(2, real.dim())) if over_pixels else [1]
    exact = real.mean(dims, keepdim)
    epilogue = data.draw(epilogues(exact))
    epilogue.assert_gives(ops.mean(*arguments, dims, keepdim, *epilogue), exact, largest(real))


def test_a_large_mean_does_not_cancel_the_variance():
    x = torch.randn(1, 4, 50, 50) + 1e4
    actual = ops.instance_norm(x, 1.0, 0, None, None, 1e-5)
    torch.testing.assert_close(actual.double(), F.instance_norm(x.double()), rtol=0, atol=5e-3)


def test_the_thread_count_changes_nothing(threads):
    x, results = torch.randn(2, 24, 90, 90), []
    for count in (1, 3):
        threads(count)
        results.append(ops.group_norm(x, 1.0, 0, 4, None, None, 1e-5))
    assert torch.equal(*results)


def test_an_empty_batch_works():
    assert ops.group_norm(torch.zeros(0, 4, 3), 1.0, 0, 2, None, None, 1e-5).shape == (0, 4, 3)


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_a_value_that_is_not_finite_shows_or_raises(value):
    x = torch.randn(1, 4, 5)
    x[0, 3, 4] = value
    assert ops.group_norm(x, 1.0, 0, 2, None, None, 1e-5)[0, 2:].isnan().all()
    with pytest.raises(ValueError, match="NaN or inf"):
        ops.group_norm(x, 1.0, 0, 2, None, None, 1e-5, scale=0.1)


def test_bad_arguments_are_named():
    x = torch.zeros(1, 4, 5)
    with pytest.raises(ValueError, match="num_groups is 3"):
        ops.group_norm(x, 1.0, 0, 3, None, None, 1e-5)
    with pytest.raises(ValueError, match="running_var"):
        ops.batch_norm(x, 1.0, 0, None, None, torch.zeros(4), torch.ones(3), 1e-5)
