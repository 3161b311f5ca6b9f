"""Makes a ScriptModule of whatever module the user has, and checks that it computes the same."""

import copy
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.nn.utils.parametrize import is_parametrized

from ..fidelity import difference
from ..torchscript import ScriptModule, method, script
from .batches import Call, copied, run_all
from .modelfiles import read_model
from .programs import translated
from .tracing import Trace, cause

FloatModel = nn.Module | ExportedProgram | str | os.PathLike[str]


def as_module(model: FloatModel) -> nn.Module:
    if isinstance(model, str | os.PathLike):
        return read_model(Path(model))
    if isinstance(model, ExportedProgram):
        return translated(model)
    if not isinstance(model, nn.Module):
        raise TypeError(
            "the model must be a torch.nn.Module, a torch.export program or the path of a saved one, not a"
            f" {type(model).__name__}"
        )
    return model


def _refuse_tensors_that_default_to_none(module: ScriptModule) -> None:
    """TorchScript takes such a parameter for a Tensor, so that `is None` is never true of it."""
    for argument in method(module).schema.arguments:
        is_tensor = isinstance(argument.type, torch._C.TensorType)
        if is_tensor and argument.has_default_value() and argument.default_value is None:
            raise ValueError(f"forward must annotate {argument.name} as Optional[Tensor]")


def _scripted(model: nn.Module, example: Call | None) -> ScriptModule:
    """Also raises for the models that torch scripts without complaint, but wrongly."""
    if any(map(is_parametrized, model.modules())):
        raise ValueError("it has parametrizations, which parametrize.remove_parametrizations removes")
    tables = (part for part in model.modules() if isinstance(part, nn.Embedding | nn.EmbeddingBag))
    if any(table.max_norm is not None for table in tables):
        raise ValueError("TorchScript would ignore the max_norm of its embedding")
    scripted: ScriptModule = script(model)
    if not scripted._c._has_method("forward"):
        raise ValueError("its forward is overloaded, so it must be wrapped in a module that calls it")
    _refuse_tensors_that_default_to_none(scripted)
    if example:
        (want,), (got,) = run_all(copied(model), [example]), run_all(copy.deepcopy(scripted), [example])
        if fault := difference(want, got):
            raise ValueError(f"the scripted model differs from the original: {fault}")
    return scripted


def _is_from_torch_export(model: nn.Module) -> bool:
    """Such a module says that it is training, whatever mode it was exported in."""
    kinds = (kind for part in model.modules() for kind in type(part).__mro__)
    return any(kind.__module__.startswith("torch.export.") for kind in kinds)


def compiled(model: nn.Module, batch_calls: Iterator[Call]) -> tuple[ScriptModule, Iterator[Call]]:
    """The ScriptModule, and the calls as it takes them. A trace is checked as they are drawn.

    Scripting keeps control flow, so it comes first. Most models that it rejects can be traced.
    """
    if isinstance(model, ScriptModule):
        return model, batch_calls
    if model.training and _is_from_torch_export(model):
        raise ValueError(
            "the model was made from a torch.export program. Pass the program itself, not its .module()."
        )
    if model.training:
        raise ValueError("the model is in training mode. Call .eval() on the model first.")
    example = next(batch_calls, None)
    batch_calls = itertools.chain([example] if example else [], batch_calls)
    try:
        return _scripted(model, example), batch_calls
    except Exception as error:
        why_not_scripted = cause(error)
        if why_not_scripted == "Unsupported value kind: Tensor":  # torch's words for it in a submodule
            why_not_scripted = "a parameter whose default is None must be annotated as Optional[Tensor]"
        if example is None:
            raise ValueError(
                f"the model cannot be scripted ({why_not_scripted}), and tracing needs an example. Pass"
                " batches, or pass jitquant.trace(model, example_inputs)."
            ) from error
    trace = Trace(model, example, why_not_scripted)
    return trace.module, map(trace.checked, batch_calls)
