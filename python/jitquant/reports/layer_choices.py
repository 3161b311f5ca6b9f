"""Reads back from a converted model the choice that was made for a layer, so that it can be probed."""

import json

import torch

from .. import _C
from .inspection import ConvertedLayer

KEEP_FLOAT = _C.LayerChoice(_C.KeepFloat())


def _format(layer: ConvertedLayer, original: _C.Layer, start: int, is_equalized: bool) -> "_C.WeightFormat":
    ops, rounding = torch.ops.jitquant, layer.rounding()
    packed = list(layer.packed.values())[original.id - original.first_of_op]
    is_linear = original.kind == _C.LayerKind.LINEAR
    rows = slice(start, start + len(original.weight)) if is_linear else slice(None)
    if layer.scheme.startswith("fp16"):
        weight, bias = ops.linear_fp16_unpack(packed)
        has_rounded_input = layer.scheme == "fp16_static"
        values = weight[rows]
        fp16 = _C.Fp16(values, None if bias is None else bias[rows], has_rounded_input)
        return fp16 if values.numel() == original.weight.numel() else _C.KeepFloat()
    op = "conv2d_winograd" if layer.is_winograd() else layer.packed_as()
    values, scales, zero_points, bias = getattr(ops, f"{op}_unpack")(packed)
    int8 = _C.Int8Weight(values[rows], scales[rows], zero_points[rows], None if bias is None else bias[rows])
    if rounding and rounding.static and layer.is_winograd():
        return _C.WinogradInt8(int8, rounding.static)
    if values[rows].numel() != original.weight.numel():
        return _C.KeepFloat()
    if rounding and rounding.static:
        gains = None if is_equalized else layer.gains("input")
        return _C.StaticInt8(int8, rounding.static, layer.details.get("input_shift"), gains)
    if layer.rounds_by_sample():
        return _C.SampleInt8(int8, layer.gains("input"))
    if layer.scheme != "dynamic":
        return _C.KeepFloat()
    by_row = (
        _C.RowRounding(rounding.rotate, rounding.shift, rounding.gain, rounding.bits)
        if rounding
        else _C.RowRounding()
    )
    baseline = layer.baseline()
    part = _C.Baseline(*baseline._replace(product=baseline.product[rows])) if baseline else None
    return _C.DynamicInt8(int8, by_row, part)


def choice_of(layer: ConvertedLayer, original: _C.Layer, start: int, is_equalized: bool) -> _C.LayerChoice:
    """Float if it cannot be read back. `start` is the layer's first row in a weight that it shares."""
    if original.why_float or original.kind == _C.LayerKind.TABLE:
        return KEEP_FLOAT
    return _C.LayerChoice(_format(layer, original, start, is_equalized), details=json.dumps(layer.details))
