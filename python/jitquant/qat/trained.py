"""Converts a trained model. Every scale is read from its quantizers, and no accuracy method is applied."""

import functools
import json
from collections.abc import Hashable, Iterable
from typing import Any

import torch

from .. import _C
from ..numerics.weights import as_matrix, round_with_params, shaped_like
from ..post_training.observers import NEVER_REACHED
from ..post_training.precise import float_choice, fp16_choice
from ..post_training.tables import table_choice
from ..torchscript import ScriptModule

_DETAILS = json.dumps({"methods": ["training"]})


def require_float32(model: ScriptModule) -> None:
    """Layers of other dtypes stay float, so training would round nothing."""
    dtypes = {x.dtype for x in model.parameters()}
    if torch.float32 not in dtypes:
        raise ValueError(
            f"the model's parameters are {' and '.join(sorted(map(str, dtypes)))}, and only float32 is"
            " quantized. Call .float() on it first. For mixed precision, train under torch.autocast."
        )


def _trained_range(quantizer: Any) -> _C.Range | str:
    """The least level becomes 0, so that uint8 saturates there."""
    if not quantizer.has_range():
        return NEVER_REACHED
    params = _C.QParams(quantizer.scale.item(), quantizer.zero_point.item() - quantizer.quant_min)
    return _C.Range(params, quantizer.quant_max - quantizer.quant_min)


def analyze(model: ScriptModule, preserved: Iterable[str]) -> _C.Plan:
    if any(not x.is_cpu for x in (*model.parameters(), *model.buffers())):
        raise ValueError("quantized models run on the CPU. Call .cpu() on the trained model first.")
    require_float32(model)
    parts: Iterable[Any] = model._jitquant_observers.children()
    observing = [x for x in parts if hasattr(x, "is_fixed") and not x.is_fixed]
    if observing and not any(x.has_range() for x in observing):
        raise ValueError(
            "the model is not trained: its fake quantizers have observed nothing. Train it first."
        )
    return _C.analyze(model._c, _trained_range, list(preserved))


def _int8_choice(layer: _C.Layer, weights: dict[Hashable, _C.Int8Weight]) -> _C.LayerChoice:
    quantizer, axis = layer.observer.weight, layer.channel_axis
    _, scales, zero_points = quantizer.round(layer.weight)
    key = (layer.twin, layer.input is None, *scales.tolist(), *zero_points.tolist())
    if key not in weights:
        levels, scales, zero_points = round_with_params(
            as_matrix(layer.weight, axis), scales, zero_points, quantizer
        )
        weights[key] = _C.Int8Weight(shaped_like(levels, layer.weight, axis), scales, zero_points, layer.bias)
    weight = weights[key]
    return _C.LayerChoice(
        _C.StaticInt8(weight, layer.input) if layer.input else _C.DynamicInt8(weight), details=_DETAILS
    )


def choose_layers(layers: list[_C.Layer]) -> list[_C.LayerChoice]:
    """Layers that round one weight alike share the result, and so their packed weight."""
    int8_weights: dict[Hashable, _C.Int8Weight] = {}
    fp16 = functools.cache(lambda twin: fp16_choice(layers[twin]))

    def choose(layer: _C.Layer) -> _C.LayerChoice:
        if layer.why_float:
            return float_choice(layer.why_float)
        if not layer.observer.is_rounded:
            return float_choice("its weight was not rounded in training")
        if layer.settings.is_fp16:
            return fp16(layer.twin)
        if layer.kind == _C.LayerKind.TABLE:
            return table_choice(layer)
        return _int8_choice(layer, int8_weights)

    return list(map(choose, layers))
