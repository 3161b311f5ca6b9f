"""The choice of each layer's scheme, from its settings and from calibration."""

import collections
import warnings

from .. import _C
from ..numerics import winograd
from .int8_layer import Int8Layer
from .observers import NEVER_REACHED
from .precise import float_choice, fp16_choice, precise_choice
from .unsampled_conv import UnsampledConv

# What the remainders of weights, which serve samples far out of range, may add to a model's int8 weights.
REMAINDER_SHARE = 0.02


def higher_precision(layer: _C.Layer) -> _C.LayerChoice:
    """The next step up from int8."""
    reason = "int8 cost too much accuracy"
    if layer.settings.is_fp16 and not layer.why_float:
        return fp16_choice(layer, reason)
    return precise_choice(layer, reason)


def _choose_winograd(convolutions: list[Int8Layer]) -> None:
    savings = [layer.winograd_saving() for layer in convolutions]
    if not any(savings):
        return
    noises = [layer.noise(saving > 0) for layer, saving in zip(convolutions, savings, strict=True)]
    offers = {i: winograd.Offer(saving, noises[i][1]) for i, saving in enumerate(savings) if saving}
    for index in winograd.within_budget(offers, sum(noise for noise, _ in noises)):
        convolutions[index].is_winograd = True


def _choose_remainders(layers: list[Int8Layer]) -> None:
    """The smallest convolutions come first. They are early or depthwise ones, whose errors grow the most."""
    left = REMAINDER_SHARE * sum(x.layer.weight.numel() for x in layers)
    for layer in sorted(filter(Int8Layer.may_keep_remainder, layers), key=lambda x: x.layer.weight.numel()):
        left -= layer.layer.weight.numel()
        layer.keeps_remainder = left >= 0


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


def _choice_without_int8(layer: _C.Layer) -> _C.LayerChoice | None:
    if layer.why_float:
        return float_choice(layer.why_float)
    return fp16_choice(layer) if layer.settings.is_fp16 else None


def _why_no_scale(candidate: Int8Layer, is_uninformed: bool) -> str | None:
    """Not None for a convolution that has no scale, or that needs gains which its sample cannot give."""
    layer = candidate.layer
    if layer.kind != _C.LayerKind.CONVOLUTION or not layer.settings.fits_scales:
        return None
    if not layer.input:
        return NEVER_REACHED if layer.observer.was_calibrated else ""
    if is_uninformed:
        return "the calibration data was constant"
    if not candidate.can_equalize() and _C.sample_gains(layer) is not None:
        return "its channels seem to be in different units"
    return None


def _scheme(
    twins: list[_C.Layer], risk: str, is_uninformed: bool
) -> Int8Layer | UnsampledConv | _C.LayerChoice:
    if choice := _choice_without_int8(twins[0]):
        return choice
    candidate = Int8Layer(twins)
    if (reason := _why_no_scale(candidate, is_uninformed)) is not None:
        return float_choice(risk) if risk else UnsampledConv(twins, reason)
    return precise_choice(twins[0], risk) if (risk := candidate.risk(risk)) else candidate


def choose_schemes(
    layers: list[_C.Layer], risks: list[str]
) -> tuple[dict[int, Int8Layer | UnsampledConv], dict[int, _C.LayerChoice]]:
    """The int8 weights, by the id of their first layer, and the choice for each other layer.

    None may be a table. `risks` are `_C.risks_without_sample`.
    """
    twins: dict[int, list[_C.Layer]] = collections.defaultdict(list)
    for layer in layers:
        twins[layer.twin].append(layer)
    is_uninformed = _had_constant_input(layers)
    schemes = {first: _scheme(sharing, risks[first], is_uninformed) for first, sharing in twins.items()}

    int8 = {first: x for first, x in schemes.items() if isinstance(x, Int8Layer)}
    for consumer in int8.values():
        producer = int8.get(consumer.layer.producer) if consumer.layer.producer is not None else None
        if producer and producer.can_equalize() and consumer.can_equalize():
            consumer.equalize_with(producer)
    _choose_winograd([layer for layer in int8.values() if layer.observer.tracks_channels])
    _choose_remainders(list(int8.values()))
    return (
        {first: x for first, x in schemes.items() if not isinstance(x, _C.LayerChoice)},
        {layer.id: x for layer in layers if isinstance(x := schemes[layer.twin], _C.LayerChoice)},
    )
