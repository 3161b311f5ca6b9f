"""Finer ways to round a convolution's input than one static scale, for the inputs that need them.

After SiLU, hardswish or a gate, channels differ in range a hundredfold and have long tails.
"""

import torch
from torch import Tensor

from .. import _C
from .fitting import MIN_ROWS, Rounding, Trials
from .gains import FREE_SHARE, RoundingWithGains, gain_limits, levels_about
from .scales import MIN_SCALE, range_params

# A channel that passes its calibrated range saturates. How far it may go shows in the ratio between its
# extremes in the two halves of the data. Each channel gets room for its own ratio, or for this quantile
# of all the layer's, but never beyond the range of the whole tensor.
QUANTILE = 0.9
MAX_GAIN = 64
# A quiet channel may lie mostly below zero, where the tensor as a whole needs few levels.
ZERO_POINTS = (16, 32, 64, 96, 128)
# The share to which gains must cut the layer's squared error if they take a pass over a float tensor.
PAID_SHARE = 0.2
MAX_IMAGE_CHANNELS = 4
# Channels in different units get gains wherever they come from, if one scale errs by this share of the
# signal. That is 30 dB for the model's own input, and 18 where gains would break a run of uint8 tensors.
RAW_UNITS_SHARE, UNITS_SHARE = 1e-3, 0.016
# Offsets of this many times the spread leave a channel too few levels.
GREATEST_OFFSET = 20


def may_be_dynamic(layer: _C.Layer) -> bool:
    """Whether the layer is pointwise, and its input is float anyway."""
    reads_float = layer.source in (_C.InputSource.GATE, _C.InputSource.POOL)
    is_open = layer.settings.activations != _C.Activations.STATIC and layer.observer.takes_sample
    return layer.is_pointwise and reads_float and is_open


def _reach(extremes: Tensor) -> Tensor:
    """The range to cover, as [(-low, high), channel]. `extremes` are `ChannelRanges`."""
    lesser, greater = extremes.amax(1).aminmax(dim=0)
    ratios = (greater / lesser).nan_to_num(1).clamp(1, MAX_GAIN)
    room = ratios.clamp_min(ratios.quantile(QUANTILE))
    seen = extremes.amax(0).clamp_min(0)
    return torch.minimum(seen * room, seen.amax(1, keepdim=True))


def _with_zero_point(reach: Tensor, zero_point: int, limits: Tensor, columns: int) -> Rounding:
    steps = (reach / levels_about(zero_point)).amax(0)
    scale = steps.max().clamp_min(MIN_SCALE)
    # Nothing is known of a channel that was always zero.
    gains = (scale / steps.where(steps > 0, scale)).clamp_min(1).minimum(limits)
    return RoundingWithGains(_C.QParams(scale.item(), zero_point), gain=gains, columns=columns)


def _on_pixel_grid(layer: _C.Layer, matrix: Tensor, rows: Tensor) -> Rounding | None:
    """Normalized 8-bit pixels have 256 evenly spaced values, but zero is seldom one of them.

    A shift of less than a step, which the bias takes back, then makes their rounding exact.
    """
    extremes = layer.observer.channels.extremes
    if extremes.size(-1) > MAX_IMAGE_CHANNELS or len(rows) < MIN_ROWS:
        return None
    negated_low, high = extremes.amax((0, 2)).tolist()
    params = range_params(-negated_low, high)
    shifted = Rounding(params, shift=torch.tensor(params.zero_point * params.scale - negated_low))
    trials = Trials(matrix, rows)
    return shifted if trials.error(shifted) < FREE_SHARE * trials.error(Rounding(layer.input)) else None


def has_large_offsets(layer: _C.Layer, rows: Tensor) -> bool:
    """No shift can serve each channel, since padding must stay zero."""
    norms = _C.column_norms(layer)
    taps = rows.unflatten(1, (len(norms), *layer.weight.shape[2:]))
    # The middle tap sees the least padding.
    spread, mean = torch.std_mean(taps[(..., *(size // 2 for size in layer.weight.shape[2:]))], 0)
    return bool(0 < GREATEST_OFFSET * (norms * spread).norm() < (norms * mean).norm())


def _suffers_from_units(layer: _C.Layer, trials: Trials) -> bool:
    share = RAW_UNITS_SHARE if layer.exposure == _C.Exposure.DIRECT else UNITS_SHARE
    return _C.unit_gains(layer) is not None and trials.error(Rounding(layer.input)) > share * trials.signal()


def static_rounding(layer: _C.Layer, matrix: Tensor, rows: Tensor) -> Rounding:
    """With a shift, or a gain for each channel, if that is worth what it costs."""
    plain, trials = Rounding(layer.input), Trials(matrix, rows)
    if not layer.input:
        return plain
    has_units = _suffers_from_units(layer, trials)
    if not has_units and (shifted := _on_pixel_grid(layer, matrix, rows)):
        return shifted
    is_depthwise = layer.weight.size(1) == 1 and rows.size(1) > matrix.size(1)
    has_uneven_channels = has_units or layer.source in (_C.InputSource.ACTIVATION, _C.InputSource.CAT)
    if not (has_uneven_channels or (is_depthwise and layer.producer is None)):
        return plain
    reach, limits = _reach(layer.observer.channels.extremes), gain_limits(layer, MAX_GAIN)
    zero_points = {layer.input.zero_point, *(ZERO_POINTS if reach[0].max() > 0 else ())}
    candidates = [_with_zero_point(reach, z, limits, rows.size(1)) for z in sorted(zero_points)]
    error, best = min(((trials.error(rounding), rounding) for rounding in candidates), key=lambda x: x[0])
    share = FREE_SHARE if layer.source == _C.InputSource.ACTIVATION else PAID_SHARE
    return best if error < share * trials.error(plain) else plain
