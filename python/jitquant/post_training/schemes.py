"""The choice of each layer's scheme, from its settings and from calibration."""

import collections
import warnings
from collections.abc import Hashable

from .. import _C
from ..numerics import winograd
from ..numerics.weights import identity, round_to_fp16
from .int8_layer import NEVER_REACHED, Int8Layer


def why_float(layer: _C.Layer) -> str | None:
    settings = layer.observer
    if settings.embeddings_only:
        return "its qconfig covers only embeddings"
    if not all(x is None or x.abs().max().isfinite() for x in (layer.weight, layer.bias)):
        return "its weight or bias holds NaN or inf"
    if settings.op.startswith("conv") and not layer.input:
        return NEVER_REACHED if settings.needs_calibration else "only static int8 covers convolutions"
    return None


def fp16_choice(layer: _C.Layer, reason: str = "") -> _C.LayerChoice:
    is_static = layer.observer.is_fp16 and layer.observer.activations == "static"
    scheme = _C.Scheme.FP16_STATIC if is_static else _C.Scheme.FP16
    return _C.LayerChoice(scheme, reason, weight=round_to_fp16(layer.weight), bias=layer.bias)


def higher_precision(layer: _C.Layer) -> _C.LayerChoice:
    """The next step up from int8."""
    reason = "int8 cost too much accuracy"
    if why_float(layer) or layer.observer.op.startswith("conv"):
        return _C.LayerChoice(_C.Scheme.FLOAT, reason)
    return fp16_choice(layer, reason)


def sharing_key(layer: _C.Layer) -> Hashable:
    """Equal for layers that can share one quantized weight."""
    tensors = [identity(x) for x in (layer.weight, layer.bias) if x is not None]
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
