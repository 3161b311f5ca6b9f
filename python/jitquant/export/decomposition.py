"""Rewrites a converted model so that it has none of jitquant's operators."""

import functools
from typing import Any

import torch

from .. import _C
from ..reports.inspection import Node, arguments
from ..torchscript import all_nodes
from . import dynamic_rules, static_rules  # noqa: F401  (it fills RULES)
from .graphs import Value, elements, graphs_of, is_constant, replace
from .packed import Weight, unpacked
from .rules import RULES
from .target import Target


def _packed_name(value: Value) -> str | None:
    node = value.node()
    is_packed = node.kind() == "prim::GetAttr" and node.s("name").startswith(_C.PACKED_PREFIX)
    return node.s("name") if is_packed else None


class _Decomposer:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._weight = functools.cache(lambda name: unpacked(name, target.module.getattr(name)))

    def rewrite(self, graph: Any) -> None:
        self._target.start(graph)
        for step in (self._fold_weight, self._decompose):
            for node in list(all_nodes(graph)):
                graph.setInsertPoint(node)
                step(node)
        self._target.finish()
        graph.lint()

    def _fold_weight(self, node: Node) -> None:
        """A debug model unpacks and dequantizes its weights in the graph."""
        if not node.kind().startswith("jitquant::"):
            return
        op = node.kind().removeprefix("jitquant::")
        if op.endswith("_unpack"):
            self._target.note("a debug model: its layers run in float, and their weights are stored so")
            inputs = [self._target.module.getattr(_packed_name(node.input()))]
        elif op in ("dequantize_per_channel", "rotate") and all(map(is_constant, node.inputs())):
            inputs = [value.toIValue() for value in node.inputs()]
        else:
            return
        results = getattr(torch.ops.jitquant, op)(*inputs)
        replace(node, [self._target.value(x) for x in (results if isinstance(results, tuple) else [results])])

    def _argument(self, value: Value) -> Any:
        if name := _packed_name(value):
            return self._weight(name)
        if value.type().kind() != "ListType":
            return value.toIValue() if is_constant(value) else value
        is_packed = value.type().getElementType().kind() == "ClassType"
        return [self._argument(x) for x in elements(value)] if is_packed else value

    def _features(self, rows: Value) -> int:
        """Of quantized rows, from a layer that reads them."""
        reader = rows.uses()[0].user
        if reader.kind() == "jitquant::dequantize_rows":
            return int(arguments(reader.output().uses()[0].user)["weight"].toIValue().size(1))
        weight: Weight = self._argument(next(filter(_packed_name, reader.inputs())))
        return weight.values.size(1)

    def _decompose(self, node: Node) -> None:
        namespace, op = node.kind().split("::")
        if node.kind() == "aten::view" and node.inputsAt(1).type().kind() == "ListType":
            # Strides may no longer be those of the float model. Where a view can be made, this makes it.
            reshaped = self._target.aten.reshape(*node.inputs())
            replace(node, reshaped)
            self._target.graph.setInsertPoint(reshaped.node())
            self._pass_through(reshaped.node())
        elif node.kind() == "aten::embedding_bag" and not self._target.has_float_bags:
            given = {name: self._argument(value) for name, value in arguments(node).items()}
            node.outputsAt(0).replaceAllUsesWith(dynamic_rules.float_bags(self._target, **given))
        elif namespace != "jitquant":
            self._pass_through(node)
        elif op in RULES:
            given = {name: self._argument(value) for name, value in arguments(node).items()}
            given.pop("faint_below", None)
            if given.pop("quiet_below", None) is not None and given.get("x_scale") and "weight" in given:
                self._note_fixed_scales(given["weight"])
            if op in ("quantize_rows", "layer_norm_quantize"):
                given["features"] = self._features(list(node.outputs())[-2])
            replace(node, RULES[op](self._target, op, **given))

    def _note_fixed_scales(self, weight: Any) -> None:
        if isinstance(weight, Weight):
            self._target.note(
                "its scales are fixed, so an input beyond those of calibration saturates", weight
            )

    def _pass_through(self, node: Node) -> None:
        """torch's own ops that moved bytes now move floats, which are rounded again without loss."""
        source = node.inputsAt(0).node() if node.kind() == "prim::ListUnpack" else node
        held = self._target.held(source.inputsAt(0)) if source.inputsSize() else None
        if held is None or not source.kind().startswith("aten::"):
            return
        if node.kind() == "aten::clamp":
            for i, (name, level) in enumerate(arguments(node).items()):
                if name != "self":
                    bound = (level.toIValue() - held.grid.zero_point) * held.grid.scale
                    node.replaceInput(i, self._target.value(bound))
        # Python cannot name the node after this one, so a placeholder marks the place.
        marker = self._target.value(None).node()
        marker.moveAfter(node)
        self._target.graph.setInsertPoint(marker)
        for result in (x for x in node.outputs() if x.type().kind() == "TensorType"):
            uses = result.uses()
            rounded = self._target.rounded(result, held.grid)
            for use in uses:
                use.user.replaceInput(use.offset, rounded)


def decomposed(target: Target) -> Any:
    """Rewrites the target's module, a private copy, and gives it back without its packed weights."""
    module, decomposer = target.module, _Decomposer(target)
    graphs = graphs_of(module)
    packed = {
        name
        for graph in graphs
        for node in all_nodes(graph)
        for x in node.outputs()
        if (name := _packed_name(x))
    }
    for graph in graphs:
        decomposer.rewrite(graph)
    return _C.copy_without(module, packed)
