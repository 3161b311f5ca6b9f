"""Translates a torch.export program into TorchScript, op by op.

A trace of the program would lose its branches, its checks and the modules that its ops belong to. Here each
run of ops from one module becomes a method of that module, which is how the passes learn their paths.
"""

import dataclasses
import itertools
import operator
from collections.abc import Iterable, Mapping
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch._ops import HigherOrderOperator
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from ..torchscript import ScriptModule, define, without_forward, wrap
from .program_inputs import ProgramInputs
from .program_ops import described, module_path, recomposed, statements
from .source import NAMES, Expression, Parameter, annotation, indented, literal, method_source
from .tracing import cause

WRITES = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION, OutputKind.USER_INPUT_MUTATION)


def _attribute(path: str) -> str:
    """A name such as "0" cannot follow a dot."""
    text = "self"
    for name in filter(None, path.split(".")):
        text = f"getattr({text}, {name!r})"
    return text


def _is_higher_order(node: Node) -> bool:
    return isinstance(node.target, HigherOrderOperator)


def _returned(value: Any) -> str:
    """Classes become plain dicts and tuples, as in a trace."""
    if dataclasses.is_dataclass(value) and not isinstance(value, Mapping | Expression):
        value = {name: item for name, item in vars(value).items() if item is not None}
    if not isinstance(value, Mapping | tuple | list):
        return literal(value)
    if isinstance(value, Mapping):
        text = literal({key: Expression(_returned(item)) for key, item in value.items()})
        try:
            annotation(value)
        except TypeError:  # as with hidden states beside logits
            return f"torch.jit.annotate(Dict[{annotation(next(iter(value)))}, Any], {text})"
        return text
    items = [Expression(_returned(item)) for item in value]
    is_list = isinstance(value, list) and all(isinstance(x, Expression) for x in value)
    return literal(items if is_list else tuple(items))


class _Translation:
    def __init__(self, program: ExportedProgram) -> None:
        self._program, self._inputs = program, ProgramInputs(program)
        self._root = nn.Module()
        self._values: dict[Node, Any] = {}
        self._counter = itertools.count()
        # The path of each method's module, its source, and the nodes in it.
        self._methods: list[tuple[str, str, list[Node]]] = []

    def module(self) -> ScriptModule:
        forward = method_source("forward", self._inputs.parameters(), self._forward())
        module = without_forward(self._root.eval())
        parts = dict(module.named_modules())
        for path, source, nodes in [*self._methods, ("", forward, [])]:
            try:
                define(parts[path], source, NAMES)
            except RuntimeError as error:
                what = (
                    f"the ops {', '.join(dict.fromkeys(map(described, nodes)))}" if nodes else "its forward"
                )
                raise ValueError(
                    f"the program cannot be translated: TorchScript refuses {what} ({cause(error)})."
                ) from error
        return wrap(module._c)

    def _submodule(self, path: str) -> nn.Module:
        module = self._root
        for name in filter(None, path.split(".")):
            # Not add_module, which refuses names that nn.Module has a use for.
            module = cast(nn.Module, module._modules.setdefault(name, nn.Module()))
        return module

    def _stored(self, path: str) -> Expression:
        tensor = self._program.state_dict.get(path, self._program.constants.get(path))
        if not isinstance(tensor, Tensor):
            raise ValueError(f"the program holds {path}, which is no tensor, and cannot be translated.")
        owner, _, name = path.rpartition(".")
        # A new object, since torch refuses a module that holds one tensor twice.
        self._submodule(owner)._buffers[name] = tensor.detach()
        return Expression(_attribute(path), tensor)

    def _forward(self) -> list[str]:
        signature = self._program.graph_signature
        if any(spec.kind == InputKind.TOKEN for spec in signature.input_specs):
            raise ValueError(
                "the program orders side effects with tokens. Pass it without run_decompositions()."
            )
        inputs: dict[str, Any] = {
            spec.arg.name: self._stored(spec.target)
            if spec.target
            else self._inputs.placeholders.get(spec.arg.name, getattr(spec.arg, "value", None))
            for spec in signature.input_specs
        }
        lines, results = self._graph(recomposed(self._program.graph), inputs.values())
        outputs = []
        for spec, result in zip(signature.output_specs, results, strict=True):
            if spec.kind in WRITES:
                is_input = spec.kind == OutputKind.USER_INPUT_MUTATION
                target = inputs[spec.target].text if is_input else _attribute(spec.target)
                lines.append(f"{target}.copy_({result.text})")
            else:
                outputs.append(result)
        try:
            returned = _returned(self._program.call_spec.out_spec.unflatten(outputs))
        except TypeError as error:
            raise ValueError(
                f"the program's output cannot be translated: {error}. Export a module that returns tensors,"
                " or tuples, lists and dicts of them."
            ) from error
        return [*self._inputs.checks(), *lines, f"return {returned}"]

    def _read(self, arguments: Any) -> Any:
        return map_arg(arguments, self._values.__getitem__)

    def _results(self, node: Node) -> list[Expression]:
        """New variables. Where there are several, the nodes that pick one of them stand for it."""
        example = node.meta.get("val")
        if not isinstance(example, tuple | list):
            self._values[node] = Expression(f"_{next(self._counter)}", example)
            return [] if example is None else [self._values[node]]
        results = [Expression(f"_{next(self._counter)}", item) for item in example]
        self._bind_items(node, results)
        return results

    def _bind_items(self, node: Node, items: list[Any]) -> None:
        self._values[node] = items
        for user in node.users:
            if user.target is operator.getitem:
                self._values[user] = items[user.args[1]]  # type: ignore[index]

    def _graph(self, graph: Graph, inputs: Iterable[Any]) -> tuple[list[str], list[Any]]:
        """Lines of forward, and the graph's results."""
        self._values.update(zip(graph.find_nodes(op="placeholder"), inputs, strict=True))
        for node in graph.find_nodes(op="get_attr"):
            self._values[node] = operator.attrgetter(node.target)(graph.owning_module)
        ops = (x for x in graph.nodes if x.op == "call_function" and x.target is not operator.getitem)
        lines = []
        for path, run in itertools.groupby(ops, lambda x: None if _is_higher_order(x) else module_path(x)):
            if path is None:
                lines += [line for node in run for line in self._higher_order(node)]
            else:
                lines += self._method_call(path, list(run))
        return lines, list(self._read(graph.output_node().args[0]))

    def _method_call(self, path: str, nodes: list[Node]) -> list[str]:
        inside = {*nodes, *(x for node in nodes for x in node.users if x.target is operator.getitem)}
        sources = dict.fromkeys(x for node in nodes for x in node.all_input_nodes if x not in inside)
        passed = {x: self._values[x] for x in sources if isinstance(self._values[x], Expression)}
        local = {x: Expression(f"input{i}", value.example) for i, (x, value) in enumerate(passed.items())}
        self._values |= local
        body, kept = [], []
        for node in nodes:
            body += statements(node, self._read(node.args), self._read(node.kwargs), self._results(node))
            picks = [x for x in node.users if x.target is operator.getitem] or [node]
            kept += [self._values[x].text for x in picks if not inside.issuperset(x.users)]
        self._values |= passed
        if not body:
            return []
        name, results = f"ops{len(self._methods)}", ", ".join(kept)
        parameters = [Parameter(x.text, annotation(x)) for x in local.values()]
        self._submodule(path)
        self._methods.append(
            (path, method_source(name, parameters, [*body, f"return {results or None}"]), nodes)
        )
        call = f"{_attribute(path)}.{name}({', '.join(x.text for x in passed.values())})"
        return [f"{results} = {call}" if kept else call]

    def _higher_order(self, node: Node) -> list[str]:
        name, args = getattr(node.target, "__name__", ""), self._read(node.args)
        if name == "cond":
            condition, *branches, operands = args
            results = literal(tuple(self._results(node)))
            then, otherwise = (
                indented([*lines, f"{results} = {literal(tuple(outputs))}"])
                for lines, outputs in (self._graph(branch.graph, operands) for branch in branches)
            )
            return [f"if bool({literal(condition)}):", *then, "else:", *otherwise]
        # Inference does not depend on the first, nor on the second while it is off.
        if name == "wrap_with_set_grad_enabled" or (name == "wrap_with_autocast" and not args[2]):
            body, *operands = itertools.dropwhile(lambda x: not isinstance(x, torch.fx.GraphModule), args)
            lines, outputs = self._graph(body.graph, operands)
            self._bind_items(node, outputs)
            return lines
        raise ValueError(
            f"the program uses the higher-order op {described(node)}, which jitquant does not translate."
            " Export the model without it, or pass the original module."
        )


def translated(program: ExportedProgram) -> ScriptModule:
    """It shares the program's tensors, and raises for inputs that break the program's constraints."""
    return _Translation(program).module()
