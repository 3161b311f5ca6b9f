"""The choice of each layer's scheme, from its settings and from calibration."""

import collections
import warnings

from .. import _C
from ..numerics import winograd
from .int8_layer import Int8Layer


def float_choice(reason: str) -> _C.LayerChoice:
    return _C.LayerChoice(_C.KeepFloat(), reason)


def fp16_choice(layer: _C.Layer, reason: str = "") -> _C.LayerChoice:
    is_static = layer.settings.is_fp16 and layer.settings.activations == _C.Activations.STATIC
    return _C.LayerChoice(_C.Fp16(_C.round_to_fp16(layer.weight), layer.bias, is_static), reason)


def higher_precision(layer: _C.Layer) -> _C.LayerChoice:
    """The next step up from int8."""
    reason = "int8 cost too much accuracy"
    if layer.why_float or layer.settings.embeddings_only or layer.kind == _C.LayerKind.CONVOLUTION:
        return float_choice(reason)
    return fp16_choice(layer, reason)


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


def _choice_without_int8(layer: _C.Layer, is_uninformed: bool) -> _C.LayerChoice | None:
    if layer.why_float:
        return float_choice(layer.why_float)
    if is_uninformed and layer.input and layer.settings.activations == _C.Activations.AUTO:
        return float_choice("the calibration data was constant")
    return fp16_choice(layer) if layer.settings.is_fp16 else None


def choose_layers(layers: list[_C.Layer], equalize: bool = True) -> dict[int, _C.LayerChoice]:
    """The choice for each layer, by its id. None may be a table."""
    twins: dict[int, list[_C.Layer]] = collections.defaultdict(list)
    for layer in layers:
        twins[layer.twin].append(layer)

    is_uninformed = _had_constant_input(layers)
    choices: dict[int, _C.LayerChoice] = {}
    int8: dict[int, Int8Layer] = {}
    for first, sharing in twins.items():
        if choice := _choice_without_int8(sharing[0], is_uninformed):
            choices |= {layer.id: choice for layer in sharing}
        else:
            int8[first] = Int8Layer(sharing)

    for consumer in int8.values():
        producer = int8.get(consumer.layer.producer) if consumer.layer.producer is not None else None
        if equalize and producer and producer.can_equalize() and consumer.can_equalize():
            consumer.equalize_with(producer)
    _choose_winograd([layer for layer in int8.values() if layer.observer.tracks_channels])
    for fitted in int8.values():
        choices |= fitted.choices()
    return choices
