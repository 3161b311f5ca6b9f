"""Hypothesis strategies for operator tests, and the float64 arithmetic they are compared with."""

from dataclasses import dataclass

import torch
from hypothesis import strategies as st

ops = torch.ops.jitquant

# Either side of every vector and panel width.
channel_counts = st.sampled_from([1, 2, 3, 4, 5, 8, 15, 16, 17, 24, 32, 33, 48, 63, 64, 65, 96, 130])
byte_dtypes = st.sampled_from([torch.uint8, torch.int8])
generators = st.integers(0, 2**32).map(lambda seed: torch.Generator().manual_seed(seed))


@dataclass
class Quantization:
    scale: float
    zero_point: int

    def __iter__(self):
        return iter((self.scale, self.zero_point))

    def real(self, x):
        """What a layer takes `x` to mean, in float64."""
        q = ops.quantize(x, *self) if x.is_floating_point() else x
        return (q.double() - self.zero_point) * self.scale


def quantizations(dtype=torch.uint8):
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    zero_points = st.sampled_from([low, high, low + 128]) | st.integers(low, high)
    return st.builds(Quantization, st.floats(2**-8, 2**-2, width=32), zero_points)


def random_bytes(shape, generator, dtype=torch.uint8):
    return torch.randint(0, 256, shape, generator=generator).to(dtype)


@st.composite
def tensors(draw, shape, dtype=torch.uint8):
    """Random values of one shape, in contiguous, channels-last, permuted or gapped memory."""
    generator = draw(generators)
    if dtype.is_floating_point:
        x = 4 * torch.randn(shape, generator=generator, dtype=dtype)
    else:
        x = random_bytes(shape, generator, dtype)
    layout = draw(st.sampled_from(["contiguous", "channels_last", "permuted", "gapped"]))
    if layout == "contiguous" or x.dim() < 2:
        return x
    if layout == "gapped":
        return torch.stack([x, x], -1)[..., 0]
    order = [0, *range(2, x.dim()), 1] if layout == "channels_last" else draw(st.permutations(range(x.dim())))
    return torch.empty_permuted(shape, order, dtype=dtype).copy_(x)


def activations(shape):
    return tensors(shape) | tensors(shape, torch.float32)


@dataclass
class Weight:
    values: torch.Tensor
    scales: torch.Tensor
    zero_points: torch.Tensor
    bias: torch.Tensor | None
    axis: int = 0

    def __iter__(self):
        return iter((self.values, self.scales, self.zero_points, self.bias))

    def real(self):
        shape = [-1 if dim == self.axis else 1 for dim in range(self.values.dim())]
        values = (self.values.double() - self.zero_points.view(shape)) * self.scales.view(shape)
        return values, None if self.bias is None else self.bias.double()

    def assert_unpacked_as(self, unpacked):
        torch.testing.assert_close(list(unpacked), list(self), rtol=0, atol=0)


def symmetric_weight(*shape):
    values = random_bytes(shape, None, torch.int8)
    return Weight(values, torch.rand(shape[0]) / 100 + 1e-3, torch.tensor([0]), torch.randn(shape[0]))


@st.composite
def weights(draw, shape, outputs, axis=0):
    generator, dtype = draw(generators), draw(byte_dtypes)
    count = draw(st.sampled_from([shape[axis], 1]))
    zero_points = random_bytes([count], generator, dtype).long()
    if draw(st.booleans()):
        zero_points.fill_(128 if dtype == torch.uint8 else 0)
    scales = torch.rand(count, generator=generator) / 100 + 1e-3
    bias = torch.randn(outputs, generator=generator) if draw(st.booleans()) else None
    return Weight(draw(tensors(shape, dtype)), scales, zero_points, bias, axis)


@dataclass
class Epilogue:
    scale: float | None
    zero_point: int
    min: float | None
    max: float | None

    def __iter__(self):
        return iter((self.scale, self.zero_point, self.min, self.max))

    def assert_gives(self, actual, exact, magnitude=0.0):
        """`actual` is `exact`, clamped and correctly rounded, to the precision of float32."""
        assert actual.shape == exact.shape
        assert actual.dtype == (torch.float32 if self.scale is None else torch.uint8)
        tolerance = 2e-6 * (largest(exact) + magnitude + 1)
        if self.min is not None or self.max is not None:
            exact = exact.clamp(self.min, self.max)
        if self.scale is not None:
            exact = (exact / self.scale + self.zero_point).clamp(0, 255)
            tolerance = 0.5001 + tolerance / self.scale
        torch.testing.assert_close(actual.double(), exact, rtol=0, atol=tolerance)


def largest(x):
    return x.abs().max().item() if x.numel() else 0.0


@st.composite
def epilogues(draw, exact):
    """Output parameters under which some of `exact` saturates and most does not."""
    fitting = st.floats(1 / 300, 1 / 50).map(lambda share: share * max(largest(exact), 0.01))
    bounds = draw(st.sampled_from([(None, None), (0.0, None), (0.0, 6.0), (None, 1.5), (-2.0, -1.0)]))
    return Epilogue(draw(fitting | st.none()), draw(st.integers(0, 255)), *bounds)


def check_layer(data, layer, x, quantization, packed, exact):
    """Runs a linear or conv operator with a drawn epilogue and residual, and returns its result."""
    residual_arguments, magnitude = (), largest(exact)
    kind = data.draw(st.sampled_from([None, None, "same", "same", "smaller", "larger"]))
    if kind:
        shape = {"same": exact.shape, "smaller": exact.shape[-1:], "larger": (2, *exact.shape)}[kind]
        residual, own = data.draw(activations(shape)), data.draw(quantizations())
        exact = exact + (residual if residual.is_floating_point() else own.real(residual))
        residual_arguments, magnitude = (residual, *own), magnitude + 255 * own.scale
    epilogue = data.draw(epilogues(exact))
    actual = layer(x, *quantization, packed, *epilogue, *residual_arguments)
    epilogue.assert_gives(actual, exact, magnitude)
    return actual


def assert_channels_last(x, dims):
    assert x.movedim(-dims - 1, -1).is_contiguous()
