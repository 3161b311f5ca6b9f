"""Gives each channel between two convolutions a scale of its own, at no cost at run time.

The first layer's weights grow by a gain per channel, so that quiet channels use more of the 256
levels, and the second layer's shrink by it.
"""

from torch import Tensor

from .. import _C
from .fitting import Rounding, Trials
from .gains import FREE_SHARE, gain_limits, levels_about, with_input_gains

# A channel that exceeds its calibrated range saturates, which costs far more than rounding does, and
# a sample cannot show it. So each channel keeps this much room above its greatest value,
HEADROOM = 1.5
# times this power of the ratio between its greatest values in the two halves of the data.
DOUBT = 4
MAX_GAIN = 16


def choose_gains(layer: _C.Layer, matrix: Tensor, rows: Tensor, params: _C.QParams) -> Tensor | None:
    """Gains for the input channels of a layer, if any are worth having."""
    extremes = layer.observer.channels.extremes
    lesser, greater = (extremes / (levels_about(params.zero_point) * params.scale)).amax(1).aminmax(dim=0)
    room = (1 / (HEADROOM * greater * (greater / lesser) ** DOUBT)).nan_to_num(1)
    room = room.clamp_min(1).minimum(gain_limits(layer, MAX_GAIN))
    if room.max() == 1:
        return None
    # Full gains suit a depthwise layer. In a dense one they spread the columns of the weight apart.
    trials = [
        (Trials(*with_input_gains(matrix, rows, g)).error(Rounding(params)), g) for g in (room, room.sqrt())
    ]
    error, gains = min(trials, key=lambda trial: trial[0])
    return gains if error < FREE_SHARE * Trials(matrix, rows).error(Rounding(params)) else None
