"""What static operators do to their float result: activation, clamp and rounding."""

import math
from typing import Any, NamedTuple

import torch

from .. import _C
from .graphs import Value
from .target import Grid, Target

# An activation's saturation is sought at the sinh of evenly spaced points.
SEARCH_REACH, SEARCH_POINTS = 12, 2048
# One level of an activation's input may move its result by this many.
MAX_STEEPNESS = 4


def activated(aten: Any, x: Any, name: str, alpha: float = 0) -> Any:
    """`aten` is a graph builder's, or `torch.ops.aten`."""
    if name == "none":
        return x
    record = _C.ACTIVATIONS[name]
    keywords: dict[str, Any] = {"approximate": record.approximate} if record.approximate else {}
    if record.alpha:
        keywords[record.alpha] = alpha
    return getattr(aten, record.op)(x, **keywords)


class Epilogue(NamedTuple):
    # None for a float result.
    grid: Grid | None
    min: float | None
    max: float | None

    @classmethod
    def taken_from(cls, arguments: dict[str, Any]) -> "Epilogue":
        scale, zero_point = arguments.pop("scale"), arguments.pop("zero_point")
        grid = None if scale is None else Grid(scale, zero_point)
        return cls(grid, arguments.pop("min", None), arguments.pop("max", None))

    def limits(self) -> tuple[float, float]:
        """Beyond these, the result saturates."""
        low, high = (self.grid.low, self.grid.high) if self.grid else (-math.inf, math.inf)
        return low if self.min is None else max(low, self.min), high if self.max is None else min(
            high, self.max
        )

    def apply(self, target: Target, x: Value) -> Value:
        if self.grid is None:
            return x if self.min is None and self.max is None else target.aten.clamp(x, self.min, self.max)
        # Rounding and clamping commute, and the grid mostly ends at the bounds anyway.
        x, (low, high) = target.rounded(x, self.grid), self.limits()
        if max(low - self.grid.low, self.grid.high - high) <= self.grid.scale / 2:
            return x
        return target.rounded(target.aten.hardtanh(x, low, high), self.grid)


def input_limits(
    name: str, alpha: float, gains: torch.Tensor, low: float, high: float
) -> torch.Tensor | None:
    """[(low, high), channel]: where `gains * activation(x)` stops changing within `low` and `high`.

    None if 256 levels between those would be too coarse for it.
    """
    step = (high - low) / 255

    def result(x: torch.Tensor) -> torch.Tensor:
        return (activated(torch.ops.aten, x, name, alpha) * gains[:, None]).clamp(low, high) / step

    points = torch.linspace(-SEARCH_REACH, SEARCH_REACH, SEARCH_POINTS, dtype=torch.float32).sinh()
    results = result(points)
    first, last = (((x - x[:, :1]).abs() > 0.5).int().argmax(1) for x in (results, results.flip(1)))
    limits = torch.stack([points[(first - 1).clamp_min(0)], points.flip(0)[(last - 1).clamp_min(0)]])
    levels = limits[0, :, None].lerp(limits[1, :, None], torch.linspace(0, 1, 256, dtype=torch.float32))
    steepest = result(levels).diff().abs().amax(1)
    return limits if steepest.median() <= MAX_STEEPNESS and (limits[1] > limits[0]).all() else None
