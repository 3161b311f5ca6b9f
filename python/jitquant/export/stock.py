"""The target that uses only torch's own operators, with QNNPACK for the int8 ones."""

import contextlib
import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from ..reports.inspection import Node, arguments
from ..torchscript import ScriptModule, all_nodes
from . import lite
from .cleanup import clean_up
from .compatibility import require_runtime_2_1
from .decomposition import decomposed
from .graphs import Namespace, Value, elements
from .packed import Weight
from .target import Bags, Grid, Held, Target
from .written import Written

# These take a quantized tensor, and keep its scale. Any other op that moves data runs in float.
# So do clamps, which scramble a quantized channels-last tensor, and upsampling, which picks other pixels.
_ON_LEVELS = "contiguous flatten narrow permute relu reshape select slice squeeze transpose unsqueeze"
ON_LEVELS = {f"aten::{name}" for name in _ON_LEVELS.split()}
# QNNPACK's limits on the ratio between the scales of an operand and of the sum.
SUM_RATIOS = 2.0**-14, 2.0**8
# QNNPACK fails unless a weight's scale times that of a dynamic input, at least 2**-14, is a normal float.
MIN_DYNAMIC_SCALE = 2.0**-100


@contextlib.contextmanager
def _qnnpack() -> Iterator[None]:
    """torch packs a weight for the engine of the moment, and runs some ops with it."""
    engine = torch.backends.quantized.engine
    torch.backends.quantized.engine = "qnnpack"
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="torch.quantize_per_tensor, .* are deprecated")
            # torch warns once. From the lite interpreter, that would bypass Python's filters.
            torch.quantize_per_tensor(torch.zeros(1, dtype=torch.float32), 1, 0, torch.quint8)
            yield
    finally:
        torch.backends.quantized.engine = engine


def _quantized_tensor(weight: Weight) -> torch.Tensor:
    scales, zero_points = weight.channel_params()
    return torch._make_per_channel_quantized_tensor(weight.values, scales.double(), zero_points.long(), 0)


def _dynamic_packed(weight: Weight, bias: torch.Tensor | None = None) -> Any:
    """A row of zeros, as pruning or a tied padding row leaves, has the least scale of all."""
    least = torch.full_like(weight.channel_params()[0], MIN_DYNAMIC_SCALE)
    return torch.ops.quantized.linear_prepack(_quantized_tensor(weight.with_scales_at_least(least)), bias)


def _is_plain_max_pool(node: Node) -> bool:
    """QNNPACK refuses a window of one pixel, and is wrong at the edges of a dilated one."""
    if node.kind() != "aten::max_pool2d":
        return False
    kernel, dilation = (elements(node.namedInput(name)) for name in ("kernel_size", "dilation"))
    return all(isinstance(x, int) for x in kernel + dilation) and max(kernel) > 1 and max(dilation) == 1


class StockTarget(Target):
    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.quantized = Namespace(self.call, "quantized")
        self._numbers = itertools.count()

    def _attribute(self, name: str, packed: Any) -> Value:
        if not self.module.hasattr(name):
            self.module._register_attribute(name, packed._type(), packed)
        value = self.node("prim::GetAttr", [next(self.graph.inputs())], [packed._type()]).s_("name", name)
        return value.output()

    def quantize(self, x: Value, grid: Grid) -> Value:
        node = x.node()
        fused = self._moved(node, grid) if node.kind() in ON_LEVELS or _is_plain_max_pool(node) else None
        fused = self._sum(node, grid) if node.kind() == "aten::add" else fused
        fused = self._joined(node, grid) if node.kind() == "aten::cat" else fused
        return fused or self.aten.quantize_per_tensor(x, *grid, torch.quint8)

    def _moved(self, node: Node, grid: Grid) -> Value | None:
        first, *others = node.inputs()
        held = self.held(first)
        if held is None or held.grid != grid:
            return None
        return self.node(node.kind(), [held.levels, *others], [torch._C.TensorType.get()]).output()

    def _sum(self, node: Node, grid: Grid) -> Value | None:
        a, b = (self.held(node.inputsAt(i)) for i in range(2))
        if not (a and b and arguments(node)["alpha"].toIValue() == 1):
            return None
        if not all(SUM_RATIOS[0] <= x.grid.scale / grid.scale < SUM_RATIOS[1] for x in (a, b)):
            return None
        return self.quantized.add(*self.unpacked(self.aten.broadcast_tensors([a.levels, b.levels]), 2), *grid)

    def _joined(self, node: Node, grid: Grid) -> Value | None:
        source = node.inputsAt(0).node()
        parts = [self.held(x) for x in source.inputs()]
        if source.kind() != "prim::ListConstruct" or not all(parts):
            return None
        return self.quantized.cat([part.levels for part in parts if part], node.inputsAt(1), *grid)

    def dequantize(self, levels: Value, grid: Grid) -> Value:
        return self.aten.dequantize(levels)

    def static_layer(self, x: Held, weight: Weight, output: Grid) -> Value:
        op, options = "linear", []
        if geometry := weight.geometry:
            op = f"conv{geometry.dims}d"
            options = [geometry.stride, geometry.padding, geometry.dilation, geometry.groups]
        prepack = getattr(torch.ops.quantized, f"{op}_prepack")
        packed = prepack(_quantized_tensor(weight), weight.bias, *options)
        # Each use has its own copy, since QNNPACK folds the scales of the input and the output into it.
        name = f"_stock{weight.name}_{next(self._numbers)}"
        return self.call(f"quantized::{op}", x.levels, self._attribute(name, packed), *output)

    def dynamic_linear(self, x: Value, weight: Weight) -> Value:
        """QNNPACK gives the whole input one scale, so each row is first brought to the same size."""
        aten = self.aten
        packed = self._attribute(f"_stock{weight.name}", _dynamic_packed(weight))
        peaks = aten.clamp_min(aten.amax(aten.abs(x), [-1], True), torch.finfo(torch.float32).tiny)
        # It also needs two dimensions.
        y = aten.squeeze(self.quantized.linear_dynamic(aten.unsqueeze(aten.div(x, peaks), 0), packed), 0)
        return aten.mul(y, peaks) if weight.bias is None else aten.addcmul(weight.bias, y, peaks)

    def float_weight(self, weight: Weight) -> Value:
        """Widened in each call, which keeps the file and the memory small."""
        values = self.aten.to(weight.values, torch.float32)
        if weight.zero_points is not None and weight.zero_points.any():
            values = self.aten.sub(values, weight.zero_points.float())
        return values if weight.scales is None else self.aten.mul(values, weight.scales)

    def recurrent(self, op: str, inputs: list[Value], weights: list[Weight], options: list[Any]) -> Any:
        self.note("one scale for all rows of an input, in place of one for each", *weights)
        cells = []
        for pair in zip(weights[0::2], weights[1::2], strict=True):
            biases = [
                torch.zeros(len(x.values), dtype=torch.float32) if x.bias is None else x.bias for x in pair
            ]
            packed = map(_dynamic_packed, pair, biases)
            cell = torch.ops.quantized.make_quantized_cell_params_dynamic(*packed, *biases)
            cells.append(self._attribute(f"_stock{pair[0].name}{pair[1].name}", cell))
        keywords = {"use_dynamic": True} if op == "lstm" else {}
        return self.call(f"aten::quantized_{op}", *inputs, cells, *options, **keywords)

    def merge_bags(self, bags: Bags) -> Value:
        """The rows are a table that is read by place. One more row at its end stands for padding."""
        aten, count = self.aten, self.aten.size(bags.rows, 0)
        places, padding = aten.arange(count), None
        if bags.skipped is not None:
            places, padding = aten.masked_fill(places, bags.skipped, count), count
        table = aten.constant_pad_nd(bags.rows, [0, 0, 0, 1])
        options = False, bags.mode, False, bags.factors, bags.include_last_offset, padding
        return aten.embedding_bag(table, places, bags.offsets, *options)[0]

    def finish(self) -> None:
        for node in all_nodes(self.graph):
            if node.kind() in ("aten::size", "aten::dim") and (held := self.held(node.inputsAt(0))):
                node.replaceInput(0, held.levels)
        clean_up(self.graph)
        torch._C._jit_pass_dce(self.graph)
        # Any node does that job, now that no pass removes dead ones.
        for node in self.graph.findAllNodes("jitquant::sequence_point"):
            with self.graph.insert_point_guard(node):
                self.node("prim::ListConstruct", [], [torch._C.ListType.ofInts()])
            node.destroy()


def write(model: ScriptModule, path: Path, example: tuple[Any, ...] | None) -> Written:
    target = StockTarget(lite.private_copy(model))
    with _qnnpack():
        loaded, operators = lite.save_and_load(decomposed(target), path)
    require_runtime_2_1(path)
    return Written(sorted(operators), _qnnpack()(lambda *args: loaded.forward(args)), target.changes)
