"""The error that each quantized layer makes by itself, on the float model's inputs to it, and its effect."""

import collections
from collections.abc import Collection
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _C
from ..api import prepare_jit
from ..checking.effects import Effect, layer_effects
from ..checking.examples import float_model, reference
from ..checking.outputs import scores
from ..fidelity import decibels, energy
from ..intake.batches import Call
from ..intake.input_sample import kept_examples
from ..numerics.fitting import Rounding, multiply
from ..numerics.gains import amplified
from ..numerics.weights import QuantizedWeight
from ..numerics.winograd import convolve_tiles
from ..post_training.observers import calibrated_range
from ..post_training.sample import sampled_rows, sampled_tiles
from ..qconfig import QConfig
from ..torchscript import ScriptModule
from .inspection import ConvertedLayer
from .layer_choices import KEEP_FLOAT, choice_of


def _unpacked(layer: ConvertedLayer) -> tuple[Tensor, Tensor | None]:
    (packed,) = layer.packed.values()
    if layer.scheme.startswith("fp16"):
        weight, bias = torch.ops.jitquant.linear_fp16_unpack(packed)
        return weight.float(), bias
    values, scales, zero_points, bias = getattr(torch.ops.jitquant, f"{layer.packed_as()}_unpack")(packed)
    return QuantizedWeight(values.flatten(1), scales, zero_points).dequantize(), bias


def _product(layer: ConvertedLayer, rows: Tensor) -> Tensor:
    """In Winograd form the rows are whole tiles, of which the first output counts."""
    rounding = layer.rounding()
    if layer.rounds_by_sample():  # about as fine as one scale for all the rows
        rounding = Rounding(_C.range_params(float(rows.min()), float(rows.max())))
    if layer.is_winograd() and rounding and rounding.static:
        (packed,) = layer.packed.values()
        *parts, bias = torch.ops.jitquant.conv2d_winograd_unpack(packed)
        tiles = convolve_tiles(rows.unflatten(1, (-1, 4, 4)), rounding.static, QuantizedWeight(*parts))
        return tiles[..., 0, 0] + (0 if bias is None else bias)
    matrix, bias = _unpacked(layer)
    return multiply(rounding.of_input(rows) if rounding else rows, matrix) + (0 if bias is None else bias)


def _simulated(layer: ConvertedLayer, rows: Tensor) -> Tensor:
    if baseline := layer.baseline():
        return _product(layer, baseline.remainder(rows)) + baseline.result(rows)
    if (gains := layer.gains("input")) is not None:
        rows = amplified(rows, gains)
    result = _product(layer, rows - layer.details.get("input_shift", 0))
    return result if (gains := layer.gains("output")) is None else result / gains


def _own_db(layer: ConvertedLayer, original: _C.Layer, start: int) -> float | None:
    rows = sampled_rows([original.observer.sample])
    if rows is None:
        return None
    exact = multiply(rows, original.weight.flatten(1)) + (0 if original.bias is None else original.bias)
    if layer.is_winograd():
        rows = sampled_tiles(original.observer.sample).flatten(1)
    simulated = _simulated(layer, rows)[:, start : start + exact.size(1)]
    return decibels(energy(exact), energy(simulated - exact)) if simulated.shape == exact.shape else None


class LayerError(NamedTuple):
    """None for a layer in float. The former also for one that is no product of sampled rows and a matrix."""

    own_db: float | None = None
    # The noise that it leaves in the outputs, as a share of their signal.
    effect: float | None = None


class Match(NamedTuple):
    """A converted layer with the weights of its op in the float model."""

    layer: ConvertedLayer
    originals: list[_C.Layer]
    # Layers that were merged into one own consecutive rows of its weight.
    start: int


def _matches(layers: list[ConvertedLayer], originals: list[_C.Layer]) -> dict[int, Match]:
    """By position in `layers`."""
    ops: dict[str, dict[int, list[_C.Layer]]] = collections.defaultdict(dict)
    for original in originals:
        ops[original.path].setdefault(original.first_of_op, []).append(original)
    unmatched = {path: iter(by_op.values()) for path, by_op in ops.items()}
    next_row: collections.Counter[str] = collections.Counter()
    matches = {}
    for position, layer in enumerate(layers):
        weights = next(unmatched.get(layer.path, iter([])), None)
        if (
            not weights
            or layer.node is None
            or weights[0].op != layer.op
            or len(weights) != len(layer.packed)
        ):
            continue
        start = 0
        if weights[0].kind == _C.LayerKind.LINEAR:
            (name,) = layer.packed
            start = next_row[name] % len(_unpacked(layer)[0])
            next_row[name] += len(weights[0].weight)
        matches[position] = Match(layer, weights, start)
    return matches


def _choices(matches: Collection[Match], originals: list[_C.Layer]) -> list[_C.LayerChoice]:
    choices = [KEEP_FLOAT] * len(originals)
    with_gains = {x.originals[0].id for x in matches if x.layer.gains("output") is not None}
    for layer, weights, start in matches:
        for original in weights:
            choices[original.id] = choice_of(layer, original, start, original.producer in with_gains)
    return choices


class LayerErrors:
    """Samples the input of each layer of a float model."""

    def __init__(self, model: ScriptModule) -> None:
        self._prepared = prepare_jit(model, {"": QConfig(every_layer=True)})

    def observe(self, call: Call) -> None:
        call.run(self._prepared)

    def _effects(self, plan: _C.Plan, matches: Collection[Match]) -> dict[int, Effect]:
        examples, results, _ = reference(plan, lambda: float_model(plan), kept_examples(self._prepared))
        powers = scores(examples, results, results).powers
        return layer_effects(plan, _choices(matches, plan.layers), examples, powers)

    def of(self, layers: list[ConvertedLayer]) -> list[LayerError]:
        plan = _C.analyze(self._prepared._c, calibrated_range, merges_layers=False)
        matches = _matches(layers, plan.layers)
        effects = self._effects(plan, matches.values())
        errors = [LayerError()] * len(layers)
        for position, (layer, (original, *_), start) in matches.items():
            own_db, probed = _own_db(layer, original, start), effects.get(original.id, Effect())
            effect = probed.on_outputs
            # The probes saw a few samples, and the layer's own error is that of all batches.
            if effect and own_db is not None and probed.own:
                effect *= 10 ** (-own_db / 10) / probed.own
            errors[position] = LayerError(own_db, None if effect is None else effect + probed.of_attention)
        return errors
