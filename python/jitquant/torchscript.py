"""The one place that names torch's TorchScript entry points, which newer releases hide."""

import functools
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ParamSpec, TypeVar

from torch.jit import _fuser, _recursive, _script, _serialization, _trace

from .files import atomic_path

ScriptModule = _script.ScriptModule
optimized_execution = _fuser.optimized_execution

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _without_deprecation_warning(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=r"`torch\.jit\.\w+` is (deprecated|not supported)")
            return function(*args, **kwargs)

    return call


trace = _without_deprecation_warning(_trace.trace)
load = _without_deprecation_warning(_serialization.load)


@_without_deprecation_warning
def script(obj: Any, *args: Any, **kwargs: Any) -> Any:
    """Compile a module, function or class, as `torch.jit.script` does."""
    # A class finds the names that it uses in the frame of its caller, which is two further up.
    return _script.script(obj, *args, **{"_frames_up": 2, **kwargs})


@_without_deprecation_warning
def save(m: Any, f: Any, _extra_files: dict[str, Any] | None = None) -> None:
    """Save a module, as `torch.jit.save` does. If that fails, an older file at the path stays as it was."""
    if not isinstance(m, ScriptModule | _script.ScriptFunction):
        raise TypeError(
            f"only TorchScript can be saved, not a {type(m).__name__}. Pass the result of jitquant.quantize,"
            " jitquant.script or jitquant.trace, and then the path."
        )
    if isinstance(f, str | os.PathLike):
        with atomic_path(f) as temporary:
            _serialization.save(m, str(temporary), _extra_files)
    else:
        _serialization.save(m, f, _extra_files)


def method(module: ScriptModule, name: str = "forward") -> Any:
    """The compiled method, with its graph and schema."""
    return module._c._get_method(name)


@_without_deprecation_warning
def without_forward(module: Any) -> ScriptModule:
    """The tensors and submodules of `module`, in types of their own that `define` may add to."""
    return wrap(_trace.trace_module(module, {})._c)


def define(module: ScriptModule, source: str, names: Mapping[str, Any]) -> None:
    """Compile methods from text, which may use `names`. Python sees them once `wrap` is called again."""
    module._c._define(module._concrete_type, source, names.get)


def all_nodes(block: Any) -> Iterator[Any]:
    """Of a graph or a block, in execution order."""
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from all_nodes(inner)


def line_of_cause(error: Exception) -> tuple[str, bool]:
    """With whether a running model raised it: the interpreter puts a traceback first and the cause last."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [type(error).__name__]
    is_from_model = "TorchScript interpreter" in lines[0]
    return lines[-1 if is_from_model else 0], is_from_model


def wrap(compiled: Any, into: ScriptModule | None = None) -> ScriptModule:
    """Give a C++ module a Python face: a new one, or that of `into`."""
    module: ScriptModule = _recursive.wrap_cpp_module(compiled)
    if into is None:
        return module
    # Whatever `into` cached of its old methods must go, and a traced module is only a proxy.
    object.__setattr__(into, "__class__", type(module))
    object.__setattr__(into, "__dict__", module.__dict__)
    return into
