"""The quantize/dequantize patterns that ExecuTorch's XNNPACK backend runs in int8."""

import math
from typing import Any

import torch

from ..reports.inspection import Node, arguments
from .cleanup import clean_up
from .graphs import Namespace, Value, is_constant, replace
from .packed import Weight
from .target import Bags, Grid, Held, Target

# XNNPACK's activations are signed.
INT8 = -128, 127, torch.int8
# Modes of an embedding bag.
MEAN, MAX = 1, 2
# The backend takes any PReLU, and then fails unless its input has four dimensions.
_PRELU_SOURCE = """
def prelu(x, weight):
    if x.dim() == 4:
        y = torch.prelu(x, weight)
    else:
        slopes = weight.reshape([-1] + [1] * (x.dim() - 2)) if x.dim() > 0 else weight.sum()
        y = x.clamp(min=0) + x.clamp(max=0) * slopes
    return y
"""


class XnnpackTarget(Target):
    has_float_bags = False

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.ops = Namespace(self.call, "quantized_decomposed")

    def quantize(self, x: Value, grid: Grid) -> Value:
        node = x.node()
        if node.kind() == "aten::cat" and (source := node.inputsAt(0).node()).kind() == "prim::ListConstruct":
            parts = list(source.inputs())
            # XNNPACK joins only int8 tensors that have the scale and zero point of the result.
            if all(map(self.held, parts)):
                x = self.aten.cat([self.rounded(part, grid) for part in parts], node.inputsAt(1))
        return self.ops.quantize_per_tensor(x, grid.scale, grid.zero_point - 128, *INT8)

    def dequantize(self, levels: Value, grid: Grid) -> Value:
        return self.ops.dequantize_per_tensor(levels, grid.scale, grid.zero_point - 128, *INT8)

    def _layer(self, x: Value, weight: Weight) -> Value:
        if weight.channel_params()[1].any():
            self.note("rounded again, since XNNPACK's weights are symmetric", weight)
            weight = weight.rounded(weight.real())
        scales, zero_points = weight.channel_params()
        real = self.ops.dequantize_per_channel(weight.values, scales, zero_points.long(), 0, *INT8)
        return self.float_layer(x, real, weight.bias, weight.geometry)

    def static_layer(self, x: Held, weight: Weight, output: Grid) -> Value:
        return self.quantize(self._layer(self.dequantize(*x), weight), output)

    def dynamic_linear(self, x: Value, weight: Weight) -> Value:
        """XNNPACK runs this pattern with a scale for each row."""
        params = self.ops.choose_qparams(x, *INT8[:2], torch.finfo(torch.float32).eps, INT8[2])
        levels = self.ops.quantize_per_tensor(x, *params, *INT8)
        return self._layer(self.ops.dequantize_per_tensor(levels, *params, *INT8), weight)

    def float_weight(self, weight: Weight) -> Value:
        self.note("stored in float32, as XNNPACK's float layers need", weight)
        return self.value(weight.real())

    def merge_bags(self, bags: Bags) -> Value:
        """ExecuTorch has no such kernel, so a matrix says which rows each bag has."""
        aten, starts = self.aten, bags.offsets
        count = aten.size(bags.rows, 0)
        starts = aten.slice(starts, 0, 0, -1) if bags.include_last_offset else starts
        ends = aten.slice(aten.constant_pad_nd(starts, [0, 1], count), 0, 1)
        places = aten.arange(count)
        has = aten.logical_and(
            aten.ge(places, aten.unsqueeze(starts, 1)), aten.lt(places, aten.unsqueeze(ends, 1))
        )
        has = has if bags.skipped is None else aten.logical_and(has, aten.logical_not(bags.skipped))
        shares = aten.to(has, torch.float32)
        sizes = aten.sum(shares, [1], True)
        if bags.mode == MAX:
            greatest = aten.amax(aten.where(aten.unsqueeze(has, 2), bags.rows, -math.inf), [1])
            return aten.masked_fill(greatest, aten.eq(sizes, 0), 0)
        if bags.include_last_offset and bags.skipped is None:
            # Only then does torch stop at a short last offset, though a mean still counts the rest.
            shares = aten.mul(shares, aten.lt(places, aten.slice(bags.offsets, 0, -1)))
        shares = shares if bags.factors is None else aten.mul(shares, aten.flatten(bags.factors))
        return aten.mm(aten.div(shares, aten.clamp(sizes, 1)) if bags.mode == MEAN else shares, bags.rows)

    def _widen(self, conv: Node) -> None:
        """ExecuTorch does the same, but then takes a float conv next to a quantize for an int8 one."""
        given = arguments(conv)
        if not is_constant(given["weight"]) or given["padding"].type().kind() != "ListType":
            return
        self.graph.setInsertPoint(conv)
        given["input"] = self.aten.unsqueeze(given["input"], -1)
        given["weight"] = given["weight"].toIValue().unsqueeze(-1)
        for name in given.keys() & {"stride", "dilation", "padding", "output_padding"}:
            given[name] = self.aten.add(given[name], [0 if "padding" in name else 1])
        replace(conv, self.aten.squeeze(self.call(conv.kind().replace("1d", "2d"), *given.values()), -1))

    def finish(self) -> None:
        for node in self.graph.findAllNodes("aten::conv1d") + self.graph.findAllNodes(
            "aten::conv_transpose1d"
        ):
            self._widen(node)
        for node in self.graph.findAllNodes("aten::prelu"):
            self.graph.setInsertPoint(node)
            body = torch._C.CompilationUnit(_PRELU_SOURCE).find_function("prelu").graph
            replace(node, self.graph.insertGraph(body, list(node.inputs())))
        for node in self.graph.findAllNodes("aten::masked_fill"):
            if _is_guarded_nan_fill(node):
                branch = node.owningBlock().owningNode()
                self.graph.setInsertPoint(branch)
                branch.replaceInput(0, self.value(True))
        clean_up(self.graph)
        torch._C._jit_pass_dce(self.graph)


def _is_guarded_nan_fill(node: Node) -> bool:
    """Fused attention gives NaN to a query that sees no key, and saves that pass if the peaks of its mask
    show none. A .pte cannot branch on data, and the fill is right without the test."""
    block, mask, fill = node.owningBlock(), node.inputsAt(1).node(), node.inputsAt(2).toIValue()
    is_nan = isinstance(fill, float) and math.isnan(fill)
    if not (is_nan and mask.kind() == "aten::eq" and mask.inputsAt(0).node().kind() == "aten::amax"):
        return False
    branch = block.owningNode()
    if branch is None or branch.kind() != "prim::If":
        return False
    return [list(x.outputs()) for x in branch.blocks()] == [[node.output()], [node.inputsAt(0)]]
