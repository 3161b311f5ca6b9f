"""A bounded, evenly spread sample of the calls of a prepared model, on which convert checks its result."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..torchscript import ScriptModule, method, script
from .batches import Call

# Two calls are kept whatever their size.
MIN_CALLS, MAX_CALLS, MAX_BYTES = 2, 64, 32 << 20


def rank_of(index: int) -> float:
    """Steps by the golden ratio, so that the calls of least rank are spread over all of the data."""
    return index * 0.6180339887498949 % 1


class Example(NamedTuple):
    """A call of one method or, without a method, of the model with its hooks."""

    call: Call
    method: str | None = None

    @property
    def output_name(self) -> str:
        return "output" if self.method in (None, "forward") else f"{self.method}()"

    def run(self, model: Callable[..., Any]) -> Any:
        return self.call.run(getattr(model, self.method) if self.method else model)


class InputSample(nn.Module):
    """`sampleInputs` in the passes says how a model hands over its arguments."""

    # By rank. Each has its index, bytes, method, tensors and texts.
    calls: list[tuple[int, int, str, list[Tensor], list[str]]]
    tensors: list[Tensor]
    texts: list[str]

    def __init__(self) -> None:
        super().__init__()
        self.min_calls, self.max_calls, self.max_bytes = MIN_CALLS, MAX_CALLS, MAX_BYTES
        self.calls, self.seen = [], 0
        self.method, self.tensors, self.texts = "", [], []

    @torch.jit.export
    def begin(self, method: str) -> None:
        self.method, self.tensors, self.texts = method, self.tensors[:0], self.texts[:0]

    @torch.jit.export
    def add_tensor(self, x: Tensor) -> None:
        # A nested tensor cannot be saved.
        if x.is_nested:
            self.method = ""
        else:
            self.tensors.append(x.detach().clone())

    @torch.jit.export
    def add_text(self, text: str) -> None:
        self.texts.append(text)

    @torch.jit.export
    def commit(self) -> None:
        if self.method != "":
            size = sum([x.numel() * x.element_size() for x in self.tensors])
            self.offer((self.seen, size, self.method, self.tensors, self.texts))
            self.seen += 1
        self.begin("")

    @torch.jit.export
    def offer(self, call: tuple[int, int, str, list[Tensor], list[str]]) -> None:
        place = sum([int(rank_of(kept[0]) <= rank_of(call[0])) for kept in self.calls])
        self.calls.insert(place, call)
        while len(self.calls) > self.max_calls or (
            len(self.calls) > self.min_calls and sum([kept[1] for kept in self.calls]) > self.max_bytes
        ):
            self.calls.pop()


@functools.cache
def empty_sample() -> Any:
    """The passes copy it."""
    return script(InputSample().eval())._c


def sample_of(prepared: ScriptModule) -> Any:
    """None if the model keeps none, as when jitquant 0.1 or the C++ API prepared it."""
    return getattr(prepared, "_jitquant_inputs", None)


def _rebuilt(kind: Any, tensors: Iterator[Tensor], texts: Iterator[str]) -> Any:
    def parts() -> list[Any]:
        return [_rebuilt(held, tensors, texts) for held in kind.containedTypes()]

    match kind.kind():
        case "TensorType":
            return next(tensors)
        case "OptionalType":
            return parts()[0] if next(texts) == "True" else None
        case "ListType":
            return [parts()[0] for _ in range(int(next(texts)))]
        case "DictType":
            return dict(parts() for _ in range(int(next(texts))))
        case "TupleType":
            return tuple(parts())
        case "BoolType":
            return next(texts) == "True"
        case name:
            return {"IntType": int, "FloatType": float, "StringType": str}[name](next(texts))


def kept_examples(prepared: ScriptModule) -> list[Example]:
    """In the order in which they were run."""
    sample, examples = sample_of(prepared), []
    for _, _, name, tensors, texts in sorted(sample.calls if sample is not None else [], key=lambda x: x[0]):
        parts = iter(tensors), iter(texts)
        args = [_rebuilt(argument.type, *parts) for argument in method(prepared, name).schema.arguments[1:]]
        examples.append(Example(Call(tuple(args), {}), name))
    return examples
