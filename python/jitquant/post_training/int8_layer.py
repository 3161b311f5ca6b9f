"""Applies the accuracy methods to one int8 weight, and gives the passes the result."""

import dataclasses
import functools
import json
import math
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from .. import _C
from ..numerics import winograd
from ..numerics.baseline import FEWEST_WEIGHTS, Baseline, find_baseline
from ..numerics.conv_inputs import has_large_offsets, may_be_dynamic, static_rounding
from ..numerics.equalization import choose_gains
from ..numerics.fitting import MIN_ROWS, Fit, Rounding, Trials, fit, fit_exposed
from ..numerics.gains import with_input_gains
from ..numerics.row_inputs import dynamic_roundings, without_sample
from ..numerics.weights import BLOCK, WeightGrid, as_matrix, round_as_observed, round_to_nearest, shaped_like
from .grades import Grade, shared_sums
from .observers import NEVER_REACHED
from .sample import sampled_rows, sampled_tiles

# An exposed linear layer gets a baseline if its error is over this share of its signal, which is 28 dB,
COARSE_SHARE = 0.0016
# and the baseline cuts the error to this share.
BASELINE_SHARE = 0.25
# Pairing steps gains little where more of a convolution's levels than this have 8 bits.
WIDE_LEVELS_SHARE = 0.005
# A tuned weight is judged on rows that it was fitted to. With this many rows of calibration for each column
# in a block of feedback, those flatter it by about half a dB.
ROWS_PER_COLUMN = 8


class RowForm(NamedTuple):
    """How a layer that may be dynamic treats each row."""

    rounding: Rounding
    baseline: Baseline | None = None


def _handicap(rounding: Rounding) -> float:
    """Static scales are the quickest. Rotation also serves outliers that the sample missed, while
    smoothing may fit only the sample."""
    if rounding.static:
        return 0.85
    plain, with_gains = (0.9, 1.05) if rounding.rotate else (1, 1.15)
    return plain if rounding.gain is None else with_gains


class Int8Layer:
    """A weight, and the layers that use it with the same settings. They get one packed weight."""

    def __init__(self, twins: list[_C.Layer]) -> None:
        self.twins = twins
        self.layer = next((twin for twin in twins if twin.input), twins[0])
        self.settings, self.observer = self.layer.settings, self.layer.observer
        self.input_gains: Tensor | None = None
        self.output_gains: Tensor | None = None
        self.is_winograd = False
        self.keeps_remainder = False
        # Whether its input may be far from the sample. Whoever asks for fixed scales says that it is not.
        self.is_exposed = self.settings.leaves_choice and self.layer.exposure != _C.Exposure.SHIELDED

    def _matrix(self) -> Tensor:
        return as_matrix(self.layer.weight, self.layer.channel_axis)

    def _rows(self) -> Tensor | None:
        """Not kept between steps, since each step visits all layers, and their samples are large in float."""
        rows = sampled_rows(twin.observer.sample for twin in self.twins)
        return None if rows is None else self._within_range(rows)

    def _within_range(self, sample: Tensor) -> Tensor:
        """What lies far outside gets scales of its own at run time, so the weight is not fitted to it."""
        params = self.layer.input
        if not (params and self.settings.fits_scales):
            return sample
        rows = sample.flatten(1)
        is_within = rows.amax(1).maximum(-rows.amin(1)) <= 2 * 255 * params.scale
        return sample[is_within] if is_within.any() and not is_within.all() else sample

    @functools.cached_property
    def is_informed(self) -> bool:
        """Whether its sample says more than its weight does."""
        rows = self._rows()
        return rows is not None and len(rows) >= MIN_ROWS and not rows[1:].equal(rows[:-1])

    def risk(self, seen_in_weight: str) -> str:
        """Why int8 is unsafe for it, if it is. What its weight suggests stands unless the sample can help."""
        is_linear = self.layer.kind == _C.LayerKind.LINEAR
        if not self.is_informed or not (is_linear or self.can_equalize()):
            return seen_in_weight
        if is_linear:
            is_small = self.layer.weight.numel() < FEWEST_WEIGHTS and not self.settings.every_layer
            is_unsafe = is_small and self._baseline is not None
        else:
            is_raw = self.is_exposed and self.layer.exposure == _C.Exposure.DIRECT
            is_unsafe = is_raw and (rows := self._rows()) is not None and has_large_offsets(self.layer, rows)
        return "its inputs have large offsets" if is_unsafe else ""

    def can_equalize(self) -> bool:
        # Gains spread the columns of a weight apart, which fewer bits cannot afford.
        is_full_conv = self.layer.kind != _C.LayerKind.LINEAR and self.settings.weight_bits == 8
        return len(self.twins) == 1 and self.observer.takes_sample and is_full_conv

    def equalize_with(self, producer: "Int8Layer") -> None:
        rows, params = self._rows(), self.layer.input
        if rows is not None and params:
            gains = choose_gains(self.layer, self._matrix(), rows, params)
            self.input_gains = producer.output_gains = gains

    def _equalized(self) -> tuple[Tensor, Tensor | None]:
        matrix, rows = self._matrix(), self._rows()
        if self.input_gains is None or rows is None:
            return matrix, rows
        return with_input_gains(matrix, rows, self.input_gains)

    def _kernel_and_tiles(self) -> tuple[Tensor, Tensor]:
        kernel, tiles = self.layer.weight, self._within_range(sampled_tiles(self.observer.sample))
        if self.input_gains is None:
            return kernel, tiles
        return kernel / self.input_gains[:, None, None], tiles * self.input_gains[:, None, None]

    def winograd_saving(self) -> float:
        """Zero for a layer that cannot take the form, or whose sample is too small to judge it by."""
        sample, channels = self.observer.sample, self.observer.channels
        if len(self.twins) > 1 or not sample.keeps_tiles or sample.committed_seen < MIN_ROWS:
            return 0
        outputs, inputs = self.layer.weight.shape[:2]
        is_grouped = inputs != channels.extremes.size(2)
        return (
            0 if is_grouped else winograd.time_saved(inputs, outputs, sample.committed_seen / channels.images)
        )

    def noise(self, with_winograd: bool) -> tuple[float, float]:
        """A convolution's error relative to its output, and what Winograd would add to it."""
        (matrix, rows), params = self._equalized(), self.layer.input
        if rows is None or not params:
            return 0, 0
        trials = Trials(matrix, rows)
        # The direct form may have a better way of rounding its input, which Winograd would give up.
        rounding = self._rounding(matrix, rows) if with_winograd else Rounding(params)
        direct, signal = trials.error(rounding), trials.signal()
        error = winograd.trial_error(*self._kernel_and_tiles(), params) if with_winograd else direct
        return (direct / signal, (error - direct) / signal) if signal > direct else (0, math.inf)

    def _rounding(self, matrix: Tensor, rows: Tensor | None) -> Rounding:
        static = [Rounding(self.layer.input)] if self.layer.input else []
        may_refine = rows is not None and self.can_equalize() and self.input_gains is None
        is_linear = self.layer.kind == _C.LayerKind.LINEAR or (may_refine and may_be_dynamic(self.layer))
        if static and (not is_linear or self.settings.activations == _C.Activations.STATIC):
            return static_rounding(self.layer, matrix, rows) if rows is not None and may_refine else static[0]
        if not is_linear or self.observer.weight_observer is not None:
            return Rounding()
        return self._row_form.rounding

    def _best_for_rows(self, rows: Tensor) -> tuple[float, Rounding]:
        """The least error of a layer that may be dynamic, and the rounding that makes it."""
        trials, is_alone = Trials(self._matrix(), rows, self.settings.weight_bits), len(self.twins) == 1
        candidates = [Rounding(self.layer.input)] if self.layer.input and is_alone else []
        # Centring needs the correction of the bias that `fit` makes.
        candidates += dynamic_roundings(self.layer, rows, self.is_exposed, self.is_informed and is_alone)
        errors = [(trials.error(rounding), rounding) for rounding in candidates]
        return min(errors, key=lambda trial: trial[0] * _handicap(trial[1]))

    @functools.cached_property
    def _row_form(self) -> RowForm:
        rows = self._rows()
        if rows is None or not (self.is_informed or self.layer.input):
            return RowForm(without_sample(self.layer, self._matrix()))
        error, rounding = self._best_for_rows(rows)
        may_take_baseline = self.is_exposed and self.layer.kind == _C.LayerKind.LINEAR
        if not may_take_baseline or error <= COARSE_SHARE * Trials(self._matrix(), rows).signal():
            return RowForm(rounding)
        baseline = find_baseline(self.layer, rows)
        error_left, finer = self._best_for_rows(baseline.remainder(rows))
        return RowForm(finer, baseline) if error_left < BASELINE_SHARE * error else RowForm(rounding)

    @property
    def _baseline(self) -> Baseline | None:
        return self._row_form.baseline if self.is_exposed and self.layer.kind == _C.LayerKind.LINEAR else None

    def _fitted(self, fit_with: Callable[[bool], Fit]) -> Fit:
        return fit_exposed(fit_with, self.layer.bias) if self.is_exposed else fit_with(False)

    @functools.cached_property
    def _final_rounding(self) -> Rounding:
        """Only to be read once equalization is over."""
        return self._rounding(*self._equalized())

    def can_pair(self) -> bool:
        """Whether its input can have 7 bits, or has few levels beyond them anyway."""
        if self.layer.kind == _C.LayerKind.RECURRENT or self.is_winograd or self.layer.groups > 1:
            return False
        rounding = self._final_rounding
        if not rounding.static:
            return True
        rows = self._equalized()[1]
        if rows is None or self.layer.kind != _C.LayerKind.CONVOLUTION:
            return False
        levels = rounding.of_input(rows) / rounding.static.scale + rounding.static.zero_point
        return float((levels > 127.5).float().mean()) < WIDE_LEVELS_SHARE

    def matrix_to_round(self) -> Tensor:
        return self._final_rounding.matching(self._equalized()[0])

    def _grid(self, grade: Grade | None) -> WeightGrid:
        if grade is None:
            return WeightGrid(self.settings.weight_bits)
        block = min(max(self.observer.sample.committed_seen // ROWS_PER_COLUMN, 4), BLOCK)
        return WeightGrid(grade.bits, shared_sums(self.layer, grade, self.is_winograd), block)

    def _fit(self, grade: Grade | None) -> Fit:
        grid = self._grid(grade)
        if self.is_winograd and self.layer.input:
            return self._fitted(
                functools.partial(winograd.fit_winograd, *self._kernel_and_tiles(), self.layer.input, grid)
            )
        (matrix, rows), rounding = self._equalized(), self._final_rounding
        if grade:
            rounding = dataclasses.replace(rounding, bits=grade.bits)
        if self.observer.weight_observer is not None:
            return Fit(rounding, round_as_observed(self.layer, matrix))
        # The mean error of one layer says nothing of that of another, whose input may be far smaller.
        if rows is None or len(self.twins) > 1:
            return Fit(rounding, round_to_nearest(rounding.matching(matrix), grid.bits, grid.sums))
        if self._baseline:
            rows = self._baseline.remainder(rows)
        return self._fitted(functools.partial(fit, matrix, rows, rounding, grid))

    def _details(self, fitted: Fit, grade: Grade | None) -> str:
        """What reports need to know and cannot read from the graph."""
        input_gains = self.input_gains
        if fitted.rounding.static and fitted.rounding.gain is not None:
            input_gains = fitted.rounding.gain
        methods = {
            "equalization": input_gains is not None,
            "winograd": self.is_winograd,
            "pixel grid": fitted.rounding.static is not None and fitted.rounding.shift is not None,
            "rotation": fitted.rounding.rotate,
            "smoothing": fitted.rounding.gain is not None and not fitted.rounding.static,
            "baseline": self._baseline is not None,
            "feedback rounding": fitted.has_feedback,
            "bias correction": fitted.correction is not None,
            **({grade.method: True} if grade else {}),
        }
        shift = fitted.rounding.shift if fitted.rounding.static else None
        tensors = {"input_gains": input_gains, "output_gains": self.output_gains, "input_shift": shift}
        if self._baseline:
            tensors |= {f"baseline_{name}": values for name, values in self._baseline._asdict().items()}
        details = {name: values.tolist() for name, values in tensors.items() if values is not None}
        return json.dumps({"methods": [name for name, is_used in methods.items() if is_used], **details})

    def _weight(self, fitted: Fit) -> _C.Int8Weight:
        (values, scales, zero_points), bias = fitted.weight, self.layer.bias
        if fitted.correction is not None:
            bias = fitted.correction if bias is None else bias + fitted.correction
        if self.output_gains is not None:
            scales = (scales.view(-1, len(self.output_gains)) * self.output_gains).flatten()
            bias = None if bias is None else bias * self.output_gains
        if not self.is_winograd:
            values = shaped_like(values, self.layer.weight, self.layer.channel_axis)
        return _C.Int8Weight(
            values if fitted.rounding.static else values.flatten(1), scales, zero_points, bias
        )

    def may_keep_remainder(self) -> bool:
        is_static_conv = self.layer.kind == _C.LayerKind.CONVOLUTION and self.layer.input is not None
        return (
            is_static_conv
            and self.settings.fits_scales
            and self.settings.weight_bits == 8
            and not self.is_winograd
        )

    def _remainder(self, matrix: Tensor, fitted: Fit) -> tuple[Tensor, Tensor]:
        """What rounding took from the weight, as levels and scales."""
        values, scales, _ = round_to_nearest(fitted.rounding.matching(matrix) - fitted.weight.dequantize())
        scales = scales if self.output_gains is None else scales * self.output_gains
        return shaped_like(values, self.layer.weight, self.layer.channel_axis), scales

    def _refit(self, fitted: Fit) -> _C.Refit | None:
        if not (self.settings.fits_scales and fitted.rounding.static):
            return None
        (matrix, rows), gains = self._equalized(), self.output_gains
        remainder = self._remainder(matrix, fitted) if self.keeps_remainder else (None, None)
        if rows is None or len(rows) < MIN_ROWS or len(self.twins) > 1:
            return _C.Refit(None, gains, None, 0, 0, *remainder)
        # The middle tap meets the least padding.
        window = self.layer.weight.shape[2:]
        pixels = rows.unflatten(1, (-1, *window))[(..., *(size // 2 for size in window))]
        if fitted.rounding.gain is not None:
            pixels = pixels * fitted.rounding.gain
        correction = (
            fitted.correction if fitted.correction is None or gains is None else fitted.correction * gains
        )
        contrast = (pixels - pixels.roll(len(pixels) // 3, 0)).abs().mean()
        return _C.Refit(
            correction, gains, pixels.mean(0), float(pixels.abs().mean()), float(contrast), *remainder
        )

    def _format(self, layer: _C.Layer, weight: _C.Int8Weight, fitted: Fit) -> "_C.WeightFormat":
        rounding, refit = fitted.rounding, self._refit(fitted)
        if not rounding.static:
            rows = _C.RowRounding(rounding.rotate, rounding.shift, rounding.gain, rounding.bits)
            return _C.DynamicInt8(weight, rows, _C.Baseline(*self._baseline) if self._baseline else None)
        # A layer that calibration never reached may share the weight of a static one.
        if not layer.input:
            return _C.DynamicInt8(weight)
        if self.is_winograd:
            return _C.WinogradInt8(weight, layer.input, refit)
        if rounding.shift is None and rounding.gain is None:
            return _C.StaticInt8(weight, layer.input, refit=refit)
        shift = None if rounding.shift is None else rounding.shift.item()
        return _C.StaticInt8(weight, rounding.static, shift, rounding.gain, refit)

    def choices(self, grade: Grade | None = None) -> dict[int, _C.LayerChoice]:
        """The choice for each of the layers, by its id."""
        fitted = self._fit(grade)
        weight, details = self._weight(fitted), self._details(fitted, grade)
        was_missed = self.observer.was_calibrated and not self.observer.was_reached
        reason = NEVER_REACHED if self.settings.needs_calibration and was_missed else ""
        return {
            layer.id: _C.LayerChoice(self._format(layer, weight, fitted), reason, details)
            for layer in self.twins
        }
