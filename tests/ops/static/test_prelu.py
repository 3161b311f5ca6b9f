import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from ops.strategies import activations, epilogues, largest, ops, quantizations


@given(st.lists(st.sampled_from([0, 1, 2, 7, 19]), max_size=4), st.booleans(), quantizations(), st.data())
def test_prelu_matches_float64(shape, per_channel, quantization, data):
    x = data.draw(activations(shape))
    real = x.double() if x.is_floating_point() else quantization.real(x)
    slopes = torch.linspace(-0.5, 2, shape[1] if per_channel and len(shape) > 1 else 1)
    exact = F.prelu(real, slopes.double())
    epilogue = data.draw(epilogues(exact))
    epilogue.assert_gives(ops.prelu(x, *quantization, slopes, *epilogue), exact, largest(real))


def test_bad_arguments_are_named():
    x = torch.zeros(1, 4, 5)
    with pytest.raises(ValueError, match="one slope, or one per index"):
        ops.prelu(x, 1.0, 0, torch.ones(5))
    with pytest.raises(ValueError, match="NaN or inf"):
        ops.prelu(x / 0, 1.0, 0, torch.ones(4), scale=0.1)
