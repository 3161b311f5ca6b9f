"""The error that each quantized layer makes by itself, on the float model's inputs to it."""

import collections
from collections.abc import Iterable

import torch
from torch import Tensor

from .. import _C
from ..api import prepare_jit
from ..fidelity import decibels, energy
from ..intake.batches import Call
from ..numerics.baseline import Baseline
from ..numerics.fitting import multiply
from ..numerics.gains import amplified
from ..numerics.weights import QuantizedWeight
from ..numerics.winograd import convolve_tiles
from ..post_training.observers import calibrated_range
from ..post_training.sample import sampled_rows, sampled_tiles
from ..qconfig import default_qconfig
from ..torchscript import ScriptModule
from .inspection import ConvertedLayer


def _unpacked(layer: ConvertedLayer) -> tuple[Tensor, Tensor | None]:
    (packed,) = layer.packed.values()
    if layer.scheme.startswith("fp16"):
        weight, bias = torch.ops.jitquant.linear_fp16_unpack(packed)
        return weight.float(), bias
    op = "linear" if layer.scheme == "dynamic" else layer.op
    values, scales, zero_points, bias = getattr(torch.ops.jitquant, f"{op}_unpack")(packed)
    return QuantizedWeight(values.flatten(1), scales, zero_points).dequantize(), bias


def _product(layer: ConvertedLayer, rows: Tensor) -> Tensor:
    """In Winograd form the rows are whole tiles, of which the first output counts."""
    rounding = layer.rounding()
    if layer.is_winograd() and rounding and rounding.static:
        (packed,) = layer.packed.values()
        *parts, bias = torch.ops.jitquant.conv2d_winograd_unpack(packed)
        tiles = convolve_tiles(rows.unflatten(1, (-1, 4, 4)), rounding.static, QuantizedWeight(*parts))
        return tiles[..., 0, 0] + (0 if bias is None else bias)
    matrix, bias = _unpacked(layer)
    return multiply(rounding.of_input(rows) if rounding else rows, matrix) + (0 if bias is None else bias)


def _simulated(layer: ConvertedLayer, rows: Tensor) -> Tensor:
    if "baseline_mean" in layer.details:
        baseline = Baseline(*(torch.tensor(layer.details[f"baseline_{name}"]) for name in Baseline._fields))
        return _product(layer, baseline.remainder(rows)) + baseline.result(rows)
    if (gains := layer.gains("input")) is not None:
        rows = amplified(rows, gains)
    result = _product(layer, rows - layer.details.get("input_shift", 0))
    return result if (gains := layer.gains("output")) is None else result / gains


class LayerErrors:
    """Samples the input of each layer of a float model."""

    def __init__(self, model: ScriptModule) -> None:
        self._prepared = prepare_jit(model, {"": default_qconfig})

    def observe(self, call: Call) -> None:
        call.run(self._prepared)

    def _float_layers(self) -> dict[str, list[_C.Layer]]:
        by_path = collections.defaultdict(list)
        for layer in _C.analyze(self._prepared._c, calibrated_range, merges_layers=False).layers:
            by_path[layer.path].append(layer)
        return by_path

    def sqnr_db(self, layers: Iterable[ConvertedLayer]) -> list[float | None]:
        """None for a layer in float, and for one that is not a product of sampled rows and a matrix."""
        unmatched = self._float_layers()
        # Layers that were merged into one own consecutive rows of its weight.
        next_row: collections.Counter[str] = collections.Counter()
        results: list[float | None] = []
        for layer in layers:
            original = unmatched[layer.path].pop(0) if unmatched[layer.path] else None
            rows = sampled_rows([original.observer.sample]) if original else None
            if not original or rows is None or layer.node is None or original.op != layer.op:
                results.append(None)
                continue
            exact = multiply(rows, original.weight.flatten(1)) + (
                0 if original.bias is None else original.bias
            )
            if layer.is_winograd():
                rows = sampled_tiles(original.observer.sample).flatten(1)
            simulated = _simulated(layer, rows)
            (name,) = layer.packed
            start = next_row[name] % simulated.size(1)
            next_row[name] += exact.size(1)
            simulated = simulated[:, start : start + exact.size(1)]
            results.append(
                decibels(energy(exact), energy(simulated - exact)) if simulated.shape == exact.shape else None
            )
        return results
