"""Turns the batches that users have into calls of a model."""

import copy
import inspect
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.data import DataLoader

from ..torchscript import ScriptModule, method

LABEL_KEYS = ("label", "labels")
# What a model raises for inputs that it does not take.
MODEL_ERRORS = (RuntimeError, IndexError, ValueError, torch.jit.Error)


def tensors_in(value: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


def copied(model: nn.Module) -> nn.Module:
    """weight_norm and prune keep computed weights as attributes, which deepcopy alone refuses."""
    attributes = (value for module in model.modules() for value in vars(module).values())
    computed = {id(x): x.detach().clone() for x in attributes if isinstance(x, Tensor) and not x.is_leaf}
    return copy.deepcopy(model, computed)


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def copy(self) -> "Call":
        """A model may write to its inputs, and a loader may reuse its buffers."""
        return Call(*tree_map_only(Tensor, lambda x: x.detach().clone(), (self.args, self.kwargs)))

    def run(self, model: Callable[..., Any]) -> Any:
        args, kwargs = self.copy()
        return model(*args, **kwargs)

    def samples(self) -> int:
        """The first dimension of its tensors, if they all have the same and not all are vectors. Else 1."""
        tensors = tensors_in(tuple(self))
        lengths = {x.size(0) if x.dim() and x.layout == torch.strided else 1 for x in tensors}
        return min(lengths) if len(lengths) == 1 and any(x.dim() > 1 for x in tensors) else 1

    def only(self, samples: list[int]) -> "Call":
        if len(samples) == self.samples():
            return self
        return Call(*tree_map_only(Tensor, operator.itemgetter(samples), tuple(self)))


class Signature(NamedTuple):
    """The parameters of a model's forward."""

    names: list[str]
    required: int
    takes_more_args: bool = False
    takes_more_kwargs: bool = False

    @classmethod
    def of(cls, model: nn.Module) -> "Signature":
        if isinstance(model, ScriptModule):
            if not model._c._has_method("forward"):
                raise ValueError("the model has no forward method. Use prepare_jit and convert_jit.")
            arguments = method(model).schema.arguments[1:]
            return cls([a.name for a in arguments], sum(not a.has_default_value() for a in arguments))
        parameters = inspect.signature(model.forward).parameters.values()
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        kinds = {p.kind for p in parameters}
        return cls(
            [p.name for p in named],
            sum(p.default is p.empty for p in named),
            inspect.Parameter.VAR_POSITIONAL in kinds,
            inspect.Parameter.VAR_KEYWORD in kinds,
        )


def _keyword_call(batch: Mapping[str, Any], signature: Signature) -> Call:
    required = signature.names[: signature.required]
    missing = [name for name in required if name not in batch]
    if missing:
        raise ValueError(
            f"a batch has the keys {list(batch)}, but forward needs {missing}."
            " If forward takes the dict itself, put it in a tuple."
        )
    wanted = [key for key in batch if key in signature.names or signature.takes_more_kwargs]
    return Call((), {key: batch[key] for key in wanted if key in required or key not in LABEL_KEYS})


def _positional_call(batch: tuple[Any, ...], signature: Signature, is_from_loader: bool) -> Call:
    count = len(batch) if signature.takes_more_args else min(len(batch), len(signature.names))
    if is_from_loader and count > max(signature.required, 1):
        raise ValueError(
            f"the DataLoader gives {len(batch)} items and forward needs {signature.required}, so item"
            f" {max(signature.required, 1)} may be a label or an optional input. Pass only the inputs, as in"
            " (batch[:1] for batch in loader), or give dicts."
        )
    return Call(batch[:count], {})


def calls(model: nn.Module, batches: Iterable[Any]) -> Iterator[Call]:
    """Items past the parameters of forward, keys that it does not take, and "label(s)" are dropped."""
    if isinstance(batches, Tensor | Mapping) or not isinstance(batches, Iterable):
        raise TypeError(
            f"batches must be an iterable of batches, not a {type(batches).__name__}: pass [batch]"
        )
    signature = Signature.of(model)
    for batch in batches:
        if isinstance(batch, Tensor):
            yield Call((batch,), {})
        elif isinstance(batch, Mapping):
            yield _keyword_call(batch, signature)
        elif isinstance(batch, tuple | list):
            yield _positional_call(tuple(batch), signature, isinstance(batches, DataLoader))
        else:
            raise TypeError(f"a batch must be a tensor, a tuple or a dict, not a {type(batch).__name__}")


class Runnable(Protocol):
    def run(self, model: Callable[..., Any]) -> Any: ...


def run_all(model: Callable[..., Any], batch_calls: Iterable[Runnable]) -> list[Any]:
    """Each run draws the same random numbers, so that a model which samples can be compared."""
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return [tree_map_only(Tensor, Tensor.clone, call.run(model)) for call in batch_calls]
