"""Reading and writing TorchScript graphs from Python."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from ..reports.inspection import Node, arguments

Value = Any  # torch._C.Value


def graphs_of(module: Any) -> list[Any]:
    return [module._get_method(name).graph for name in module._method_names()]


def is_value(x: Any) -> bool:
    return isinstance(x, torch._C.Value)


def is_constant(value: Value) -> bool:
    return bool(value.node().kind() == "prim::Constant")


def elements(value: Value) -> list[Any]:
    """Of a list, which is a constant in a new graph, and is written out in a loaded one. A computed list
    gives only itself."""
    if is_constant(value):
        return list(value.toIValue())
    if value.node().kind() != "prim::ListConstruct":
        return [value]
    return [x.toIValue() if is_constant(x) else x for x in value.node().inputs()]


def replace(node: Node, results: Value | list[Value]) -> None:
    for old, new in zip(node.outputs(), results if isinstance(results, list) else [results], strict=True):
        old.replaceAllUsesWith(new)
    node.destroy()


class Namespace:
    def __init__(self, call: Callable[..., Any], name: str) -> None:
        self._call, self._name = call, name

    def __getattr__(self, op: str) -> Callable[..., Any]:
        return functools.partial(self._call, f"{self._name}::{op}")


class Builder:
    """Adds nodes at a graph's insertion point: `builder.aten.add(x, 1)`."""

    def __init__(self, graph: Any) -> None:
        self.graph = graph
        self.aten = Namespace(self.call, "aten")

    def value(self, x: Any) -> Value:
        if is_value(x):
            return x
        if isinstance(x, list) and any(is_value(item) or isinstance(item, torch.Tensor) for item in x):
            items = [self.value(item) for item in x]
            is_tensor = items[0].type().kind() == "TensorType"
            kind = torch._C.ListType(torch._C.TensorType.get() if is_tensor else items[0].type())
            return self.node("prim::ListConstruct", items, [kind]).output()
        return self.graph.insertConstant(x)

    def node(self, kind: str, inputs: list[Value], output_types: list[Any]) -> Node:
        node = self.graph.insertNode(self.graph.create(kind, inputs, len(output_types)))
        for output, output_type in zip(node.outputs(), output_types, strict=True):
            output.setType(output_type)
        return node

    def call(self, op: str, *args: Any, **kwargs: Any) -> Any:
        """The op's result, or a list of them. Keywords must be arguments that have defaults."""
        keywords = {name: self.value(x) for name, x in kwargs.items()}
        result = self.graph.insert(op, [self.value(x) for x in args])
        node = result.node()
        if node.kind() == "prim::TupleConstruct":
            result = list(node.inputs())
            node = result[0].node()
        for name, value in keywords.items():
            node.replaceInput(list(arguments(node)).index(name), value)
        return result

    def unpacked(self, tensors: Value, count: int) -> list[Value]:
        return list(self.node("prim::ListUnpack", [tensors], [torch._C.TensorType.get()] * count).outputs())
