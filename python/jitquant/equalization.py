"""Gives each channel between two convolutions a scale of its own, at no cost at run time.

The first layer's weights grow by a gain per channel, so that quiet channels use more of the 256
levels, and the second layer's shrink by it.
"""

import torch
from torch import Tensor

from . import _C
from .fitting import Rounding, Trials

# Room above the greatest value that calibration saw in a channel.
HEADROOM = 1.25
MAX_GAIN = 16
# Full gains suit a depthwise layer. In a dense one they spread the columns of the weight apart.
STRENGTHS = (0.0, 0.5, 1.0)


def divide_columns(matrix: Tensor, gains: Tensor, taps: int) -> Tensor:
    per_column = gains.repeat_interleave(taps).view(-1, 1, matrix.size(1))
    return (matrix.unflatten(0, (len(per_column), -1)) / per_column).flatten(0, 1)


def choose_gains(matrix: Tensor, rows: Tensor, lows: Tensor, highs: Tensor, params: _C.QParams) -> Tensor:
    """Gains for the input channels of a layer, whose ranges are `lows` to `highs`."""
    low, high = -params.zero_point * params.scale, (255 - params.zero_point) * params.scale
    share = torch.maximum(lows / low if low else torch.zeros_like(lows), highs / high if high else lows * 0)
    room = (1 / (HEADROOM * share)).clamp(1, MAX_GAIN)
    taps = rows.size(1) // len(room)

    def error(gains: Tensor) -> float:
        return Trials(divide_columns(matrix, gains, taps), rows * gains.repeat_interleave(taps)).error(
            Rounding(params)
        )

    return min((room**strength for strength in STRENGTHS), key=error)
