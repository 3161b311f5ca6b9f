"""Latency of a model, and of each op in it."""

import collections
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn

from ..intake.batches import Call
from ..torchscript import ScriptModule, all_nodes, method, optimized_execution
from .inspection import Node, packed_users

# TorchScript profiles a method's first calls, and then optimizes it.
WARM_UP_CALLS = 3
MIN_CALLS = 5


def _repeat(run: Callable[..., object], call: Call, seconds: float) -> list[float]:
    """Milliseconds of each call after the warm-up."""
    times: list[float] = []
    with torch.no_grad():
        while len(times) < WARM_UP_CALLS + MIN_CALLS or seconds > 0:
            args, kwargs = call.copy()
            start = time.perf_counter()
            run(*args, **kwargs)
            times.append(time.perf_counter() - start)
            seconds -= times[-1] if len(times) > WARM_UP_CALLS else 0
    return [1e3 * elapsed for elapsed in times[WARM_UP_CALLS:]]


def latencies_ms(model: nn.Module, call: Call, seconds: float = 0.5) -> list[float]:
    return _repeat(model, call, seconds)


class OpTime(NamedTuple):
    op: str
    # The names of the packed weights that it uses.
    weights: list[str]
    ms: float


def _is_timed(node: Node) -> bool:
    """Arithmetic on sizes takes less time than reading the clock."""
    is_op = not node.kind().startswith("prim::")
    return is_op and any("Tensor" in str(value.type()) for value in node.outputs())


def _with_clocks(model: ScriptModule) -> tuple[Any, list[Node]]:
    """forward as a function that takes a list too, and appends (op, start, end) to it for each op."""
    graph = method(model).graph.copy()
    marks = graph.addInput().setType(torch._C.ListType.ofInts())
    nodes = list(filter(_is_timed, all_nodes(graph)))
    for index, node in enumerate(nodes):
        # All go before the op, which then moves between the clocks.
        with graph.insert_point_guard(node):
            start, end = graph.insert("prim::TimePoint", []), graph.insert("prim::TimePoint", [])
            for mark in (graph.insertConstant(index), start, end):
                graph.insert("aten::append", [marks, mark])
        node.moveAfter(start.node())
    # The model's result stays an output, or the ops that lead to it would be dropped.
    graph.registerOutput(marks)
    graph.makeMultiOutputIntoTuple()
    return graph, nodes


def op_latencies_ms(model: ScriptModule, call: Call, seconds: float = 0.3) -> list[OpTime]:
    """The median time of each op that the call runs."""
    graph, nodes = _with_clocks(model)
    weights = collections.defaultdict(list)
    for name, node in packed_users(graph):
        weights[node].append(name)
    ops = [(node.kind(), weights[node]) for node in nodes]
    function = torch._C._create_function_from_graph("timed", graph)
    parameters = method(model).schema.arguments[1:]
    runs: list[collections.Counter[int]] = []

    def run(*args: Any, **kwargs: Any) -> None:
        for hook in model._forward_pre_hooks.values():  # they are no part of the graph
            if (changed := hook(model, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        rest = [kwargs.get(parameter.name, parameter.default_value) for parameter in parameters[len(args) :]]
        _, marks = function(model._c, *args, *rest, [])
        runs.append(collections.Counter())
        for op, start, end in zip(marks[0::3], marks[1::3], marks[2::3], strict=True):
            runs[-1][op] += end - start

    # The optimizer would merge the clocks, or move ops past them.
    with optimized_execution(False):
        _repeat(run, call, seconds)
    return [OpTime(*ops[i], statistics.median(x[i] for x in runs[WARM_UP_CALLS:]) / 1e6) for i in runs[-1]]
