"""Traces a model that cannot be scripted, and checks the trace against it on the user's batches."""

import contextlib
import copy
import inspect
import keyword
import textwrap
import warnings
from collections.abc import Callable, Hashable
from typing import Any

from torch import nn

from ..fidelity import difference
from ..torchscript import ScriptModule, line_of_cause, method, trace
from .batches import Call, Signature, copied, run_all, tensors_in
from .doubts import doubt
from .signatures import with_parameters
from .source import Parameter, annotation, constant_parameter, constant_requirement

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
    """A trace takes only tensors, and only those that forward names. Other arguments become constants.

    `module` takes those too, and raises if a constant has another value.
    """

    def __init__(self, model: nn.Module, example: Call, why_not_scripted: str) -> None:
        self._signature, self._why_not_scripted = Signature.of(model), why_not_scripted
        self._shapes: set[Hashable] = set()
        self._batches = 0
        inputs, self._constants = self._split(example)
        self._input_keys = list(inputs)
        self._dropped = {key: x for key, x in example.kwargs.items() if key not in inputs | self._constants}
        working = copied(model)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # `doubt` judges what the tracer warns of
            traced = self._trace(working, _call(inputs).copy())
        # The constants that stand before a tensor, and so cannot be left out of a call.
        self._leading: Arguments = {}
        self.module = self._taking_all_arguments(working, traced)
        self._doubt = self._find_doubt(copied(working), copy.deepcopy(self.module), inputs)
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

    def _taking_all_arguments(self, working: nn.Module, traced: ScriptModule) -> ScriptModule:
        """Positional arguments keep their places, and keywords follow the tensors."""
        if not self._constants and not self._dropped:
            return traced
        positions: list[Any] = [key for key in self._input_keys if isinstance(key, int)]
        names: dict[Any, str] = dict(enumerate(self._signature.names))

        def name_of(key: Any) -> str:
            return names.get(key, f"argument_{key + 1}") if isinstance(key, int) else str(key)

        keys: list[Any] = positions or self._input_names()
        kinds = (argument.type.annotation_str for argument in method(traced).schema.arguments[1:])
        parameters = {key: Parameter(name_of(key), kind) for key, kind in zip(keys, kinds, strict=True)}
        checks = []
        for key, value in (self._constants | self._dropped).items():
            name = name_of(key)
            if not name.isidentifier() or keyword.iskeyword(name):
                continue
            with contextlib.suppress(TypeError):  # TorchScript has no type for it
                if key in self._dropped:
                    kind = "Tensor" if value is None else annotation(value)
                    parameters[key] = Parameter(name, f"Optional[{kind}]", "None")
                else:
                    parameters[key] = constant_parameter(name, value)
                    checks += constant_requirement(name, value)
        order = sorted(parameters) if positions else list(parameters)
        self._leading = {x: self._constants[x] for x in order[: order.index(keys[-1])] if x not in keys}
        return with_parameters(
            working, traced, [parameters[x] for x in order], list(map(name_of, keys)), checks
        )

    def _as_taken(self, inputs: Arguments) -> Call:
        return _call(inputs | self._leading)

    def _find_doubt(self, eager: nn.Module, traced: ScriptModule, inputs: Arguments) -> str | None:
        def run_trace(*args: Any, **kwargs: Any) -> Any:
            resized, _ = self._split(Call(args, kwargs))
            return self._as_taken(resized).run(traced)

        return doubt(eager, run_trace, _call(inputs | self._constants))

    def _refusal(self, fault: str, cure: str) -> ValueError:
        dropped = (
            f" The keys {list(self._dropped)} are dropped unless forward names them." if self._dropped else ""
        )
        return ValueError(
            f"the model cannot be scripted ({self._why_not_scripted}), and {fault}.{cure}{dropped}"
        )

    def _warn(self) -> None:
        places = enumerate(self._signature.names)
        kept = [name for place, name in places if place in self._leading or name in self._input_names()]
        if kept != self._signature.names[: len(kept)]:
            warnings.warn(
                f"the model was traced, and now takes ({', '.join(kept)}) in other positions than"
                " before. Pass them by name.",
                stacklevel=6,
            )
        if self._doubt:
            warnings.warn(
                f"the model was traced, but {self._doubt}. The result holds only for inputs that take the"
                " same branches and loops as the first batch.",
                stacklevel=6,
            )

    def _difference(self, call: Call, inputs: Arguments) -> str | None:
        try:
            (want,) = run_all(self._eager, [call])
        except TypeError:  # it passes the dropped keys on to something that does not take them
            (want,) = run_all(self._eager, [_call(inputs | self._constants)])
        try:
            (got,) = run_all(self._traced, [self._as_taken(inputs)])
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
        is_due = is_new or (self._doubt is not None and self._batches < MAX_SUSPECT_BATCHES)
        if is_due and (fault := self._difference(call, inputs)):
            raise self._refusal(
                f"its trace differs from it on batch {self._batches}, of shapes {list(shapes)} ({fault})",
                " A trace keeps the branches and loops that the first batch took. Make the model scriptable,"
                " or quantize it once for each kind of input.",
            )
        self._batches += 1
        return self._as_taken(inputs)
