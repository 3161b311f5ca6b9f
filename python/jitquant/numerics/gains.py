"""A gain for each input channel of a convolution, so that quiet channels use more of the 256 levels."""

import dataclasses

import torch
from torch import Tensor

from .. import _C
from .fitting import Rounding

# A sample cannot show the saturation that gains risk. So even those that cost no time must cut the layer's
# squared error to this share.
FREE_SHARE = 0.6


def levels_about(zero_point: int) -> Tensor:
    """How many lie below and above it, as a column. A side that has none counts one."""
    return torch.tensor([[zero_point], [255 - zero_point]]).clamp_min(1)


def gain_limits(layer: _C.Layer, limit: float) -> Tensor:
    """`limit`, and as many times more as the weight shows a channel to be smaller than the loudest."""
    units = _C.unit_gains(layer)
    if units is None:
        return torch.tensor(float(limit))
    loudest = layer.observer.channels.extremes.amax((0, 1)).argmax()
    return limit * (units / units[loudest]).clamp_min(1)


def _per_column(gains: Tensor, columns: int) -> Tensor:
    return gains.repeat_interleave(columns // len(gains))


def amplified(rows: Tensor, gains: Tensor) -> Tensor:
    """A layer's sample, once its input channels have grown by `gains`."""
    return rows * _per_column(gains, rows.size(1))


def _compensated(matrix: Tensor, gains: Tensor, columns: int) -> Tensor:
    per_group = _per_column(gains, columns).view(-1, 1, matrix.size(1))
    return (matrix.unflatten(0, (len(per_group), -1)) / per_group).flatten(0, 1)


def with_input_gains(matrix: Tensor, rows: Tensor, gains: Tensor) -> tuple[Tensor, Tensor]:
    """The weight and the sample of a layer whose input channels have grown by `gains`."""
    return _compensated(matrix, gains, rows.size(1)), amplified(rows, gains)


@dataclasses.dataclass(frozen=True)
class RoundingWithGains(Rounding):
    """Static, after each channel is multiplied by its `gain`."""

    columns: int = 0  # in a row of the sample

    def of_input(self, rows: Tensor) -> Tensor:
        assert self.gain is not None
        return super().of_input(amplified(rows, self.gain))

    def matching(self, matrix: Tensor) -> Tensor:
        assert self.gain is not None
        return _compensated(matrix, self.gain, self.columns)
