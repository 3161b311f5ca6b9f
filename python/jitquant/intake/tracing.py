"""Traces a model that cannot be scripted, and checks the trace against it on the user's batches."""

import copy
import inspect
import textwrap
import warnings
from collections.abc import Callable, Hashable
from typing import Any

from torch import nn
from torch.jit._trace import TracerWarning

from ..fidelity import difference
from ..torchscript import ScriptModule, line_of_cause, trace
from .batches import Call, Signature, copied, run_all, tensors_in

# Each check runs both models, so only this many shapes get one, and this many batches whatever their shape.
MAX_SHAPES, MAX_SUSPECT_BATCHES = 8, 4

# Arguments by position or by name.
Arguments = dict[Any, Any]


def cause(error: Exception) -> str:
    """In a few words. The tracer prints whole tensors."""
    line, _ = line_of_cause(error)
    return textwrap.shorten(line.partition("tensor(")[0], 160, placeholder="...").rstrip(".:")


def _call(arguments: Arguments) -> Call:
    positions = sorted(key for key in arguments if isinstance(key, int))
    named = {key: value for key, value in arguments.items() if isinstance(key, str)}
    return Call(tuple(arguments[position] for position in positions), named)


class Trace:
    """A trace takes only tensors, and only those that forward names. Other arguments become constants."""

    def __init__(self, model: nn.Module, example: Call, why_not_scripted: str) -> None:
        self._signature, self._why_not_scripted = Signature.of(model), why_not_scripted
        self._shapes: set[Hashable] = set()
        self._batches = 0
        inputs, self._constants = self._split(example)
        self._input_keys = list(inputs)
        self._dropped = [key for key in example.kwargs if key not in inputs | self._constants]
        working = copied(model)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", TracerWarning)
            TracerWarning.ignore_lib_warnings()
            self.module = self._trace(working, _call(inputs).copy())
        self._is_suspect = any(issubclass(warning.category, TracerWarning) for warning in caught)
        # Copies in the same state, since running a model may change it.
        self._eager, self._traced = copied(working), copy.deepcopy(self.module)
        self._warn()

    def _split(self, call: Call) -> tuple[Arguments, Arguments]:
        """Inputs and constants. Of keys that only **kwargs takes, flags are kept, and data is dropped."""
        arguments: Arguments = dict(enumerate(call.args))
        for key, value in call.kwargs.items():
            if key in self._signature.names or isinstance(value, bool):
                arguments[key] = value
        inputs = {key: value for key, value in arguments.items() if tensors_in(value)}
        return inputs, {key: value for key, value in arguments.items() if key not in inputs}

    def _input_names(self) -> list[str]:
        names = enumerate(self._signature.names)
        return [name for position, name in names if position in self._input_keys or name in self._input_keys]

    def _with_constants(self, forward: Callable[..., Any]) -> Callable[..., Any]:
        def bound(*args: Any, **kwargs: Any) -> Any:
            call = _call(dict(zip(self._input_keys, args, strict=False)) | kwargs | self._constants)
            return forward(*call.args, **call.kwargs)

        # The tracer names the inputs after these.
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter(name, kind) for name in self._input_names()]
        vars(bound)["__signature__"] = inspect.Signature(parameters)
        return bound

    def _trace(self, working: nn.Module, call: Call) -> ScriptModule:
        inputs = {"example_kwarg_inputs": call.kwargs} if call.kwargs else {"example_inputs": call.args}
        forward = working.forward
        working.forward = self._with_constants(forward)
        try:
            module: ScriptModule = trace(working, **inputs, strict=False, check_trace=False)
        except Exception as error:
            if cause(error) == self._why_not_scripted:  # the model itself fails on this batch
                raise
            cure = (
                " It must return only tensors, and tuples or dicts of them. For a Hugging Face decoder, put"
                " use_cache=False in each batch or in model.config."
            )
            is_about_outputs = "Tracer cannot infer type" in str(error) or "output" in cause(error)
            raise self._refusal(
                f"tracing fails ({cause(error)})", cure if is_about_outputs else ""
            ) from error
        working.forward = forward
        return module

    def _refusal(self, fault: str, cure: str) -> ValueError:
        dropped = f" The keys {self._dropped} are dropped unless forward names them." if self._dropped else ""
        return ValueError(
            f"the model cannot be scripted ({self._why_not_scripted}), and {fault}.{cure}{dropped}"
        )

    def _warn(self) -> None:
        kept = self._input_names()
        if kept != self._signature.names[: len(kept)]:
            warnings.warn(
                f"the model was traced, and now takes only ({', '.join(kept)}), in other positions than"
                " before. Pass them by name.",
                stacklevel=6,
            )
        if self._is_suspect:
            warnings.warn(
                "the model was traced, and turns tensors or their sizes into Python values. The result holds"
                " only for inputs that take the same branches and loops as the first batch.",
                stacklevel=6,
            )

    def _difference(self, call: Call, inputs: Arguments) -> str | None:
        try:
            (want,) = run_all(self._eager, [call])
        except TypeError:  # it passes the dropped keys on to something that does not take them
            (want,) = run_all(self._eager, [_call(inputs | self._constants)])
        try:
            (got,) = run_all(self._traced, [_call(inputs)])
        except RuntimeError as error:
            return cause(error)
        return difference(want, got)

    def checked(self, call: Call) -> Call:
        """The call as the trace takes it."""
        inputs, constants = self._split(call)
        if constants != self._constants or set(inputs) != set(self._input_keys):
            raise self._refusal(
                f"a trace needs the same arguments in every batch: the first has the tensors"
                f" {self._input_keys} and the constants {self._constants}, but batch {self._batches} has"
                f" {list(inputs)} and {constants}",
                "",
            )
        shapes = tuple(tuple(x.shape) for key in self._input_keys for x in tensors_in(inputs[key]))
        is_new = shapes not in self._shapes and len(self._shapes) < MAX_SHAPES
        if is_new:
            self._shapes.add(shapes)
        is_due = is_new or (self._is_suspect and self._batches < MAX_SUSPECT_BATCHES)
        if is_due and (fault := self._difference(call, inputs)):
            raise self._refusal(
                f"its trace differs from it on batch {self._batches}, of shapes {list(shapes)} ({fault})",
                " A trace keeps the branches and loops that the first batch took. Make the model scriptable,"
                " or quantize it once for each kind of input.",
            )
        self._batches += 1
        return _call(inputs)
