"""What a runtime other than ours must supply. All of jitquant's operators are decomposed into this."""

import abc
import collections
from typing import Any, NamedTuple

from .graphs import Builder, Value
from .packed import Geometry, Weight


class Grid(NamedTuple):
    """The 256 values that a uint8 activation can stand for."""

    scale: float
    zero_point: int

    @property
    def low(self) -> float:
        return -self.zero_point * self.scale

    @property
    def high(self) -> float:
        return (255 - self.zero_point) * self.scale


class Held(NamedTuple):
    levels: Value
    grid: Grid


class Bags(NamedTuple):
    """An embedding bag whose rows have been read. The rest are as in `aten::embedding_bag`."""

    rows: Value
    offsets: Value
    mode: int
    factors: Value | None
    include_last_offset: bool
    # True for each row that is padding.
    skipped: Value | None


class Target(Builder, abc.ABC):
    """Builds one method at a time.

    A tensor that was uint8 becomes a float one, dequantized from the runtime's own kind of levels. Float ops
    read it as it is, and int8 ops go back to the levels, which leaves the dequantization dead.
    """

    # Whether the runtime has torch's own embedding bag, for a table that stayed in float.
    has_float_bags = True

    def __init__(self, module: Any) -> None:
        self.module = module
        self.changes: dict[str, list[str]] = collections.defaultdict(list)

    def start(self, graph: Any) -> None:
        super().__init__(graph)
        self._held: dict[int, Held] = {}

    def note(self, change: str, *weights: Weight) -> None:
        self.changes[change] += [weight.name for weight in weights]

    def held(self, x: Value) -> Held | None:
        return self._held.get(x.unique())

    def hold(self, levels: Value, grid: Grid) -> Value:
        x = self.dequantize(levels, grid)
        self._held[x.unique()] = Held(levels, grid)
        return x

    def levels(self, x: Value, grid: Grid) -> Value:
        held = self.held(x)
        return held.levels if held and held.grid == grid else self.quantize(x, grid)

    def rounded(self, x: Value, grid: Grid) -> Value:
        held = self.held(x)
        return x if held and held.grid == grid else self.hold(self.quantize(x, grid), grid)

    def float_layer(self, x: Value, weight: Value, bias: Any, geometry: Geometry | None) -> Value:
        if geometry is None:
            return self.aten.linear(x, weight, bias)
        dims, transposed, groups, stride, padding, output_padding, dilation = geometry
        if transposed:
            op = f"aten::conv_transpose{dims}d"
            return self.call(op, x, weight, bias, stride, padding, output_padding, groups, dilation)
        return self.call(f"aten::conv{dims}d", x, weight, bias, stride, padding, dilation, groups)

    def recurrent(self, op: str, inputs: list[Value], weights: list[Weight], options: list[Any]) -> Any:
        """The results of `aten::lstm` or `aten::gru` with int8 weights, if the runtime has such an op."""
        return None

    @abc.abstractmethod
    def quantize(self, x: Value, grid: Grid) -> Value: ...

    @abc.abstractmethod
    def dequantize(self, levels: Value, grid: Grid) -> Value: ...

    @abc.abstractmethod
    def static_layer(self, x: Held, weight: Weight, output: Grid) -> Value:
        """The levels of a linear layer, a conv1d or a conv2d."""

    @abc.abstractmethod
    def dynamic_linear(self, x: Value, weight: Weight) -> Value:
        """Float in and out, with a scale for each row of `x`."""

    @abc.abstractmethod
    def float_weight(self, weight: Weight) -> Value:
        """For a layer that runs in float."""

    @abc.abstractmethod
    def merge_bags(self, bags: Bags) -> Value: ...

    @abc.abstractmethod
    def finish(self) -> None:
        """The runtime's own last rewrites of a decomposed method."""
