"""The part of a sample that a check can afford to run, with the float model's results."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from .. import _C
from ..intake.batches import MODEL_ERRORS, run_all
from ..intake.input_sample import Example
from ..torchscript import ScriptModule, optimized_execution, wrap
from .costs import Costs

# The float model's time for all samples, in the nanoseconds of `Costs`. A few are run whatever they take.
TIME, MIN_SAMPLES = 6e8, 3

Item = TypeVar("Item")


class Reference(NamedTuple):
    examples: list[Example]
    results: list[Any]
    # About a quarter of them, where a rougher figure will do.
    few: list[Example]


def spread(items: list[Item], count: int) -> list[Item]:
    count = min(count, len(items))
    return [items[(2 * i + 1) * len(items) // (2 * count)] for i in range(count)]


def count_samples(examples: list[Example]) -> int:
    return sum(x.call.samples() for x in examples)


def thinned(examples: list[Example], samples: int) -> list[Example]:
    """With about this many samples, drawn evenly from all calls."""
    rows = [(i, row) for i, example in enumerate(examples) for row in range(example.call.samples())]
    kept: dict[int, list[int]] = {}
    for index, row in spread(rows, samples):
        kept.setdefault(index, []).append(row)
    return [examples[i]._replace(call=examples[i].call.only(chosen)) for i, chosen in kept.items()]


def float_model(plan: _C.Plan) -> ScriptModule:
    """A copy, since a run may change its state."""
    return wrap(_C.copy_without(plan.module, set()))


def run_once(model: ScriptModule, examples: list[Example]) -> list[Any]:
    """Optimizing a graph takes longer than these few calls."""
    with optimized_execution(False):
        return run_all(model, examples)


def _affordable(plan: _C.Plan, examples: list[Example]) -> int:
    if count_samples(examples) <= MIN_SAMPLES:
        return MIN_SAMPLES
    return max(MIN_SAMPLES, int(TIME / max(Costs(plan, *thinned(examples, 1)).float_time(), 1)))


def _runs(fresh_model: Callable[[], ScriptModule], examples: list[Example]) -> bool:
    try:
        run_once(fresh_model(), examples)
    except MODEL_ERRORS:
        return False
    return True


def reference(plan: _C.Plan, fresh_model: Callable[[], ScriptModule], examples: list[Example]) -> Reference:
    """It has no examples if none of them runs from the model's initial state."""
    if not examples:
        return Reference([], [], [])
    try:
        chosen = thinned(examples, _affordable(plan, examples))
        few = thinned(chosen, max(MIN_SAMPLES, count_samples(chosen) // 4))
        return Reference(chosen, run_once(fresh_model(), chosen), few)
    except MODEL_ERRORS:
        pass  # The first dimension does not count samples, or a call needs the state that another one left.
    whole: list[Example] = []
    for example in spread(examples, 2 * MIN_SAMPLES):
        if _runs(fresh_model, [*whole, example]):
            whole.append(example)
    return Reference(whole, run_once(fresh_model(), whole), whole)
