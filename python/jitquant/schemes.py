"""The choice of each layer's scheme and quantized weight, from its settings and from calibration."""

import collections
import json
import math
import warnings
from collections.abc import Hashable

import torch
from torch import Tensor

from . import _C, winograd
from .conv_inputs import may_be_dynamic, static_rounding
from .equalization import choose_gains, with_input_gains
from .fitting import MIN_ROWS, Fit, Rounding, Trials, dynamic_roundings, fit
from .sample import sampled_rows, sampled_tiles
from .weights import as_matrix, round_as_observed, round_to_nearest, shaped_like

FP16_MAX = torch.finfo(torch.float16).max
NEVER_REACHED = "calibration never reached it"


def why_float(layer: _C.Layer) -> str | None:
    settings = layer.observer
    if settings.embeddings_only:
        return "its qconfig covers only embeddings"
    if not all(x is None or x.abs().max().isfinite() for x in (layer.weight, layer.bias)):
        return "its weight or bias holds NaN or inf"
    if settings.op.startswith("conv") and not layer.input:
        return NEVER_REACHED if settings.needs_calibration else "only static int8 covers convolutions"
    return None


def _handicap(rounding: Rounding) -> float:
    """Static scales are the quickest. Rotation also serves outliers that the sample missed, while
    smoothing may fit only the sample."""
    return 0.85 if rounding.static else 1.05 if rounding.gain is not None else 0.9 if rounding.rotate else 1


def fp16_choice(layer: _C.Layer, reason: str = "") -> _C.LayerChoice:
    is_static = layer.observer.is_fp16 and layer.observer.activations == "static"
    scheme = _C.Scheme.FP16_STATIC if is_static else _C.Scheme.FP16
    return _C.LayerChoice(
        scheme, reason, weight=layer.weight.clamp(-FP16_MAX, FP16_MAX).half(), bias=layer.bias
    )


def higher_precision(layer: _C.Layer) -> _C.LayerChoice:
    """The next step up from int8."""
    reason = "int8 cost too much accuracy"
    if why_float(layer) or layer.observer.op.startswith("conv"):
        return _C.LayerChoice(_C.Scheme.FLOAT, reason)
    return fp16_choice(layer, reason)


class Int8Layer:
    """A weight, and the layers that use it with the same settings. They get one packed weight."""

    def __init__(self, sites: list[_C.Layer]) -> None:
        self.sites = sites
        self.layer = next((site for site in sites if site.input), sites[0])
        self.settings = self.layer.observer
        self.input_gains: Tensor | None = None
        self.output_gains: Tensor | None = None
        self.is_winograd = False

    def _matrix(self) -> Tensor:
        return as_matrix(self.layer.weight, self.layer.channel_axis)

    def _rows(self) -> Tensor | None:
        return sampled_rows(site.observer.sample for site in self.sites)

    def can_equalize(self) -> bool:
        # Gains spread the columns of a weight apart, which fewer bits cannot afford.
        is_full_conv = self.settings.op != "linear" and self.settings.weight_bits == 8
        return len(self.sites) == 1 and self.settings.takes_sample and is_full_conv

    def equalize_with(self, producer: "Int8Layer") -> None:
        rows, params = self._rows(), self.layer.input
        if rows is not None and params:
            gains = choose_gains(self._matrix(), rows, self.settings.channels.extremes, params)
            self.input_gains = producer.output_gains = gains

    def _equalized(self) -> tuple[Tensor, Tensor | None]:
        matrix, rows = self._matrix(), self._rows()
        if self.input_gains is None or rows is None:
            return matrix, rows
        return with_input_gains(matrix, rows, self.input_gains)

    def _kernel_and_tiles(self) -> tuple[Tensor, Tensor]:
        kernel, tiles = self.layer.weight, sampled_tiles(self.settings.sample)
        if self.input_gains is None:
            return kernel, tiles
        return kernel / self.input_gains[:, None, None], tiles * self.input_gains[:, None, None]

    def winograd_saving(self) -> float:
        """Zero for a layer that cannot take the form, or whose sample is too small to judge it by."""
        sample, channels = self.settings.sample, self.settings.channels
        if len(self.sites) > 1 or not sample.keeps_tiles or sample.committed_seen < MIN_ROWS:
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
        is_linear = self.settings.op == "linear" or (may_refine and may_be_dynamic(self.layer))
        if static and (not is_linear or self.settings.activations == "static"):
            return static_rounding(self.layer, matrix, rows) if rows is not None and may_refine else static[0]
        if not is_linear or self.settings.weight_observer is not None:
            return Rounding()
        if rows is None:
            return Rounding(rotate=_C.favours_rotation(matrix))
        trials = Trials(matrix, rows, self.settings.weight_bits)
        has_one_site = len(self.sites) == 1
        candidates = (static if has_one_site else []) + dynamic_roundings(matrix, rows, has_one_site)
        return min(candidates, key=lambda rounding: trials.error(rounding) * _handicap(rounding))

    def _fit(self) -> Fit:
        if self.is_winograd and self.layer.input:
            return winograd.fit_winograd(*self._kernel_and_tiles(), self.layer.input)
        matrix, rows = self._equalized()
        rounding = self._rounding(matrix, rows)
        if self.settings.weight_observer is not None:
            return Fit(rounding, round_as_observed(self.settings.weight_observer, matrix))
        # The mean error at one site says nothing of that at another, whose input may be far smaller.
        if rows is None or len(self.sites) > 1:
            return Fit(rounding, round_to_nearest(rounding.matching(matrix), self.settings.weight_bits))
        return fit(matrix, rows, rounding, self.settings.weight_bits)

    def _details(self, fitted: Fit) -> str:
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
            "feedback rounding": fitted.has_feedback,
            "bias correction": fitted.correction is not None,
        }
        shift = fitted.rounding.shift if fitted.rounding.static else None
        tensors = {"input_gains": input_gains, "output_gains": self.output_gains, "input_shift": shift}
        details = {name: values.tolist() for name, values in tensors.items() if values is not None}
        return json.dumps({"methods": [name for name, is_used in methods.items() if is_used], **details})

    def choice(self) -> _C.LayerChoice:
        fitted = self._fit()
        rounding, weight, correction = fitted.rounding, fitted.weight, fitted.correction
        scales, bias = weight.scales, self.layer.bias
        if correction is not None:
            bias = correction if bias is None else bias + correction
        if self.output_gains is not None:
            scales = (scales.view(-1, len(self.output_gains)) * self.output_gains).flatten()
            bias = None if bias is None else bias * self.output_gains
        values = weight.values
        if not self.is_winograd:
            values = shaped_like(values, self.layer.weight, self.layer.channel_axis)
        return _C.LayerChoice(
            _C.Scheme.STATIC if rounding.static else _C.Scheme.DYNAMIC,
            NEVER_REACHED if self.settings.needs_calibration and not self.settings.was_reached else "",
            values if rounding.static else values.flatten(1),
            scales,
            weight.zero_points,
            bias,
            rounding.rotate,
            rounding.shift,
            rounding.gain,
            self._details(fitted),
            input=rounding.static if rounding.gain is not None or rounding.shift is not None else None,
            winograd=self.is_winograd,
        )


def sharing_key(layer: _C.Layer) -> Hashable:
    """Equal for layers that can share one quantized weight."""
    tensors = [(x.data_ptr(), x.shape, x.stride()) for x in (layer.weight, layer.bias) if x is not None]
    is_unreached_conv = layer.input is None and layer.observer.op != "linear"
    return (*tensors, layer.observer.op, layer.observer.qconfig_key, is_unreached_conv)


def merge_key(observer: "_C.Module") -> str | None:
    """Equal for linear layers that may become one. A user's weight observer must see each apart."""
    return None if observer.weight_observer is not None else str(observer.qconfig_key)


def _choose_winograd(convolutions: list[Int8Layer]) -> None:
    savings = [layer.winograd_saving() for layer in convolutions]
    if not any(savings):
        return
    noises = [layer.noise(saving > 0) for layer, saving in zip(convolutions, savings, strict=True)]
    offers = {i: winograd.Offer(saving, noises[i][1]) for i, saving in enumerate(savings) if saving}
    for index in winograd.within_budget(offers, sum(noise for noise, _ in noises)):
        convolutions[index].is_winograd = True


def _had_constant_input(layers: list[_C.Layer]) -> bool:
    """Dummy data, such as zeros, says nothing of the range at any depth."""
    seen = (layer.observer.channels for layer in layers if layer.observer.channels.images)
    first = next(seen, None)
    if first is None or first.has_varied:
        return False
    warnings.warn(
        "the calibration data is constant, so it gives no useful scales. Use real inputs.", stacklevel=1
    )
    return True


def choose_layers(layers: list[_C.Layer], equalize: bool = True) -> list[_C.LayerChoice]:
    sharing: dict[Hashable, list[int]] = collections.defaultdict(list)
    for index, layer in enumerate(layers):
        sharing[sharing_key(layer)].append(index)

    is_uninformed = _had_constant_input(layers)
    choices: dict[int, _C.LayerChoice] = {}
    int8: dict[int, Int8Layer] = {}
    for first, *others in sharing.values():
        if reason := why_float(layers[first]):
            choices[first] = _C.LayerChoice(_C.Scheme.FLOAT, reason)
        elif is_uninformed and layers[first].input and layers[first].observer.activations == "auto":
            choices[first] = _C.LayerChoice(_C.Scheme.FLOAT, "the calibration data was constant")
        elif layers[first].observer.is_fp16:
            choices[first] = fp16_choice(layers[first])
        else:
            int8[first] = Int8Layer([layers[index] for index in (first, *others)])

    for consumer in int8.values():
        producer = int8.get(consumer.layer.producer) if consumer.layer.producer is not None else None
        if equalize and producer and producer.can_equalize() and consumer.can_equalize():
            consumer.equalize_with(producer)
    _choose_winograd([layer for layer in int8.values() if layer.settings.tracks_channels])
    choices |= {index: layer.choice() for index, layer in int8.items()}
    return [choices[sharing[sharing_key(layer)][0]] for layer in layers]
