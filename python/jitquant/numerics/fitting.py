"""Fits a layer to a sample of its input: each method is tried, and kept only if it lowers the error."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _C
from ..fidelity import energy
from .weights import QuantizedWeight, WeightGrid, round_to_nearest, round_with_feedback

ROTATION_BLOCK = _C.ROTATION_BLOCK
# Fewer rows than this say too little about means and correlations.
MIN_ROWS = 32
# Rows on which the ways of rounding an input are compared.
TRIAL_ROWS = 128
# For layers that are exposed to the model's inputs: the greatest mean that feedback cancels, in spreads,
GREATEST_MEAN = 4
# and the greatest correction of a bias, as a share of it.
CORRECTION_SHARE = 0.03


@dataclasses.dataclass(frozen=True)
class Rounding:
    """How a layer's input becomes uint8: with static parameters, or else as `quantize_rows` does it."""

    static: _C.QParams | None = None
    rotate: bool = False
    shift: Tensor | None = None
    gain: Tensor | None = None
    bits: int = 8

    def of_input(self, rows: Tensor) -> Tensor:
        ops = torch.ops.jitquant
        if self.static:
            params = self.static.scale, self.static.zero_point
            rows = rows if self.shift is None else rows - self.shift
            rounded: Tensor = ops.dequantize(ops.quantize(rows, *params), *params)
        else:
            rounded = ops.dequantize_rows(
                *ops.quantize_rows(rows, self.rotate, self.shift, self.gain, self.bits)
            )
        return rounded

    def matching(self, matrix: Tensor) -> Tensor:
        """The weight that gives the same products with the transformed input, but for a constant."""
        matrix = matrix if self.gain is None else matrix / self.gain
        return torch.ops.jitquant.rotate(matrix) if self.rotate else matrix


class Fit(NamedTuple):
    rounding: Rounding
    weight: QuantizedWeight
    # To add to the bias.
    correction: Tensor | None = None
    has_feedback: bool = False


def _by_group(rows: Tensor, matrix: Tensor) -> Tensor:
    return rows.unflatten(1, (-1, matrix.size(1))).transpose(0, 1)


def multiply(rows: Tensor, matrix: Tensor) -> Tensor:
    """Rows that are several times as long as the matrix's belong to a grouped convolution."""
    grouped = _by_group(rows, matrix)
    return (grouped @ matrix.unflatten(0, (len(grouped), -1)).transpose(1, 2)).transpose(0, 1).flatten(1)


class Trials:
    """Compares ways of rounding one layer's input, with its weight rounded to nearest."""

    def __init__(self, matrix: Tensor, rows: Tensor, bits: int = 8) -> None:
        self._matrix, self._bits = matrix, bits
        self._rows = rows[:: max(1, len(rows) // TRIAL_ROWS)]

    @functools.cached_property
    def _exact(self) -> Tensor:
        return multiply(self._rows, self._matrix)

    def signal(self) -> float:
        return energy(self._exact - self._exact.mean(0))

    def error_of_weight(self, weight: Tensor) -> float:
        """With the input exact, and nothing to take up the mean."""
        return energy(multiply(self._rows, weight - self._matrix))

    def error(self, rounding: Rounding) -> float:
        weight = round_to_nearest(rounding.matching(self._matrix), self._bits).dequantize()
        errors = multiply(rounding.of_input(self._rows), weight) - self._exact
        # The bias takes up the mean.
        return energy(errors - errors.mean(0) if len(errors) >= MIN_ROWS else errors)


def _with_bounded_mean(rows: Tensor) -> Tensor:
    """Feedback would bend a weight far out of shape to cancel the error on a mean much above the spread."""
    mean = rows.mean(0)
    centred = rows - mean
    share = GREATEST_MEAN * centred.square().mean().sqrt() / mean.abs().max()
    return centred + share.nan_to_num(0).clamp_max(1) * mean


def round_for_sample(
    matrix: Tensor, rows: Tensor, grid: WeightGrid, cancels_mean: bool
) -> tuple[QuantizedWeight, bool]:
    """Round with feedback, and say so, if that beats rounding to nearest on rows that it did not see.

    With `cancels_mean`, the errors must also cancel on the mean row, which is otherwise left to the bias.
    """
    rows = _with_bounded_mean(rows) if cancels_mean else rows - rows.mean(0)
    held_out, training = rows[::8], rows[torch.arange(len(rows)) % 8 != 0]
    nearest = round_to_nearest(matrix, grid.bits, grid.sums)
    weight = min(
        nearest,
        round_with_feedback(matrix, _by_group(training, matrix), *grid),
        key=lambda w: energy(multiply(held_out, w.dequantize() - matrix)),
    )
    return weight, weight is not nearest


def fit(matrix: Tensor, rows: Tensor, rounding: Rounding, grid: WeightGrid, cancels_mean: bool) -> Fit:
    """Round the weight, and correct the bias for the mean error that is left."""
    target = rounding.matching(matrix)
    if len(rows) < MIN_ROWS:
        return Fit(rounding, round_to_nearest(target, grid.bits, grid.sums))
    rounded = rounding.of_input(rows)
    weight, has_feedback = round_for_sample(target, rounded, grid, cancels_mean)
    mean = rounded.mean(0, keepdim=True)
    correction = multiply(rows.mean(0, keepdim=True), matrix) - multiply(mean, weight.dequantize())
    return Fit(rounding, weight, correction[0], has_feedback)


def fit_exposed(fit_with: Callable[[bool], Fit], bias: Tensor | None) -> Fit:
    """A correction stays when the input fades, and is then an error. So it must be small beside the bias.

    `fit_with` takes `cancels_mean`.
    """
    limit = 0 if bias is None else CORRECTION_SHARE * float(bias.norm())
    fitted = fit_with(False)
    # That of a shifted input is no error, since it takes the shift back.
    if fitted.correction is None or fitted.rounding.shift is not None or fitted.correction.norm() <= limit:
        return fitted
    fitted = fit_with(True)
    if fitted.correction is None or not limit:
        return fitted._replace(correction=None)
    return fitted._replace(correction=fitted.correction * (limit / fitted.correction.norm()).clamp_max(1))
