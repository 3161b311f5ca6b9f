"""The parameters of a torch.export program, and the checks that hold its inputs to its constraints."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from torch import SymInt, Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind
from torch.utils._pytree import keystr, tree_leaves_with_path

from .source import Expression, Parameter, annotation, constant_parameter, constant_requirement, requirement

# torch.export takes sizes for 2 or more while it traces, and its own check then lets 0 and 1 through.
ASSUMED_LEAST_SIZE = 2


def _leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping | tuple | list):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(f"{path}[{key!r}]", item)
    else:
        yield path, value


class ProgramInputs:
    def __init__(self, program: ExportedProgram) -> None:
        self._program = program
        examples = {node.name: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")}
        given = [x.arg for x in program.graph_signature.input_specs if x.kind == InputKind.USER_INPUT]
        args, kwargs = program.call_spec.in_spec.unflatten(
            x.value if isinstance(x, ConstantArgument) else Expression(x.name, examples[x.name])
            for x in given
        )
        signature = program.module_call_graph[0].signature
        names = (signature and signature.forward_arg_names) or [f"arg_{i}" for i in range(len(args))]
        self._arguments = dict(zip(names, args, strict=False)) | kwargs
        self._leaves = dict(x for name, value in self._arguments.items() for x in _leaves(name, value))
        # How forward reads each placeholder that is no constant.
        self.placeholders = {
            x.text: Expression(path, x.example)
            for path, x in self._leaves.items()
            if isinstance(x, Expression)
        }

    def parameters(self) -> list[Parameter]:
        parameters = []
        for name, value in self._arguments.items():
            try:
                kind = annotation(value)
            except TypeError as error:
                raise ValueError(
                    f"the program's input {name} cannot be translated: {error}. Export a module that takes"
                    " its parts as separate arguments."
                ) from error
            varies = any(isinstance(x, Expression) for _, x in _leaves(name, value))
            parameters.append(Parameter(name, kind) if varies else constant_parameter(name, value))
        return parameters

    def checks(self) -> list[str]:
        lines = [x for name, value in self._arguments.items() for x in constant_requirement(name, value)]
        sizes: dict[str, Any] = {}
        for given in self.placeholders.values():
            path, example = given.text, given.example
            if isinstance(example, Tensor):
                lines += requirement(
                    f"{path}.dim() == {example.dim()} and {path}.dtype == {example.dtype}",
                    f"{path} must be a {example.dtype} tensor of {example.dim()} dimensions, as exported",
                )
                sizes |= {f"{path}.size({axis})": size for axis, size in enumerate(example.shape)}
            elif isinstance(example, int | SymInt):
                sizes[path] = example
        # The guards hold what ranges cannot, such as that a size is even.
        for condition in dict.fromkeys([*self._size_conditions(sizes), *self._guards()]):
            lines += requirement(condition, f"the program was exported for inputs with {condition}")
        return lines

    def _size_conditions(self, sizes: dict[str, Any]) -> Iterator[str]:
        # sympy is slow to import, and only a program needs it.
        from sympy import Integer, Symbol  # type: ignore[import-untyped]
        from torch.utils._sympy.printers import PythonPrinter

        formulas = {text: x.node.expr if isinstance(x, SymInt) else Integer(x) for text, x in sizes.items()}
        # Each symbol is read from the simplest size that holds it, which may be derived, as in 2 * n + 1.
        readings: dict[Any, Any] = {}
        for text, formula in sorted(formulas.items(), key=lambda item: not item[1].is_Symbol):
            if len(formula.free_symbols) == 1 and (symbol := min(formula.free_symbols)) not in readings:
                step, start = formula.coeff(symbol), formula.subs(symbol, 0)
                if step and formula == step * symbol + start:
                    readings[symbol] = Symbol(
                        text if formula == symbol else f"(({text} - {start}) // {step})"
                    )

        def written(formula: Any) -> str:
            return str(PythonPrinter().doprint(formula.xreplace(readings)))

        yield from (f"{text} == {written(x)}" for text, x in formulas.items() if written(x) != text)
        for formula, bounds in self._program.range_constraints.items():
            if formula.free_symbols and formula.free_symbols <= readings.keys():
                if bounds.lower > ASSUMED_LEAST_SIZE:
                    yield f"{written(formula)} >= {bounds.lower}"
                if math.isfinite(bounds.upper):
                    yield f"{written(formula)} <= {bounds.upper}"

    def _guards(self) -> Iterator[str]:
        """They name inputs as in L['x'], or L['args'][0] and L['kwargs']['x'] where forward gathers them."""

        def renamed(match: re.Match[str]) -> str:
            name, subscript, key = match.groups(default="")
            if name in self._arguments:
                return name + subscript
            if name == "flat_args":  # of a strict export
                return list(self._leaves)[int(key)]
            return f"{name}_{key}" if key.isdigit() else key

        # A named tuple is a plain one here.
        keys = (key for key, _ in tree_leaves_with_path(self._arguments))
        fields = {
            re.sub(r"^\['(\w+)'\]", r"\1", keystr(key)): x for key, x in zip(keys, self._leaves, strict=True)
        }
        for guard in self._program._guards_code:
            named = re.sub(r"\bL\['(\w+)'\](\['?(\w+)'?\])?", renamed, guard)
            for field, path in fields.items():
                named = named.replace(f"{field}.", f"{path}.")
            yield re.sub(r"\.size\(\)\[(\d+)\]", r".size(\1)", named)
