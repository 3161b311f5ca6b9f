"""Writes Python values, types and signatures as TorchScript source."""

import dataclasses
import math
import typing
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

# What the source may name.
NAMES = {"torch": torch, "math": math, "Tensor": Tensor, "ValueError": ValueError} | {
    name: getattr(typing, name) for name in ("Any", "Dict", "List", "Optional", "Tuple")
}
TYPE_NAMES = {
    "Tensor": (Tensor,),
    "bool": (bool, torch.SymBool),
    "int": (int, torch.SymInt),
    "float": (float, torch.SymFloat),
    "str": (str,),
    "None": (type(None),),
}


@dataclasses.dataclass(eq=False)
class Expression:
    text: str
    # A value of the same type.
    example: Any = None


def literal(value: Any) -> str:
    """Raises TypeError for what TorchScript has no way to write."""
    if isinstance(value, Expression):
        return value.text
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, torch.device):
        return f'torch.device("{value}")'
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, tuple):
        return f"({''.join(f'{literal(item)}, ' for item in value)})"
    if value is None or type(value) in (bool, int, float, complex, str):
        return repr(value)
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        return str(value)
    raise TypeError(f"TorchScript cannot hold a {type(value).__name__}")


def annotation(value: Any) -> str:
    """Raises TypeError for what TorchScript has no type for. A tuple stands in for a mixed list."""
    if isinstance(value, Expression):
        return annotation(value.example)
    if isinstance(value, Mapping):
        keys, items = set(map(annotation, value)) or {"str"}, set(map(annotation, value.values()))
        if len(keys) > 1 or len(items) > 1:
            raise TypeError(
                f"a dict in TorchScript cannot mix {' and '.join(sorted(items if len(items) > 1 else keys))}"
            )
        return f"Dict[{keys.pop()}, {items.pop() if items else 'Tensor'}]"
    if isinstance(value, tuple | list):
        parts = list(map(annotation, value))
        is_list = isinstance(value, list) and len(set(parts)) == 1
        return f"List[{parts[0]}]" if is_list else f"Tuple[{', '.join(parts) or '()'}]"
    for name, kinds in TYPE_NAMES.items():
        if isinstance(value, kinds):
            return name
    raise TypeError(f"TorchScript cannot take a {type(value).__name__}")


class Parameter(NamedTuple):
    name: str
    annotation: str
    default: str | None = None


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def method_source(name: str, parameters: list[Parameter], body: list[str]) -> str:
    """Only the parameters after the last required one can keep their defaults."""
    required = max((i + 1 for i, x in enumerate(parameters) if x.default is None), default=0)
    declared = [
        f"{x.name}: {x.annotation}" + (f" = {x.default}" if i >= required else "")
        for i, x in enumerate(parameters)
    ]
    return "\n".join([f"def {name}({', '.join(['self', *declared])}):", *indented(body), ""])


def requirement(condition: str, message: str) -> list[str]:
    return [f"if not ({condition}):", f"    raise ValueError({message!r})"]


def constant_parameter(name: str, value: Any) -> Parameter:
    """None stands for anything that was left out, which is most often a tensor."""
    return Parameter(name, "Optional[Tensor]" if value is None else annotation(value), literal(value))


def constant_requirement(name: str, value: Any) -> list[str]:
    """`name` may be any expression."""
    if isinstance(value, Mapping | tuple | list):
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        lines = requirement(f"len({name}) == {len(value)}", f"{name} must have {len(value)} items")
        return lines + [x for key, item in items for x in constant_requirement(f"{name}[{key!r}]", item)]
    if isinstance(value, Expression):
        return []
    return requirement(
        f"{name} is None" if value is None else f"{name} == {literal(value)}",
        f"{name} must be {value!r}, as it was when the model was traced or exported",
    )
