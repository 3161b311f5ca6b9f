"""The time that a converted model takes, judged from shapes alone, so that conversion is repeatable.

Times are in nanoseconds on one core with int8 dot products, where int8 gains the most over float.
"""

import collections
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from .. import _C
from ..intake.batches import run_all
from ..intake.input_sample import Example
from ..torchscript import all_nodes, method, optimized_execution, wrap


class Rates(NamedTuple):
    call: float
    product: float
    weight: float  # to read one, which is what takes the time when there are few rows
    element: float  # to read or write one
    reordering: float = 0  # of one weight, in each call

    def time(self, work: "Work", weights: int) -> float:
        multiplying = max(work.products * self.product, work.calls * weights * self.weight)
        return (
            work.calls * (self.call + weights * self.reordering) + multiplying + work.elements * self.element
        )


INT8 = Rates(1000, 1 / 480, 1 / 70, 0.03)
FP16 = Rates(1000, 1 / 105, 2 / 70, 0.03)
FLOAT_LINEAR = Rates(3000, 1 / 100, 4 / 70, 0.15)
# It also loses its epilogue, and its neighbours must round and reorder.
FLOAT_CONVOLUTION = Rates(20000, 1 / 125, 4 / 70, 0.9, 1)
FP16_POINTWISE = FP16._replace(element=0.3)
# For each result of the max pool after it, which falls to torch's operator.
FLOAT_MAX_POOL = 20
# The elements of attention are its scores.
INT8_ATTENTION, FLOAT_ATTENTION = Rates(1000, 1 / 400, 0, 0.3), Rates(1000, 1 / 145, 0, 0.3)
OTHER_OP = Rates(200, 1 / 100, 0, 0.1)
WINOGRAD_SHARE = 16 / 36

ATTENTION, MAX_POOL = "aten::scaled_dot_product_attention", "aten::max_pool"
PRODUCTS = ("aten::matmul", "aten::bmm", "aten::mm")
LOG = "_jitquant_sizes"


@dataclasses.dataclass
class Work:
    calls: int = 0
    products: int = 0
    elements: int = 0

    def add(self, products: int, elements: int) -> None:
        self.calls, self.products, self.elements = (
            self.calls + 1,
            self.products + products,
            self.elements + elements,
        )


def _layer_ids(node: Any) -> list[int]:
    return getattr(node, "is")("layers") if node.hasAttribute("layers") else []


def _is_int8(choice: _C.LayerChoice) -> bool:
    return not isinstance(choice.format, _C.KeepFloat | _C.Fp16)


def _attention_rates(sources: list[_C.LayerChoice]) -> Rates:
    has_fp16 = any(isinstance(choice.format, _C.Fp16) for choice in sources)
    return INT8_ATTENTION if any(map(_is_int8, sources)) and not has_fp16 else FLOAT_ATTENTION


def _is_tensor(value: Any) -> bool:
    return bool(value.type().kind() == "TensorType")


def _multiplies(node: Any) -> bool:
    return bool(_layer_ids(node)) or node.kind() in (ATTENTION, *PRODUCTS)


def _computes(node: Any) -> bool:
    """Whether it writes a tensor, in a pass that no layer's epilogue will take over."""
    if not node.kind().startswith("aten::") or not node.outputsSize() or not _is_tensor(node.outputsAt(0)):
        return False
    if _multiplies(node) or node.kind().startswith(MAX_POOL):
        return True
    is_view = "(a)" in node.schema()
    return not is_view and not any(_layer_ids(value.node()) for value in node.inputs())


def _source_layers(node: Any, operands: int) -> set[int]:
    """The layers that give it its first operands, by way of the first tensor that each op reads."""
    sources = set()
    for value in list(node.inputs())[:operands]:
        while not _layer_ids(value.node()) and (read := list(filter(_is_tensor, value.node().inputs()))):
            value = read[0]
        sources.update(_layer_ids(value.node()))
    return sources


class Costs:
    """The work of each op of a plan in one call."""

    def __init__(self, plan: _C.Plan, example: Example) -> None:
        self._layers = plan.layers
        self._by_layer: dict[int, Work] = collections.defaultdict(Work)
        self._by_attention: dict[frozenset[int], Work] = collections.defaultdict(Work)
        self._pooled: collections.Counter[int] = collections.Counter()
        self._rest = Work()
        for node, result, operand in self._shapes(plan, example):
            if ids := _layer_ids(node):
                self._add_layer(ids, result, operand)
            elif node.kind() == ATTENTION:
                scores = result[:-1].numel() * operand[-2]
                self._by_attention[frozenset(_source_layers(node, 2))].add(2 * scores * operand[-1], scores)
            elif node.kind().startswith(MAX_POOL):
                self._pooled.update(dict.fromkeys(_source_layers(node, 1), result.numel()))
            else:
                self._rest.add(result.numel() * operand[-1] if operand else 0, result.numel())

    @staticmethod
    def _shapes(plan: _C.Plan, example: Example) -> Iterator[tuple[Any, torch.Size, torch.Size]]:
        """Each op as it runs, with the shapes of its result and, if it multiplies, of an operand."""
        module = _C.copy_without(plan.module, set())
        log_type = torch._C.ListType(torch._C.ListType.ofInts())
        module._register_attribute(LOG, log_type, [])
        model, nodes = wrap(module), list[Any]()
        for name in module._method_names():
            graph = method(model, name).graph
            log = graph.prependNode(graph.create("prim::GetAttr", [next(graph.inputs())]).s_("name", LOG))
            log.output().setType(log_type)
            for node in list(filter(_computes, all_nodes(graph))):
                multiplies = _multiplies(node)
                operand = node.inputsAt(int(node.kind() == ATTENTION)) if multiplies else None
                # Inserted before the op, which then moves ahead of them.
                with graph.insert_point_guard(node):
                    mark = graph.insertConstant([len(nodes)])
                    for value in (node.outputsAt(0), operand):
                        shape = mark if value is None else graph.insert("aten::size", [value])
                        graph.insert("aten::append", [log.output(), graph.insert("aten::add", [mark, shape])])
                node.moveBefore(mark.node())
                nodes.append((node, multiplies))
        with optimized_execution(False):
            run_all(model, [example])
        entries = module.getattr(LOG)
        for (index, *result), (_, *operand) in zip(entries[::2], entries[1::2], strict=True):
            node, multiplies = nodes[index]
            yield node, torch.Size(result), torch.Size(operand if multiplies else [])

    def _add_layer(self, ids: list[int], result: torch.Size, operand: torch.Size) -> None:
        first = self._layers[ids[0]]
        if first.kind == _C.LayerKind.TABLE:
            return self._rest.add(0, result.numel())
        # A transposed convolution uses its weight once for each position of its input.
        if first.kind == _C.LayerKind.RECURRENT:
            rows = operand[:-1].numel()
        else:
            rows = (operand if first.channel_axis else result).numel() // len(first.weight)
        for layer in ids:
            self._by_layer[layer].add(
                rows * self._layers[layer].weight.numel(), result.numel() + operand.numel()
            )

    def _layer_time(self, index: int, choice: _C.LayerChoice) -> float:
        layer = self._layers[index]
        if isinstance(choice.format, _C.KeepFloat):
            rates = FLOAT_CONVOLUTION if layer.kind == _C.LayerKind.CONVOLUTION else FLOAT_LINEAR
        else:
            rates = INT8 if _is_int8(choice) else FP16_POINTWISE if layer.is_pointwise else FP16
        pooling = self._pooled[index] * FLOAT_MAX_POOL if rates in (FLOAT_CONVOLUTION, FP16_POINTWISE) else 0
        return rates.time(self._by_layer.get(index, Work()), layer.weight.numel()) + pooling

    def time(self, choices: list[_C.LayerChoice]) -> float:
        attention = sum(
            _attention_rates([choices[i] for i in sources]).time(work, 0)
            for sources, work in self._by_attention.items()
        )
        layers = sum(self._layer_time(index, choice) for index, choice in enumerate(choices))
        return layers + attention + OTHER_OP.time(self._rest, 0)

    def added_time(self, ids: list[int], old: list[_C.LayerChoice], new: list[_C.LayerChoice]) -> float:
        """If only these layers take their `new` choices."""
        added = sum(self._layer_time(i, new[i]) - self._layer_time(i, old[i]) for i in ids)
        for sources, work in self._by_attention.items():
            if not sources.isdisjoint(ids):
                added += _attention_rates([(new if i in ids else old)[i] for i in sources]).time(work, 0)
                added -= _attention_rates([old[i] for i in sources]).time(work, 0)
        return added

    def multiplies(
        self, ids: list[int], choices: list[_C.LayerChoice], product_time: float, fewest_rows: int
    ) -> tuple[float, float]:
        """The time of these int8 layers' tiles on another CPU, and how much more that is than `time` counts.

        Layers with fewer rows in a call are left out.
        """
        products = 0.0
        for index in ids:
            work = self._by_layer.get(index, Work())
            if work.products >= fewest_rows * work.calls * self._layers[index].weight.numel():
                is_winograd = isinstance(choices[index].format, _C.WinogradInt8)
                products += work.products * (WINOGRAD_SHARE if is_winograd else 1)
        return products * product_time, products * (product_time - INT8.product)

    def float_time(self) -> float:
        """Of the work that grows with the number of samples."""
        parts = [*self._by_layer.values(), *self._by_attention.values(), self._rest]
        return sum(
            x.products * FLOAT_LINEAR.product + x.elements * FLOAT_CONVOLUTION.element / 2 for x in parts
        )
