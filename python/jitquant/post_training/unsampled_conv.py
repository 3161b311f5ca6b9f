"""The int8 form of a convolution about which calibration says nothing."""

import json
import math

from .. import _C
from ..numerics.weights import as_matrix, round_as_observed, round_balanced, shaped_like


def by_sample_choice(layer: _C.Layer, reason: str) -> _C.LayerChoice:
    """Its input gets a scale for each sample. Only the weight can tell whether channels need gains."""
    gains = _C.sample_gains(layer)
    weight = layer.weight if gains is None else _C.without_gains(layer, gains)
    matrix = as_matrix(weight, layer.channel_axis)
    if layer.observer.weight_observer is not None:
        values, scales, zero_points = round_as_observed(layer, matrix)
    else:
        values, scales, zero_points = round_balanced(
            matrix, math.prod(weight.shape[2:]), layer.settings.weight_bits
        )
    int8 = _C.Int8Weight(shaped_like(values, weight, layer.channel_axis), scales, zero_points, layer.bias)
    details = {} if gains is None else {"methods": ["equalization"], "input_gains": gains.tolist()}
    return _C.LayerChoice(_C.SampleInt8(int8, gains), reason, json.dumps(details))
