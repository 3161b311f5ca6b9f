"""Converts a trained model. Every scale is read from its quantizers, and no accuracy method is applied."""

import json
from collections.abc import Hashable, Iterable
from typing import Any

import torch

from .. import _C
from ..numerics.weights import as_matrix, round_with_params, shaped_like
from ..post_training.schemes import fp16_choice, sharing_key, why_float
from ..post_training.tables import table_choice
from ..qconfig import TABLE_OPS
from ..torchscript import ScriptModule, wrap

_DETAILS = json.dumps({"methods": ["training"]})


def is_trainable(model: object) -> bool:
    """Whether it came from `prepare_qat_jit`."""
    return hasattr(getattr(model, "_jitquant_observers", None), "batch_norm_frozen")


def require_float32(model: ScriptModule) -> None:
    """Layers of other dtypes stay float, so training would round nothing."""
    dtypes = {x.dtype for x in model.parameters()}
    if torch.float32 not in dtypes:
        raise ValueError(
            f"the model's parameters are {' and '.join(sorted(map(str, dtypes)))}, and only float32 is"
            " quantized. Call .float() on it first. For mixed precision, train under torch.autocast."
        )


def _activation_params(quantizer: Any) -> _C.QParams | None:
    """The least level becomes 0, so that uint8 saturates there."""
    if not quantizer.has_range():
        return None
    return _C.QParams(quantizer.scale.item(), quantizer.zero_point.item() - quantizer.quant_min)


class _Choices:
    """Layers that round one weight alike share their choice, and so their packed weight."""

    def __init__(self) -> None:
        self._made: dict[Hashable, _C.LayerChoice] = {}

    def __call__(self, layer: _C.Layer) -> _C.LayerChoice:
        settings = layer.observer
        is_table = settings.op in TABLE_OPS
        if not is_table and (reason := why_float(layer)):
            return _C.LayerChoice(_C.Scheme.FLOAT, reason)
        if not settings.is_rounded:
            return _C.LayerChoice(_C.Scheme.FLOAT, "its weight was not rounded in training")
        if is_table:
            return self._made.setdefault(sharing_key(layer), table_choice(layer, is_small=False))
        if settings.is_fp16:
            return self._made.setdefault(sharing_key(layer), fp16_choice(layer))
        return self._int8(layer)

    def _int8(self, layer: _C.Layer) -> _C.LayerChoice:
        quantizer, axis = layer.observer.weight, layer.channel_axis
        _, scales, zero_points = quantizer.round(layer.weight)
        weight = round_with_params(as_matrix(layer.weight, axis), scales, zero_points, quantizer)
        choice = _C.LayerChoice(
            _C.Scheme.STATIC if layer.input else _C.Scheme.DYNAMIC,
            weight=shaped_like(weight.values, layer.weight, axis),
            scales=weight.scales,
            zero_points=weight.zero_points,
            bias=layer.bias,
            details=_DETAILS,
        )
        key = (sharing_key(layer), layer.input is None, *scales.tolist(), *zero_points.tolist())
        return self._made.setdefault(key, choice)


def convert(model: ScriptModule, debug: bool, preserved: Iterable[str]) -> ScriptModule:
    if any(not x.is_cpu for x in (*model.parameters(), *model.buffers())):
        raise ValueError("quantized models run on the CPU. Call .cpu() on the trained model first.")
    require_float32(model)
    parts: Iterable[Any] = model._jitquant_observers.children()
    observing = [x for x in parts if hasattr(x, "is_fixed") and not x.is_fixed]
    if observing and not any(x.has_range() for x in observing):
        raise ValueError(
            "the model is not trained: its fake quantizers have observed nothing. Train it first."
        )

    def choose(layers: list[_C.Layer]) -> list[_C.LayerChoice]:
        return list(map(_Choices(), layers))

    # Each layer has a quantizer of its own, so none are merged.
    return wrap(_C.convert(model._c, _activation_params, choose, lambda _: None, debug, list(preserved)))
