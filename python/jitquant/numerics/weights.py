"""Rounding of weight matrices. A matrix has one row for each output channel."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import _C
from .scales import MIN_SCALE
from .shared_sums import SharedSums

# Rounding errors are made up for within blocks of this many columns. The sample is several times
# larger, so their correlations are well estimated, and the work stays linear in the weight's size.
BLOCK = 256
# Within a block, errors reach later panels by one matrix product instead of column by column.
PANEL = 16
# Shrinks the correlations, so that the rounding does not fit the sample's noise.
DAMPING = 0.05


class QuantizedWeight(NamedTuple):
    """A matrix of integers, with a scale and a zero point for each row."""

    values: Tensor
    scales: Tensor
    zero_points: Tensor

    def dequantize(self) -> Tensor:
        return self.values.float().sub_(self.zero_points[:, None]).mul_(self.scales[:, None])


class WeightGrid(NamedTuple):
    """What a weight is rounded to."""

    bits: int = 8
    sums: SharedSums | None = None
    # The most columns that make up for one another's errors.
    block: int = BLOCK


def identity(tensor: Tensor) -> Hashable:
    """Equal for tensors that show the same memory in the same way."""
    return tensor.data_ptr(), tensor.shape, tensor.stride()


def greatest_level(bits: int) -> int:
    return (1 << bits - 1) - 1


def symmetric_scales(matrix: Tensor, bits: int = 8) -> Tensor:
    return _C.symmetric_scales(matrix) * (greatest_level(8) / greatest_level(bits))


def _scales_and_levels(matrix: Tensor, bits: int, sums: SharedSums | None) -> tuple[Tensor, Tensor]:
    """The levels are not yet rounded."""
    scales = sums.scales(matrix) if sums else symmetric_scales(matrix, bits)
    levels = matrix / scales[:, None]
    return scales, sums.shrunk(levels) if sums else levels


def _symmetric(levels: Tensor, scales: Tensor, sums: SharedSums | None) -> QuantizedWeight:
    if sums:  # Rounding has taken a few sums just past their bound.
        levels = sums.shrunk(levels.float()).clamp_(-greatest_level(8), greatest_level(8))
    return QuantizedWeight(levels.to(torch.int8), scales, torch.zeros(len(scales), dtype=torch.int32))


def round_to_nearest(matrix: Tensor, bits: int = 8, sums: SharedSums | None = None) -> QuantizedWeight:
    scales, levels = _scales_and_levels(matrix, bits, sums)
    return _symmetric(levels.round_(), scales, sums)


def round_balanced(
    matrix: Tensor, taps: int, bits: int = 8, sums: SharedSums | None = None
) -> QuantizedWeight:
    """Round so that the errors of each run of `taps` cancel, or those of each row if there is one tap.

    Neighbouring pixels are alike, and so are the means of channels after a ReLU. So this takes the place of
    bias correction without data (Guo et al., 2022, "SQuant").
    """
    (scales, exact), top = _scales_and_levels(matrix, bits, sums), greatest_level(bits)
    exact = exact.reshape(-1, taps if taps > 1 else matrix.size(1))
    levels = exact.round()
    surplus = (levels - exact).sum(1, keepdim=True).round()
    order = ((levels - exact) * surplus.sign()).argsort(dim=1, descending=True, stable=True)
    levels.scatter_add_(1, order, -surplus.sign() * (torch.arange(exact.size(1)) < surplus.abs()))
    return _symmetric(levels.clamp_(-top, top).view_as(matrix), scales, sums)


def round_with_params(matrix: Tensor, scales: Tensor, zero_points: Tensor, owner: Any) -> QuantizedWeight:
    """As fake quantization does, between the `quant_min` and `quant_max` of an observer or quantizer."""
    scales, zero_points = (x.expand(len(matrix)).contiguous() for x in (scales.float(), zero_points.int()))
    levels = (matrix * scales.reciprocal()[:, None]).round_() + zero_points[:, None]
    dtype = torch.int8 if owner.quant_min < 0 else torch.uint8
    return QuantizedWeight(levels.clamp_(owner.quant_min, owner.quant_max).to(dtype), scales, zero_points)


def require_output_axis(observer: Any, layer: _C.LayerInfo, axis: int, dims: int) -> None:
    """Axis 0, which is torch's default, stands for the outputs of a transposed convolution too."""
    if observer.ch_axis not in (0, -dims, axis, axis - dims):
        raise ValueError(
            f"the weight observer of {layer.op} layer {layer.path!r} has scales along axis"
            f" {observer.ch_axis}, but int8 takes one for each output channel. Give it ch_axis={axis}."
        )


def round_as_observed(layer: _C.Layer, matrix: Tensor) -> QuantizedWeight:
    """As the layer's scripted `torch.ao` observer says."""
    observer = layer.observer.weight_observer.__deepcopy__({})
    if observer.hasattr("ch_axis"):
        require_output_axis(observer, layer, layer.channel_axis, layer.weight.dim())
        observer.setattr("ch_axis", 0)
    observer.forward(matrix)
    scales, zero_points = observer.calculate_qparams()
    return round_with_params(matrix, scales, zero_points, observer)


def as_matrix(weight: Tensor, channel_axis: int) -> Tensor:
    return weight.movedim(channel_axis, 0).flatten(1)


def shaped_like(matrix: Tensor, weight: Tensor, channel_axis: int) -> Tensor:
    """Undoes `as_matrix`."""
    return matrix.reshape(weight.movedim(channel_axis, 0).shape).movedim(0, channel_axis).contiguous()


def _in_blocks(x: Tensor, width: int) -> Tensor:
    """[groups, n, columns] as [groups * blocks, width, n], with zeros after the last column."""
    padded = F.pad(x, (0, -x.size(2) % width))
    # torch has a fast transpose only for a matrix.
    columns = padded[0].T.contiguous() if len(x) == 1 else padded.transpose(1, 2).contiguous()
    return columns.view(-1, width, x.size(1))


def _feedback(columns: Tensor) -> Tensor:
    """[block, i, j]: how much of the error in column j is added to a later column i."""
    columns = columns / columns.abs().amax((1, 2), keepdim=True).clamp_min(MIN_SCALE)
    covariance = (columns @ columns.transpose(1, 2)).double()
    variances = covariance.diagonal(dim1=1, dim2=2)
    variances += DAMPING * variances + 1e-3 * variances.mean(1, keepdim=True) + 1e-12
    # covariance = U D U' with U upper triangular is a Cholesky factorization read backwards.
    upper = torch.linalg.cholesky(covariance.flip(1, 2)).flip(1, 2)
    return (upper / upper.diagonal(dim1=1, dim2=2)[:, None, :]).transpose(1, 2).float().contiguous()


def round_with_feedback(
    matrix: Tensor, rows: Tensor, bits: int = 8, sums: SharedSums | None = None, block: int = BLOCK
) -> QuantizedWeight:
    """Round column by column, so that later columns make up for the errors of earlier ones.

    `rows` is a sample of the layer's input, [groups, n, columns]. This is the GPTQ method
    (Frantar et al., 2022), in its LDL form.
    """
    (scales, shrunk), top = _scales_and_levels(matrix, bits, sums), greatest_level(bits)
    groups, _, columns = rows.shape
    blocks = -(-columns // block)
    width = -(-columns // blocks)
    feedback = _feedback(_in_blocks(rows, width))
    errors = _in_blocks((matrix / scales[:, None]).unflatten(0, (groups, -1)), width)
    levels = _in_blocks(shrunk.unflatten(0, (groups, -1)), width) if sums else errors.clone()
    for start in range(0, width, PANEL):
        end = min(start + PANEL, width)
        levels[:, start:end] += feedback[:, start:end, :start] @ errors[:, :start]
        for i in range(start, end):
            level = levels[:, i : i + 1]
            level += feedback[:, i : i + 1, start:i] @ errors[:, start:i]
            errors[:, i : i + 1] -= level.round_().clamp_(-top, top)
    levels = levels.to(torch.int8).view(groups, blocks * width, -1)[:, :columns]
    return _symmetric(levels.transpose(1, 2).reshape(matrix.shape), scales, sums)
