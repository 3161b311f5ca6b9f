"""Finds whether a trace may be wrong on inputs that it has not seen.

A trace keeps whatever Python made of a tensor's values or sizes. Values are always a reason for doubt. Most
uses of sizes are harmless, as when two lengths are compared that are always equal, so those are tested on
resized inputs.
"""

import collections
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.jit._trace import TracerWarning
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from ..fidelity import difference
from ..torchscript import line_of_cause, trace
from .batches import MODEL_ERRORS, Call, run_all, tensors_in

CONVERSIONS = ("bool", "int", "float", "index", "item")
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
LINEAR_OPS = ("add", "radd", "sub", "rsub", "mul", "rmul", "neg")
FACTORIES = ("tensor", "as_tensor", "new_tensor", "asarray")
# The first resizing finds special cases, and the last suits models that need a multiple of something.
RESIZINGS: tuple[Callable[[int], int], ...] = (lambda size: 1, lambda size: size + 1, lambda size: 2 * size)


class Use(NamedTuple):
    """A size that became a Python value."""

    value: Any
    # Numbers that decide the value, and that move whenever it comes nearer to changing.
    causes: tuple[float, ...]


def _caller() -> str | None:
    """The line that called an op. None for a line of torch's own, whose conversions are only checks."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") in ("torch._tensor", "torch.overrides"):
        frame = frame.f_back
    is_torch = frame.f_globals.get("__name__", "").startswith("torch.")
    return None if is_torch else f"{frame.f_code.co_filename}:{frame.f_lineno}"


class _Watch(TorchFunctionMode):
    """While a model is traced, its sizes are tensors. This follows them until they become Python values."""

    def __init__(self, inverted: str | None) -> None:
        """The comparisons of sizes on the line `inverted` get their other outcome."""
        super().__init__()
        self._inverted = inverted
        self.graph = ""
        self.uses: dict[str, list[Use]] = collections.defaultdict(list)
        # Where anything else became a constant of the trace.
        self.others: list[str] = []
        # By id, with the tensor to keep that id taken, and the operands of the steps that were not linear.
        self._sizes: dict[int, tuple[Tensor, tuple[float, ...]]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, place = getattr(func, "__name__", "").strip("_"), _caller()
        operands = tensors_in((args, kwargs))
        are_sizes = bool(operands) and all(id(x) in self._sizes for x in operands)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", TracerWarning)
            causes = self._causes(name, args, operands) if are_sizes else ()
            caught.clear()
            result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Size) or name in ("size", "numel"):
            sizes = result if isinstance(result, torch.Size) else [result]
            self._sizes |= {id(x): (x, ()) for x in sizes if isinstance(x, Tensor)}
        elif place and (name == "len" or (are_sizes and name in CONVERSIONS)):
            self.uses[place].append(Use(result, causes))
        elif name in FACTORIES:
            if place and operands and not isinstance(args[-1] if args else None, Tensor):
                self.others.append(place)
        elif place and (name == "index" or any(x.category is TracerWarning for x in caught)):
            self.others.append(place)
        elif are_sizes and isinstance(result, Tensor) and result.dim() == 0:
            if name in COMPARISONS and place and place == self._inverted:
                result = ~result
            self._sizes[id(result)] = result, causes
        else:  # a write may have mixed values into a size
            self._sizes.pop(id(result), None)
        return result

    def _causes(self, name: str, args: Any, operands: list[Tensor]) -> tuple[float, ...]:
        earlier = tuple(cause for x in operands for cause in self._sizes[id(x)][1])
        if name in COMPARISONS and len(args) == 2 and isinstance(args[1], Tensor | int | float):
            return (*earlier, float(args[0]) - float(args[1]))
        is_plain = name in LINEAR_OPS or operands[0].dtype == torch.bool
        return earlier if is_plain else (*earlier, *map(float, operands))


class _Watched(nn.Module):
    def __init__(self, model: nn.Module, call: Call, watch: _Watch) -> None:
        super().__init__()
        self.model, self.call, self.watch = model, call, watch

    def forward(self, *inputs: Tensor) -> Any:
        given = iter(inputs)
        args, kwargs = tree_map_only(Tensor, lambda _: next(given), tuple(self.call))
        with self.watch:
            return tuple(tensors_in(self.model(*args, **kwargs)))


def _watch(model: nn.Module, call: Call, inverted: str | None = None) -> _Watch:
    watch, inputs = _Watch(inverted), tuple(tensors_in(tuple(call.copy())))
    with warnings.catch_warnings(record=True) as caught, torch.random.fork_rng(devices=[]):
        warnings.simplefilter("always", TracerWarning)
        TracerWarning.ignore_lib_warnings()
        traced = trace(_Watched(model, call, watch), inputs, strict=False, check_trace=False)
    # Each trace numbers its types anew.
    watch.graph = re.sub(r"___torch_mangle_\d+\.", "", str(traced.inlined_graph))
    # Such as a loop over a tensor, which is no op. An array from numpy is doubtful only if a tensor went in.
    for warning in caught:
        if warning.category is TracerWarning and "registered as constants" not in str(warning.message):
            watch.others.append(f"{warning.filename}:{warning.lineno}")
    return watch


def _resized(call: Call, axes: frozenset[tuple[int, int]], resize: Callable[[int], int]) -> Call:
    """`axes` are pairs of a tensor's index and a dimension. It is cut, or goes round again."""
    tensors = tensors_in(tuple(call))
    for index, axis in axes:
        if size := tensors[index].size(axis):
            tensors[index] = tensors[index].index_select(axis, torch.arange(resize(size)) % size)
    resized = iter(tensors)
    return Call(*tree_map_only(Tensor, lambda _: next(resized), tuple(call)))


def _shapes(call: Call) -> tuple[torch.Size, ...]:
    return tuple(x.shape for x in tensors_in(tuple(call)))


def _probes(call: Call) -> Iterator[tuple[Call, bool]]:
    """Resized calls, with whether equal sizes of different inputs have stayed equal."""
    groups = collections.defaultdict(list)
    for index, x in enumerate(tensors_in(tuple(call))):
        for axis, size in enumerate(x.shape):
            for key in ((size,), (size, axis), (size, axis, index)):
                groups[key].append((index, axis))
    together = dict.fromkeys(frozenset(axes) for key, axes in groups.items() if len(key) < 3)
    # Each probe costs a trace, and a size of 1 resizes alike in several ways.
    known = {_shapes(call)}
    for axes in dict.fromkeys(map(frozenset, groups.values())):
        for resize in RESIZINGS if axes in together else RESIZINGS[1:2]:
            if _shapes(probe := _resized(call, axes, resize)) not in known:
                known.add(_shapes(probe))
                yield probe, axes in together


def _takes(model: nn.Module, call: Call) -> bool:
    try:
        run_all(model, [call])
    except Exception:  # a model may refuse a shape in any way
        return False
    return True


def _has_no_effect(model: nn.Module, example: Call, first: _Watch, place: str) -> bool:
    """Whether the same ops run with either outcome, as after `size > 1 and flag` with the flag off."""
    try:
        other = _watch(model, example, inverted=place)
    except Exception:  # as in _takes
        return False
    are_inverted = [use.value for use in other.uses[place]] == [not use.value for use in first.uses[place]]
    known = {use.causes for uses in first.uses.values() for use in uses}
    has_new_uses = other.others or any(
        use.causes not in known for uses in other.uses.values() for use in uses
    )
    return are_inverted and not has_new_uses and other.graph == first.graph


def _of_values(watch: _Watch) -> str:
    return f"{watch.others[0]} turns a tensor into Python values"


def _doubt(model: nn.Module, traced: Callable[..., Any], example: Call) -> str | None:
    first = _watch(model, example)
    if first.others:
        return _of_values(first)
    if not first.uses:
        return None
    # Two samples tell as much as all of them.
    small = example.only([0, 1]) if example.samples() > 2 else example
    moved, tested = set[tuple[str, int]](), set[tuple[str, int]]()
    for call, is_uniform in _probes(small if small is example or _takes(model, small) else example):
        try:
            seen = _watch(model, call)
        except Exception:  # as in _takes
            continue
        if seen.others:
            return _of_values(seen)
        pairs = {
            (place, index): pair
            for place, uses in first.uses.items()
            for index, pair in enumerate(zip(uses, seen.uses[place], strict=False))
        }
        changed = {key for key, (old, new) in pairs.items() if old.value != new.value}
        moved |= {key for key, (old, new) in pairs.items() if old != new}
        if not changed:
            continue
        try:
            fault = difference(*run_all(model, [call]), *run_all(traced, [call]))
        except MODEL_ERRORS:  # refusing inputs whose sizes do not match misleads nobody
            fault = "it fails" if is_uniform else None
        if fault:
            shapes = list(map(list, _shapes(call)))
            return f"{min(changed)[0]} depends on a size, and the trace is wrong for {shapes} ({fault})"
        # A condition has only two outcomes, and a number has many.
        tested |= {key for key in changed if isinstance(pairs[key][0].value, bool)}
    places = sorted({place for place, _ in moved - tested})
    untested = [place for place in places if not _has_no_effect(model, example, first, place)]
    return f"{untested[0]} depends on a size, in a way that could not be tested" if untested else None


def doubt(model: nn.Module, traced: Callable[..., Any], example: Call) -> str | None:
    """Why `traced` may be wrong, if it may. It takes the calls that `model` takes. Both are run."""
    try:
        return _doubt(model, traced, example)
    except Exception as error:  # the trace itself may still serve
        return f"the trace could not be examined ({line_of_cause(error)[0]})"
