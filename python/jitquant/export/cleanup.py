"""Replaces the operators that converted models often have, but that only the full JIT registers.

A desktop's lite interpreter finds them, since its library holds both. A phone's does not.
"""

import functools
from typing import Any

import torch

from .graphs import Builder, replace

_SOURCE = """
def nearest(x, size: Optional[List[int]], factors: Optional[List[float]]):
    if x.dim() == 3:
        y = torch.ops.aten.upsample_nearest1d(x, size, factors)
    elif x.dim() == 4:
        y = torch.ops.aten.upsample_nearest2d(x, size, factors)
    else:
        y = torch.ops.aten.upsample_nearest3d(x, size, factors)
    return y

def any_bool(items: List[bool]):
    return max(items + [False])

def all_bool(items: List[bool]):
    return min(items + [True])

def any_int(items: List[int]):
    return items != [0] * len(items)

def sqrt_float(x: float):
    return x ** 0.5

def sqrt_int(x: int):
    return float(x) ** 0.5
"""
# The op, the type of its one argument, and the function above that does the same.
REPLACEMENTS = [
    ("aten::any", "List[bool]", "any_bool"),
    ("aten::all", "List[bool]", "all_bool"),
    ("aten::any", "List[int]", "any_int"),
    ("aten::sqrt", "float", "sqrt_float"),
    ("aten::sqrt", "int", "sqrt_int"),
]


@functools.cache
def _functions() -> Any:
    return torch._C.CompilationUnit(_SOURCE)


def _inline(graph: Any, node: Any, function: str, inputs: list[Any]) -> None:
    replace(node, graph.insertGraph(getattr(_functions(), function).graph, inputs))


def _write_out_interpolation(graph: Any) -> None:
    aten = Builder(graph).aten
    for node in graph.findAllNodes("aten::__interpolate"):
        x, *amounts, mode = list(node.inputs())[:4]
        if mode.toIValue() == "nearest":
            graph.setInsertPoint(node)
            for i, amount in enumerate(amounts):
                if amount.type().kind() in ("IntType", "FloatType"):
                    amounts[i] = aten.mul([amount], aten.sub(aten.dim(x), 2))
            _inline(graph, node, "nearest", [x, *amounts])


def _write_out_builtins(graph: Any) -> None:
    for op, argument_type, function in REPLACEMENTS:
        for node in graph.findAllNodes(op):
            if str(node.inputsAt(0).type()) == argument_type:
                graph.setInsertPoint(node)
                _inline(graph, node, function, [node.input()])


def _write_out_missing_weights(graph: Any) -> None:
    """Attention that is asked for no weights gives the gradient of a detached tensor, which is undefined."""
    for node in graph.findAllNodes("prim::grad"):
        if node.input().node().kind() == "aten::detach":
            graph.setInsertPoint(node)
            replace(node, Builder(graph).aten.empty([0]))


def _deny(graph: Any, query: str) -> Any:
    for node in graph.findAllNodes(query):
        graph.setInsertPoint(node)
        replace(node, graph.insertConstant(False))
    graph.setInsertPoint(graph.return_node())
    torch._C._jit_pass_constant_propagation_immutable_types(graph)  # type: ignore[attr-defined]
    return graph


def clean_up(graph: Any) -> None:
    """But for upsampling, these come from scripted attention, and from how it chooses a fast path."""
    _write_out_interpolation(graph)
    _write_out_builtins(graph)
    _write_out_missing_weights(graph)
    _deny(graph, "prim::requires_grad")
    # No phone passes a nested tensor in, but nn.TransformerEncoder makes one of a padded batch.
    if not _deny(graph.copy(), "prim::is_nested").findAllNodes("aten::_nested_tensor_from_mask"):
        _deny(graph, "prim::is_nested")
