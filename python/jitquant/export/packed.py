"""Packed weights as plain tensors."""

import dataclasses
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..numerics.weights import symmetric_scales
from ..numerics.winograd import plain_kernel


class Geometry(NamedTuple):
    dims: int
    transposed: bool
    groups: int
    stride: list[int]
    padding: list[int]
    output_padding: list[int]
    dilation: list[int]


def _rounded_keeping_sums(x: Tensor) -> Tensor:
    """Nearby pixels are alike, so a kernel's errors should cancel. Those nearest a tie are turned over."""
    levels = x.round()
    missing = (x - levels).sum(-1, keepdim=True).round()
    ranks = ((x - levels) * missing.sign()).argsort(dim=-1, descending=True).argsort(dim=-1)
    return (levels + missing.sign() * (ranks < missing.abs())).clamp(-127, 127).to(torch.int8)


@dataclasses.dataclass(frozen=True, eq=False)
class Weight:
    """An int8 or fp16 weight in the layout of torch's own operator. `name` is its attribute."""

    name: str
    values: Tensor
    bias: Tensor | None
    # One for each channel, shaped to broadcast over `values`. None for fp16.
    scales: Tensor | None = None
    zero_points: Tensor | None = None
    # None for a linear layer.
    geometry: Geometry | None = None
    was_winograd: bool = False

    @property
    def is_int8(self) -> bool:
        return self.scales is not None

    def channel_params(self) -> tuple[Tensor, Tensor]:
        assert self.scales is not None and self.zero_points is not None
        return self.scales.flatten(), self.zero_points.flatten()

    def real(self) -> Tensor:
        if self.scales is None or self.zero_points is None:
            return self.values.float()
        return (self.values - self.zero_points) * self.scales

    def mapped(self, factors: Tensor, offsets: Tensor) -> "Weight":
        """The layer that gives `factors * y + offsets` where this one gives y."""
        assert self.scales is not None
        bias = offsets if self.bias is None else self.bias * factors + offsets
        return dataclasses.replace(self, scales=self.scales * factors.view_as(self.scales), bias=bias)

    def with_scales_at_least(self, least: Tensor) -> "Weight":
        assert self.scales is not None and self.zero_points is not None
        scales = self.scales.maximum(least.view_as(self.scales))
        values = (self.real() / scales).round() + self.zero_points
        return dataclasses.replace(self, values=values.to(torch.int8), scales=scales)

    def rounded(self, real: Tensor) -> "Weight":
        """With these values, symmetric about zero."""
        scales = symmetric_scales(real.flatten(1)).view([-1] + [1] * (real.dim() - 1))
        values = _rounded_keeping_sums((real / scales).flatten(min(2, real.dim() - 1))).view(real.shape)
        zero_points = torch.zeros_like(scales, dtype=torch.int32)
        return dataclasses.replace(self, values=values, scales=scales, zero_points=zero_points)


class Table(NamedTuple):
    """An embedding. At 4 bits, the low halves of a row's bytes come first, and then the high halves."""

    name: str
    levels: Tensor
    scales: Tensor
    offsets: Tensor
    features: int
    bits: int


def _int8(name: str, unpacked: tuple[Any, ...], geometry: Geometry | None = None) -> Weight:
    values, scales, zero_points, bias = unpacked
    shape = [1] * values.dim()
    axis = int(geometry is not None and geometry.transposed)
    shape[axis] = channels = values.size(axis)
    offset = 128 if values.dtype == torch.uint8 else 0
    scales, zero_points = (
        x.expand(channels).contiguous().view(shape) for x in (scales, zero_points.int() - offset)
    )
    return Weight(name, (values.int() - offset).to(torch.int8), bias, scales.float(), zero_points, geometry)


def _conv(name: str, packed: Any, integers: list[int]) -> Weight:
    """The integers are those of `PackedConv::save`, which ends with a dtype."""
    if len(integers) == 4:
        geometry = Geometry(2, False, 1, [1, 1], integers[1:3], [0, 0], [1, 1])
        weight = _int8(name, torch.ops.jitquant.conv2d_winograd_unpack(packed), geometry)
        return dataclasses.replace(weight.rounded(plain_kernel(weight.real())), was_winograd=True)
    dims, transposed, groups = integers[:3]
    geometry = Geometry(dims, bool(transposed), groups, *(integers[3 + i * dims :][:dims] for i in range(4)))
    unpack = getattr(torch.ops.jitquant, f"conv{'_transpose' if transposed else ''}{dims}d_unpack")
    return _int8(name, unpack(packed), geometry)


def unpacked(name: str, packed: Any) -> Weight | Table:
    kind = packed._type().name()
    if kind == "PackedLinear":
        return _int8(name, torch.ops.jitquant.linear_unpack(packed))
    if kind == "PackedLinearFp16":
        return Weight(name, *torch.ops.jitquant.linear_fp16_unpack(packed))
    _, integers, tensors = packed.__getstate__()[0]
    if kind == "PackedConv":
        return _conv(name, packed, integers)
    # Each row starts with its scale and offset.
    header = tensors[0][:, :8].clone(memory_format=torch.contiguous_format).view(torch.float32)
    return Table(name, tensors[0][:, 8:].clone(), header[:, :1].clone(), header[:, 1:].clone(), *integers)
