"""The decomposition of each static operator. See docs/operators.md for what they mean."""

import math
from typing import Any

import torch
from torch import Tensor

from .. import _C
from ..numerics.scales import range_params
from ..numerics.winograd import plain_kernel
from .epilogues import Epilogue, activated, input_limits
from .graphs import Value, elements
from .packed import Weight
from .rules import rule
from .target import Grid, Held, Target

DIMS = (1, 2, 3)
# On this grid a tensor is its own levels.
LEVELS = Grid(1.0, 0)
INPUT = ("x", "x_scale", "x_zero_point")
RESIDUAL = ("residual", "residual_scale", "residual_zero_point")


def _read(t: Target, x: Value, grid: Grid) -> Value:
    """`x` as an op reads it that was given this scale and zero point. A float tensor is as it is."""
    held = t.held(x)
    if held is None or held.grid == grid:
        return x
    offset = (held.grid.zero_point - grid.zero_point) * grid.scale
    return t.rounded(t.aten.add(t.aten.mul(x, grid.scale / held.grid.scale), offset), grid)


def _operand(t: Target, arguments: dict[str, Any], names: tuple[str, str, str]) -> tuple[Value, Grid]:
    """Takes a tensor, its scale and its zero point out of `arguments`."""
    x, scale, zero_point = map(arguments.pop, names)
    grid = Grid(scale, zero_point)
    return None if x is None else _read(t, t.value(x), grid), grid


def _grid_of(t: Target, q: Value) -> Grid:
    held = t.held(q)
    assert held is not None
    return held.grid


@rule("quantize")
def _quantize(t: Target, op: str, x: Value, scale: float, zero_point: int, dtype: int) -> Value:
    return t.rounded(x, Grid(scale, zero_point))


@rule("dequantize")
def _dequantize(t: Target, op: str, q: Value, scale: float, zero_point: int) -> Value:
    # A tensor of its own, since the model may write to it.
    grid = Grid(scale, zero_point)
    return t.dequantize(t.levels(_read(t, q, grid), grid), grid)


@rule("restore_layout")
def _restore_layout(t: Target, op: str, x: Value, order: Value) -> Value:
    held, y = t.held(x), t.aten.contiguous(x)
    return t.rounded(y, held.grid) if held else y


@rule(*(f"max_pool{n}d" for n in DIMS), "relu", "pad")
def _on_one_grid(t: Target, op: str, q: Value, zero_point: int | None = None, **others: Any) -> Value:
    grid = _grid_of(t, q) if zero_point is None else _grid_of(t, q)._replace(zero_point=zero_point)
    return t.rounded(t.call(f"aten::{op}", _read(t, q, grid), *others.values()), grid)


@rule("apply_table")
def _apply_table(t: Target, op: str, q: Value, table: Tensor) -> Value:
    """The graph does not say what the table's levels stand for until an op reads them."""
    grid = _grid_of(t, q)
    indices = t.aten.to(t.aten.add(t.aten.div(q, grid.scale), grid.zero_point + 0.5), torch.int64)
    return t.rounded(t.aten.squeeze(t.aten.embedding(table.float()[:, None], indices), -1), LEVELS)


@rule("try_table")
def _try_table(t: Target, op: str, x: Value, table: Tensor, **_: Any) -> list[Value]:
    """With fixed scales the table serves every sample, which leaves the function's own ops dead."""
    return [_apply_table(t, op, x, table), x, t.value([0])]


@rule("mend_samples")
def _mend_samples(t: Target, op: str, q: Value, **_: Any) -> Value:
    return q


@rule("clamp")
def _clamp(t: Target, op: str, **arguments: Any) -> Value:
    x, _ = _operand(t, arguments, INPUT)
    return Epilogue.taken_from(arguments).apply(t, x)


@rule("cat")
def _cat(t: Target, op: str, tensors: Value, scales: Value, zero_points: Value, **others: Any) -> Value:
    grids = map(Grid, elements(scales), elements(zero_points))
    parts = [_read(t, t.value(x), grid) for x, grid in zip(elements(tensors), grids, strict=True)]
    return Epilogue.taken_from(others).apply(t, t.aten.cat(parts, others["dim"]))


@rule(*(op for op, record in _C.FOLLOWERS.items() if not record.activates))
def _follower(t: Target, op: str, **arguments: Any) -> Value:
    """An op of torch's, between operands and an epilogue."""
    record = _C.FOLLOWERS[op]
    operands = [_operand(t, arguments, names)[0] for names in record.operands]
    epilogue = Epilogue.taken_from(arguments)
    keywords = {"alpha": arguments.pop("alpha")} if "alpha" in arguments else {}
    y = t.call(f"aten::{record.op}", *operands, *arguments.values(), **keywords)
    return epilogue.apply(t, y)


@rule("batch_norm", "group_norm", "instance_norm")
def _norm(
    t: Target, op: str, weight: Any, bias: Any, eps: float, activation: str, alpha: float, **others: Any
) -> Value:
    x, _ = _operand(t, others, INPUT)
    if op == "batch_norm":
        statistics = others["running_mean"], others["running_var"]
        y = t.aten.batch_norm(x, weight, bias, *statistics, False, 0.0, eps, False)
    else:
        groups = t.aten.size(x, 1) if others.get("num_groups") is None else others["num_groups"]
        y = t.aten.group_norm(x, groups, weight, bias, eps)
    return Epilogue.taken_from(others).apply(t, activated(t.aten, y, activation, alpha))


def _per_channel(values: Tensor, weight: Weight) -> Tensor:
    return values.reshape([-1] + [1] * (weight.geometry.dims if weight.geometry else 0)).clone()


def _int8_layer(t: Target, x: Value, grid: Grid, weight: Weight, output: Grid) -> Value:
    # Other runtimes keep the bias as an int32 in units of the products, and have a least output factor.
    reach = torch.full_like(weight.channel_params()[0], output.scale)
    reach = reach if weight.bias is None else reach.maximum(weight.bias.abs())
    weight = weight.with_scales_at_least(reach / grid.scale * 2.0**-30)
    return t.hold(t.static_layer(Held(t.levels(x, grid), grid), weight, output), output)


def _with_activation_grid(t: Target, x: Value, grid: Grid, weight: Weight, limits: Tensor) -> Value:
    """Each channel of the result fills the levels between its own limits."""
    low, steps = limits[0], (limits[1] - limits[0]) / 255
    levels = _int8_layer(t, x, grid, weight.mapped(1 / steps, -low / steps), LEVELS)
    return t.aten.add(t.aten.mul(levels, _per_channel(steps, weight)), _per_channel(low, weight))


def _unrounded_layer(t: Target, x: Value, weight: Weight, reason: str) -> Value:
    if weight.geometry is None:
        t.note(f"dynamic in place of static, since {reason}", weight)
        return t.dynamic_linear(x, weight)
    t.note(f"runs in float, since {reason}", weight)
    return t.float_layer(x, t.float_weight(weight), weight.bias, weight.geometry)


@rule("linear", *(f"conv{kind}{n}d" for kind in ("", "_transpose") for n in DIMS))
def _layer(
    t: Target, op: str, weight: Weight, activation: str, alpha: float, gains: Tensor | None, **others: Any
) -> Value:
    """Our layers finish their float sums. Elsewhere those must be rounded first, and no range was observed
    for them. But there is one beyond which the final result saturates, so no calibration is needed."""
    (x, grid), (residual, residual_grid) = _operand(t, others, INPUT), _operand(t, others, RESIDUAL)
    epilogue = Epilogue.taken_from(others)
    low, high = epilogue.limits()
    if residual is not None:
        low, high = (
            (low - residual_grid.high, high - residual_grid.low)
            if t.held(residual)
            else (-math.inf, math.inf)
        )
    if weight.was_winograd:
        t.note("a plain 3x3 weight, rounded again, in place of Winograd's form", weight)
    factors = torch.ones_like(weight.channel_params()[0]) if gains is None else gains.flatten()

    if weight.geometry and (weight.geometry.transposed or weight.geometry.dims == 3):
        y = _unrounded_layer(t, x, weight, "it is transposed or has three dimensions")
    elif not grid.scale:
        y = _unrounded_layer(t, x, weight, "its input has no fixed scale")
    elif not 0 < high - low < math.inf:
        y = _unrounded_layer(t, x, weight, "its result has no scale")
    elif activation == "none" and residual is None and epilogue.grid:
        y = _int8_layer(t, x, grid, weight, epilogue.grid)
    elif activation == "none":
        t.note("rounded to 8 bits before its add or clamp", weight)
        params = range_params(low, high)
        y = _int8_layer(t, x, grid, weight, Grid(params.scale, params.zero_point))
    elif (limits := input_limits(activation, alpha, factors, low, high)) is not None:
        t.note("rounded to 8 bits before its activation, which runs in float", weight)
        y = _with_activation_grid(t, x, grid, weight, limits)
    else:
        y = _unrounded_layer(t, x, weight, "8 bits are too few before its activation")

    y = activated(t.aten, y, activation, alpha)
    y = y if gains is None else t.aten.mul(y, _per_channel(gains, weight))
    y = y if residual is None else t.aten.add(y, residual)
    return epilogue.apply(t, y)


@rule("conv2d_winograd_simulate")
def _simulated_winograd(
    t: Target, op: str, x: Value, weight: Tensor, bias: Any, padding: Value, **_: Any
) -> Value:
    return t.aten.conv2d(x, plain_kernel(weight), bias, [1, 1], padding)
