"""The decomposition of each dynamic and fp16 operator. See docs/dynamic-operators.md for what they mean."""

from typing import Any

import torch
from torch import Tensor

from .. import _C
from ..numerics.fitting import ROTATION_BLOCK
from .epilogues import activated
from .graphs import Value
from .packed import Table, Weight
from .rules import rule
from .target import Bags, Target


def _rotated(t: Target, x: Value, features: int) -> Value:
    blocks, tail = divmod(features, ROTATION_BLOCK)
    if blocks == 0:
        return x
    head = t.aten.slice(x, -1, 0, features - tail) if tail else x
    matrix = torch.ops.jitquant.rotate(torch.eye(ROTATION_BLOCK, dtype=torch.float32))  # symmetric
    head = t.aten.flatten(t.aten.linear(t.aten.unflatten(head, -1, [blocks, ROTATION_BLOCK]), matrix), -2)
    return t.aten.cat([head, t.aten.slice(x, -1, features - tail)], -1) if tail else head


def _transformed(t: Target, x: Value, features: int, rotate: bool, shift: Any, gain: Any, bits: int) -> Value:
    """The runtime rounds rows to 8 bits, whatever `bits` says."""
    x = x if shift is None else t.aten.sub(x, shift)
    x = x if gain is None else t.aten.mul(x, gain)
    return _rotated(t, x, features) if rotate else x


def _linear(t: Target, x: Value, weight: Weight, activation: str = "none", residual: Any = None) -> Value:
    if weight.is_int8:
        y = t.dynamic_linear(x, weight)
    else:
        t.note("runs in float, since the runtime has no fp16 layer", weight)
        y = t.aten.linear(x, t.float_weight(weight), weight.bias)
    y = activated(t.aten, y, activation)
    return y if residual is None else t.aten.add(y, residual)


@rule("quantize_rows")
def _quantize_rows(t: Target, op: str, x: Value, features: int, **transform: Any) -> list[Value]:
    """The rows stay in float until a layer reads them, and stand in for their own parameters."""
    rows = _transformed(t, x, features, **transform)
    return [t.aten.clone(x) if rows is x else rows] * 2


@rule("dequantize_rows")
def _dequantize_rows(t: Target, op: str, q: Value, row_params: Value) -> Value:
    return q


@rule("layer_norm", "layer_norm_quantize")
def _layer_norm(
    t: Target, op: str, x: Value, residual: Any, weight: Any, bias: Any, eps: float, **rest: Any
) -> Any:
    x = x if residual is None else t.aten.add(x, residual)
    y = t.aten.layer_norm(x, [t.aten.size(x, -1)], weight, bias, eps)
    return [y, *_quantize_rows(t, op, y, **rest)] if rest else y


@rule("linear_rows")
def _linear_rows(t: Target, op: str, q: Value, row_params: Value, **layer: Any) -> Value:
    return _linear(t, q, **layer)


@rule("linear_fp16")
def _linear_fp16(t: Target, op: str, **layer: Any) -> Value:
    return _linear(t, **layer)


@rule("linear_dynamic")
def _linear_dynamic(
    t: Target,
    op: str,
    x: Value,
    weight: Weight,
    rotate: bool,
    shift: Any,
    gain: Any,
    bits: int,
    **epilogue: Any,
) -> Value:
    return _linear(
        t, _transformed(t, x, weight.values.size(1), rotate, shift, gain, bits), weight, **epilogue
    )


@rule("feed_forward")
def _feed_forward(
    t: Target, op: str, q: Value, row_params: Value, up: Weight, activation: str, down: Weight, **rest: Any
) -> Value:
    return _linear_dynamic(t, op, _linear(t, q, up, activation), down, **rest)


@rule("linear_gated")
def _linear_gated(t: Target, op: str, x: Value, gate: Value, dim: int, **layer: Any) -> Value:
    return _linear_dynamic(t, op, t.aten.movedim(t.aten.mul(x, gate), dim, -1), **layer)


@rule("round_to_fp16")
def _round_to_fp16(t: Target, op: str, x: Value) -> Value:
    return t.aten.to(t.aten.to(t.aten.clamp(x, -_C.FP16_MAX, _C.FP16_MAX), torch.float16), torch.float32)


@rule("attention")
def _attention(
    t: Target,
    op: str,
    query: Value,
    key: Value,
    value: Value,
    mask: Any,
    is_causal: Any,
    scale: Any,
    allow_int8: bool,
    as_written: bool,
    **packing: Any,
) -> Value:
    if allow_int8:
        t.note("attention runs in float at every length")
    if as_written:
        scores = t.aten.mul(t.aten.matmul(query, t.aten.transpose(key, -1, -2)), scale)
        return t.aten.matmul(t.aten.softmax(t.aten.add(scores, mask), -1), value)
    return t.aten.scaled_dot_product_attention(query, key, value, mask, 0.0, is_causal, scale=scale)


@rule("expands_to")
def _expands_to(t: Target, op: str, x: Value, shape: Any) -> Value:
    """It only decides whether to look for padding."""
    return t.value(False)


@rule("find_tokens")
def _find_tokens(t: Target, op: str, **readers: Any) -> Value:
    t.note("padded tokens are computed too")
    return t.value(None)


@rule("pack_tokens", "unpack_tokens")
def _all_tokens(t: Target, op: str, x: Value, **packing: Any) -> Value:
    return t.value(x)


@rule("refuse_gradients")
def _refuse_gradients(t: Target, op: str, value: Value, sources: Value) -> Value:
    return value


@rule("split_heads")
def _split_heads(t: Target, op: str, x: Value, shape: Value, start: int, end: Any) -> Value:
    return t.aten.transpose(t.aten.reshape(t.aten.slice(x, -1, start, end), shape), 1, 2)


@rule("merge_heads")
def _merge_heads(t: Target, op: str, x: Value, shape: Value) -> Value:
    return t.aten.reshape(t.aten.transpose(x, 1, 2), shape)


@rule("lstm", "gru", "lstm_fp16", "gru_fp16")
def _recurrent(
    t: Target,
    op: str,
    input: Value,
    batch_sizes: Any,
    hx: Value,
    weights: list[Weight],
    num_layers: int,
    bidirectional: bool,
    batch_first: bool,
) -> list[Value]:
    op = op.removesuffix("_fp16")
    inputs = [input, hx] if batch_sizes is None else [input, batch_sizes, hx]
    has_biases = weights[0].bias is not None
    options = [has_biases, num_layers, 0.0, False, bidirectional] + [batch_first] * (batch_sizes is None)
    # Two weights for each layer and direction, or three with projections.
    count = len(weights) // (num_layers * (1 + bidirectional))
    if weights[0].is_int8 and count == 2 and (results := t.recurrent(op, inputs, weights, options)):
        return results
    t.note("runs in float, since the runtime has no such recurrent layer", *weights)
    parameters: list[Any] = []
    for first in range(0, len(weights), count):
        matrices = [t.float_weight(weight) for weight in weights[first : first + count]]
        biases = [weight.bias for weight in weights[first : first + 2] if has_biases]
        parameters += [*matrices[:2], *biases, *matrices[2:]]
    return t.call(f"aten::{op}", *inputs, parameters, *options)


@rule("lstm_cell", "lstm_cell_fp16")
def _lstm_cell(t: Target, op: str, input: Value, hx: Value, weights: list[Weight]) -> list[Value]:
    aten, (hidden, cell) = t.aten, t.unpacked(t.value(hx), 2)
    gates = _linear(t, input, weights[0], residual=_linear(t, hidden, weights[1]))
    write, keep, candidate, read = t.unpacked(aten.chunk(gates, 4, -1), 4)
    cell = aten.add(aten.mul(aten.sigmoid(keep), cell), aten.mul(aten.sigmoid(write), aten.tanh(candidate)))
    return [aten.mul(aten.sigmoid(read), aten.tanh(cell)), cell]


@rule("gru_cell", "gru_cell_fp16")
def _gru_cell(t: Target, op: str, input: Value, hx: Value, weights: list[Weight]) -> Value:
    aten = t.aten
    given, past = (
        t.unpacked(aten.chunk(_linear(t, x, w), 3, -1), 3) for x, w in zip((input, hx), weights, strict=True)
    )
    reset, keep = (aten.sigmoid(aten.add(given[i], past[i])) for i in range(2))
    candidate = aten.tanh(aten.add(given[2], aten.mul(reset, past[2])))
    return aten.add(candidate, aten.mul(keep, aten.sub(hx, candidate)))


def _rows(t: Target, table: Tensor, indices: Value) -> Value:
    return t.aten.to(t.aten.embedding(table, indices), torch.float32)


@rule("embedding")
def _embedding(t: Target, op: str, weight: Table, indices: Value) -> Value:
    aten, levels = t.aten, _rows(t, weight.levels, indices)
    if weight.bits == 4:
        high = aten.floor(aten.div(levels, 16))
        levels = aten.slice(
            aten.cat([aten.sub(levels, aten.mul(high, 16)), high], -1), -1, 0, weight.features
        )
    return aten.add(aten.mul(levels, _rows(t, weight.scales, indices)), _rows(t, weight.offsets, indices))


@rule("embedding_tied", "embedding_fp16")
def _rows_of_linear(t: Target, op: str, weight: Weight, indices: Value, rotate: bool = False) -> Value:
    t.note("stored twice: as a layer, and as the embedding that is tied to it", weight)
    rows = _rows(t, weight.values, indices)
    if weight.scales is not None and weight.zero_points is not None:
        rows = t.aten.sub(rows, _rows(t, weight.zero_points.float(), indices))
        rows = t.aten.mul(rows, _rows(t, weight.scales, indices))
    return _rotated(t, rows, weight.values.size(1)) if rotate else rows


@rule("embedding_bag")
def _embedding_bag(
    t: Target,
    op: str,
    weight: Table,
    indices: Value,
    offsets: Value,
    mode: int,
    per_sample_weights: Any,
    include_last_offset: bool,
    padding_idx: int | None,
) -> Value:
    indices = t.aten.flatten(indices)
    rows, skipped = _embedding(t, op, weight, indices), _padding(t, indices, padding_idx, len(weight.levels))
    return t.merge_bags(
        Bags(rows, t.aten.to(offsets, torch.int64), mode, per_sample_weights, include_last_offset, skipped)
    )


def _padding(t: Target, indices: Value, padding_idx: int | None, rows: int) -> Value | None:
    return None if padding_idx is None else t.aten.eq(indices, padding_idx % rows)


def float_bags(t: Target, weight: Tensor, indices: Value, offsets: Value, mode: int, **others: Any) -> Value:
    """The first result of `aten::embedding_bag`, given its arguments."""
    indices = t.aten.flatten(indices)
    options = others["per_sample_weights"], others["include_last_offset"]
    skipped = _padding(t, indices, others.get("padding_idx"), len(weight))
    return t.merge_bags(
        Bags(t.aten.embedding(weight, indices), t.aten.to(offsets, torch.int64), mode, *options, skipped)
    )
