"""Calibrates on batches that can be read only once, and holds out an even sample of them."""

import copy
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from ..progress import Show
from ..torchscript import ScriptModule
from .batches import MODEL_ERRORS, Call, run_all, tensors_in
from .input_sample import MAX_BYTES, MAX_CALLS, MIN_CALLS, rank_of

SHARE = 0.2
MIN_SAMPLES_TO_SPLIT = 4


class Rest(NamedTuple):
    first: Call
    held_out: list[Call]


def _split(model: ScriptModule, call: Call) -> list[Call]:
    """A lone batch as two, of which the second has every fourth sample."""
    rows = range(call.samples())
    if len(rows) < MIN_SAMPLES_TO_SPLIT:
        return [call]
    parts = [call.only([i for i in rows if (i % 4 == 1) == is_held]) for is_held in (False, True)]
    try:
        run_all(copy.deepcopy(model), parts)
    except MODEL_ERRORS:  # the first dimension does not count samples
        return [call]
    return parts


def _is_too_much(calls: list[Call]) -> bool:
    size = sum(x.numel() * x.element_size() for x in tensors_in([tuple(call) for call in calls]))
    return len(calls) > MAX_CALLS or (len(calls) > MIN_CALLS and size > MAX_BYTES)


def calibrate_on_most(
    model: ScriptModule, prepared: ScriptModule, calls: Iterator[Call], total: int, show: Show
) -> Rest:
    """`total` is the number of batches, or 0 if that is not known."""
    head = [call.copy() for call in itertools.islice(calls, 2)]
    if not head:
        raise ValueError("batches is empty. Pass some, or pass None to quantize dynamically.")
    held: dict[int, Call] = {}
    # The second batch has the least rank, so one is always held and one is not.
    for index, call in enumerate(
        itertools.chain(head if len(head) > 1 else _split(model, head[0]), calls), -1
    ):
        show(f"Calibrating on batch {index + 2}" + (f" of {total}" if total > 1 else ""))
        if rank_of(index) < SHARE:
            held[index] = call.copy()
            while _is_too_much(list(held.values())):
                held.pop(max(held, key=rank_of)).run(prepared)
        else:
            call.run(prepared)
    return Rest(head[0], list(held.values()))
