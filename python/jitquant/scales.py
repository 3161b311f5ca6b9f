"""Scales and zero points of activations."""

import math
from typing import Any

import torch

from . import _C

# The reciprocal of a scale must be a float32 too.
MIN_SCALE = 2.0**-120


def range_params(low: float, high: float) -> _C.QParams:
    """Parameters of uint8 that cover a range, widened so that zero is exact."""
    low, high = min(low, 0.0), max(high, 0.0)
    scale = torch.tensor(max((high - low) / 255, MIN_SCALE)).item()
    return _C.QParams(scale, round(-low / scale))


def activation_params(observer: Any) -> _C.QParams | None:
    """What an activation's observer settles on, if it saw only finite float32 tensors."""
    if not observer.hasattr("delegate"):
        return (
            range_params(observer.low, observer.high) if math.isfinite(observer.high - observer.low) else None
        )
    if not (observer.was_reached and observer.is_usable):
        return None
    scale, zero_point = observer.delegate.calculate_qparams()
    is_signed = observer.delegate.quant_min < 0
    return _C.QParams(scale.item(), int(zero_point.item()) + (128 if is_signed else 0))
