"""Scales and zero points of activations."""

import math
from typing import Any

import torch
from torch import Tensor

from .. import _C

MIN_SCALE = _C.MIN_SCALE
range_params = _C.range_params

# Large values carry more than their share of the signal, and calibration sees only some of them.
CLIPPING_WEIGHT = 4


def _least_error_range(observer: Any) -> tuple[float, float]:
    """Narrow the range as long as finer steps gain more than clipping loses."""
    counts, width = observer.counts, 2 * observer.limit / len(observer.counts)
    centres = (torch.arange(len(counts), dtype=torch.float64) + 0.5) * width - observer.limit
    # Zeros, of which a ReLU makes many, are exact at any scale.
    rounded = counts.sum() - counts[len(counts) // 2]
    shares = torch.linspace(1, 0.4, 25, dtype=torch.float64)
    lows, highs = min(observer.low, 0) * shares, max(observer.high, 0) * shares

    def clipping(excess: Tensor) -> Tensor:
        return (excess - width / 2).clamp_min(0).square() @ counts

    errors = rounded * ((highs - lows[:, None]) / 255).square() / 12
    errors += CLIPPING_WEIGHT * (
        clipping(lows[:, None] - centres)[:, None] + clipping(centres - highs[:, None])
    )
    low, high = divmod(int(errors.argmin()), len(shares))
    return float(lows[low]), float(highs[high])


def activation_params(observer: Any) -> _C.QParams | None:
    """What an activation's observer settles on, if it saw only finite float32 tensors."""
    if not observer.hasattr("delegate"):
        return (
            range_params(*_least_error_range(observer))
            if math.isfinite(observer.high - observer.low)
            else None
        )
    if not (observer.was_reached and observer.is_usable):
        return None
    scale, zero_point = observer.delegate.calculate_qparams()
    is_signed = observer.delegate.quant_min < 0
    return _C.QParams(scale.item(), int(zero_point.item()) + (128 if is_signed else 0))
