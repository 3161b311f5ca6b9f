"""The ways in which a dynamic layer may round its rows, and which of them hold off calibration."""

import math

import torch
from torch import Tensor

from .. import _C
from .fitting import ROTATION_BLOCK, Rounding

# Smoothing takes a feature to have at least this share of the typical size, since one that was quiet in
# calibration need not stay so. In an exposed layer a loud one need not either.
LEAST_SIZE = 0.25


def without_sample(layer: _C.Layer, matrix: Tensor) -> Rounding:
    gain = _C.unit_gains(layer)
    return Rounding(rotate=_C.favours_rotation(matrix if gain is None else matrix / gain), gain=gain)


def _unfitted(layer: _C.Layer, is_exposed: bool) -> list[Rounding]:
    rotations = [False, True] if layer.weight.size(1) >= ROTATION_BLOCK else [False]
    units = _C.unit_gains(layer)
    # The feature that needs the gains may have been missing from the sample.
    gains = [None] if units is None else [units] if is_exposed else [None, units]
    return [Rounding(rotate=rotate, gain=gain) for gain in gains for rotate in rotations]


def _bounded(sizes: Tensor, greatest: float = math.inf) -> Tensor:
    """Relative to the typical size."""
    return (sizes / sizes.median().clamp_min(sizes.mean() / 4)).clamp(LEAST_SIZE, greatest)


def _smoothed(layer: _C.Layer, rows: Tensor, is_exposed: bool) -> list[Rounding]:
    """With the gains that give the least product of the input's and the weight's norms, if there are any.

    An exposed layer is not centred, since a row that lacked the mean would get it as an error.
    """
    shift = None if is_exposed else rows.mean(0)
    norms, sizes = _C.column_norms(layer), (rows if shift is None else rows - shift).norm(dim=0)
    # The bounds are against chance, so they apply once all features have one unit.
    units = _C.unit_gains(layer)
    units = torch.ones(()) if units is None else units
    sizes = _bounded(sizes * units, 1 / LEAST_SIZE if is_exposed else math.inf)
    gain = units * (_bounded(norms / units) / sizes).sqrt()
    return [Rounding(None, len(norms) >= ROTATION_BLOCK, shift, gain)] if gain.isfinite().all() else []


def dynamic_roundings(layer: _C.Layer, rows: Tensor, is_exposed: bool, may_smooth: bool) -> list[Rounding]:
    """From the cheapest to the dearest."""
    return _unfitted(layer, is_exposed) + (_smoothed(layer, rows, is_exposed) if may_smooth else [])
