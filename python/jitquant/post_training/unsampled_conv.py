"""The int8 form of a convolution about which calibration says nothing."""

import json

from torch import Tensor

from .. import _C
from ..numerics.weights import as_matrix, round_as_observed, round_balanced, shaped_like
from .grades import Grade, shared_sums


class UnsampledConv:
    """Its input gets a scale for each sample. Only the weight can tell whether channels need gains."""

    def __init__(self, twins: list[_C.Layer], reason: str) -> None:
        self._twins, self._layer, self._reason = twins, twins[0], reason
        self._gains = _C.sample_gains(self._layer)

    def can_pair(self) -> bool:
        return False

    def matrix_to_round(self) -> Tensor:
        layer = self._layer
        weight = layer.weight if self._gains is None else _C.without_gains(layer, self._gains)
        return as_matrix(weight, layer.channel_axis)

    def choices(self, grade: Grade | None = None) -> dict[int, _C.LayerChoice]:
        """The choice for each of the layers, by its id."""
        layer, gains, matrix = self._layer, self._gains, self.matrix_to_round()
        if layer.observer.weight_observer is not None:
            values, scales, zero_points = round_as_observed(layer, matrix)
        else:
            taps, bits = layer.weight.shape[2:].numel(), layer.settings.weight_bits
            values, scales, zero_points = round_balanced(matrix, taps, bits, shared_sums(layer, grade))
        values = shaped_like(values, layer.weight, layer.channel_axis)
        methods = [] if grade is None else [grade.method]
        details = (
            {"methods": methods}
            if gains is None
            else {"methods": ["equalization", *methods], "input_gains": gains.tolist()}
        )
        int8 = _C.SampleInt8(_C.Int8Weight(values, scales, zero_points, layer.bias), gains)
        return dict.fromkeys(
            (twin.id for twin in self._twins), _C.LayerChoice(int8, self._reason, json.dumps(details))
        )
