"""Gives a trace further parameters, for the arguments that tracing leaves out."""

import copy

import torch
from torch import nn

from ..torchscript import ScriptModule, define, method, without_forward, wrap
from .source import NAMES, Parameter, method_source


def with_parameters(
    model: nn.Module, traced: ScriptModule, parameters: list[Parameter], inputs: list[str], checks: list[str]
) -> ScriptModule:
    """Its forward runs `checks`, and then the trace of `model` on the parameters named in `inputs`."""
    # A method cannot be replaced, so a new root takes over the traced submodules.
    shell = copy.copy(model)
    shell._modules = dict(wrap(traced._c).named_children())
    root = without_forward(shell)
    body = method(traced).graph.copy()
    next(body.inputs()).setType(root._c._type())
    source = method_source("forward", parameters, [*checks, f"return _traced(self, {', '.join(inputs)})"])
    define(root, source, NAMES | {"_traced": torch._C._create_function_from_graph("traced", body)})
    # A function that takes its own caller's module cannot be saved. Inlining all calls would lose the paths.
    graph = method(root).graph
    call = graph.findNode("prim::CallFunction", False)
    function, *arguments = call.inputs()
    with graph.insert_point_guard(call):
        call.output().replaceAllUsesWith(*graph.insertGraph(body, arguments))
    call.destroy()
    function.node().destroy()
    return wrap(root._c)
