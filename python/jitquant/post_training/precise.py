"""The choices for a layer that does not run in int8."""

from .. import _C
from ..numerics.fitting import Trials
from .sample import sampled_rows

# The error that fp16 may make on a layer's sample, as a share of its signal: 40 dB.
FP16_SHARE = 1e-4


def float_choice(reason: str) -> _C.LayerChoice:
    return _C.LayerChoice(_C.KeepFloat(), reason)


def fp16_choice(layer: _C.Layer, reason: str = "") -> _C.LayerChoice:
    is_static = layer.settings.is_fp16 and layer.settings.activations == _C.Activations.STATIC
    return _C.LayerChoice(_C.Fp16(_C.round_to_fp16(layer.weight), layer.bias, is_static), reason)


def precise_choice(layer: _C.Layer, reason: str) -> _C.LayerChoice:
    """fp16, unless the weight or the sample shows that it would not be precise enough either."""
    rows = sampled_rows([layer.observer.sample]) if layer.kind == _C.LayerKind.LINEAR else None
    if rows is not None and len(rows) > 1 and not layer.why_float:
        trials = Trials(layer.weight, rows)
        if trials.error_of_weight(_C.round_to_fp16(layer.weight).float()) > FP16_SHARE * trials.signal():
            return float_choice(reason)
    return _C.precise_choice(layer, reason)
