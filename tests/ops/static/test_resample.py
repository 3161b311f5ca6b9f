import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from ops.strategies import (
    Epilogue,
    activations,
    channel_counts,
    epilogues,
    largest,
    ops,
    quantizations,
    tensors,
)

batches = st.integers(0, 2)
sizes = st.integers(1, 6)


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
@given(batches, channel_counts, st.lists(sizes, min_size=1, max_size=3), st.integers(0, 255), st.data())
def test_pad_does_what_torch_does(mode, batch, channels, extents, zero_point, data):
    q = data.draw(tensors((batch, channels, *extents)))
    amounts = [data.draw(st.sampled_from([0, 1, 1, 2, 3, -1])) for _ in range(2 * len(extents))]
    try:
        want = F.pad(q, amounts, mode, zero_point if mode == "constant" else None)
    except RuntimeError:
        with pytest.raises(RuntimeError):
            ops.pad(q, zero_point, amounts, mode)
    else:
        actual = ops.pad(q, zero_point, amounts, mode)
        assert actual.shape == want.shape
        # Where a pad both crops and wraps around, torch leaves some elements unset.
        assert torch.equal(actual, want) or (mode == "circular" and min(amounts) < 0)


@given(st.lists(st.sampled_from([0, 1, 2, 3, 7, 17]), min_size=1, max_size=4), quantizations(), st.data())
def test_cat_copies_or_requantizes(shape, result, data):
    dim = data.draw(st.integers(-len(shape), len(shape) - 1))
    parts, own = [], []
    for length in data.draw(st.lists(st.sampled_from([0, 1, 5, 70]), min_size=1, max_size=3)):
        shape[dim] = length
        parts.append(data.draw(activations(tuple(shape))))
        own.append(data.draw(st.just(result) | quantizations()))
    reals = [x.double() if x.is_floating_point() else its.real(x) for x, its in zip(parts, own, strict=True)]
    actual = ops.cat(parts, *zip(*own, strict=True), dim, *result)
    Epilogue(*result, None, None).assert_gives(actual, torch.cat(reals, dim))


def test_cat_refuses_parts_that_do_not_fit():
    with pytest.raises(RuntimeError, match="must match"):
        ops.cat([torch.zeros(2, 3).byte(), torch.zeros(2, 4).byte()], [1.0, 1.0], [0, 0], 0, 1.0, 0)
    with pytest.raises(ValueError, match="one element per tensor"):
        ops.cat([torch.zeros(2, 3).byte()], [1.0, 1.0], [0], 0, 1.0, 0)


@given(
    st.tuples(batches, channel_counts, sizes, sizes).flatmap(tensors),
    quantizations(),
    st.booleans(),
    st.data(),
)
def test_bilinear_upsampling_matches_float64(q, quantization, align_corners, data):
    size, factors = None, None
    if data.draw(st.booleans()):
        size = [data.draw(st.integers(1, 13)) for _ in range(2)]
    else:
        factors = [data.draw(st.sampled_from([1.0, 1.7, 2.0, 3.0])) for _ in range(2)]
    real = quantization.real(q)
    exact = F.interpolate(real, size, factors, "bilinear", align_corners)
    epilogue = data.draw(epilogues(exact))
    actual = ops.upsample_bilinear2d(q, *quantization, size, align_corners, factors, *epilogue)
    epilogue.assert_gives(actual, exact, largest(real))


@pytest.mark.parametrize(
    ("size", "factors"), [(None, None), ([2], None), ([0, 2], None), (None, [float("nan"), 1])]
)
def test_upsampling_refuses_bad_sizes(size, factors):
    with pytest.raises(ValueError, match=r"output.size"):
        ops.upsample_bilinear2d(torch.zeros(1, 1, 2, 2).byte(), 1.0, 0, size, False, factors)
