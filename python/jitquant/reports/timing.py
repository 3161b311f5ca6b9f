"""Latency of a model, and of the ops in it that use packed weights."""

import collections
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ..intake.batches import Call
from ..torchscript import ScriptModule, method
from .inspection import packed_users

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


def _with_clocks(model: ScriptModule) -> tuple[Any, list[list[str]]]:
    """forward as a function with one more argument: a list that gets (op, start, end) for each op."""
    graph = method(model).graph.copy()
    marks = graph.addInput().setType(torch._C.ListType.ofInts())
    weights_by_op = collections.defaultdict(list)
    for name, node in packed_users(graph):
        weights_by_op[node].append(name)
    for index, node in enumerate(weights_by_op):
        with graph.insert_point_guard(node):
            graph.insert("aten::append", [marks, graph.insertConstant(index)])
            graph.insert("aten::append", [marks, graph.insert("prim::TimePoint", [])])
        end = graph.insert("prim::TimePoint", []).node()
        end.moveAfter(node)
        graph.insert("aten::append", [marks, end.output()]).node().moveAfter(end)
    graph.eraseOutput(0)
    graph.registerOutput(marks)
    return torch._C._create_function_from_graph("timed", graph), list(weights_by_op.values())


def weight_latencies_ms(model: ScriptModule, call: Call, seconds: float = 0.3) -> dict[str, float]:
    """The median time for which each packed weight is in use. An op's weights get equal parts of its time."""
    function, weights_by_op = _with_clocks(model)
    parameters = method(model).schema.arguments[1:]
    runs: list[collections.Counter[str]] = []

    def run(*args: Any, **kwargs: Any) -> None:
        rest = [kwargs.get(parameter.name, parameter.default_value) for parameter in parameters[len(args) :]]
        marks = function(model._c, *args, *rest, [])
        nanoseconds: collections.Counter[str] = collections.Counter()
        for op, start, end in zip(marks[0::3], marks[1::3], marks[2::3], strict=True):
            nanoseconds.update(dict.fromkeys(weights_by_op[op], (end - start) // len(weights_by_op[op])))
        runs.append(nanoseconds)

    _repeat(run, call, seconds)
    return {name: statistics.median(times[name] for times in runs[WARM_UP_CALLS:]) / 1e6 for name in runs[-1]}
