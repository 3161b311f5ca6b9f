"""`quantize`: from a float model and some data to a quantized model that has been checked."""

import bisect
import copy
import functools
import itertools
import math
import operator
import warnings
from collections.abc import Collection, Hashable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import torch
from torch import nn

from . import _C
from .api import QConfigDict, analyze, prepare_jit, quantize_dynamic_jit
from .fidelity import Fidelity
from .intake.batches import Call, calls, run_all
from .intake.compiling import compiled
from .numerics.weights import identity
from .post_training.schemes import higher_precision
from .post_training.tables import choose_layers_and_tables
from .qconfig import default_qconfig
from .torchscript import ScriptModule, wrap

# Below this a model counts as collapsed: its error is a quarter of its signal.
FLOOR_DB = 12.0
# The same for a model with only integer or bool outputs: a quarter of them have changed.
FLOOR_AGREEMENT = 0.75
HOLD_OUT_EVERY, MAX_HELD_OUT = 8, 4

Item = TypeVar("Item")


class AccuracyError(ValueError):
    """No choice of precisions reaches the target. `best_db` is the nearest that one came, if in dB."""

    def __init__(self, message: str, best_db: float) -> None:
        super().__init__(message)
        self.best_db = best_db


class Target(NamedTuple):
    """The least SQNR or, for a model with no float output, the least agreement."""

    least: float
    is_db: bool = True

    def score(self, fidelity: Fidelity) -> float:
        return fidelity.worst_db if self.is_db else fidelity.worst_agreement

    def text(self, score: float) -> str:
        return f"{round(score, 1):g} dB" if self.is_db else f"{score:.0%} agreement"

    def missed(self, message: str, best: float) -> AccuracyError:
        return AccuracyError(message, best if self.is_db else math.nan)


def _progress(items: Iterable[Item], description: str, total: int | None) -> Iterable[Item]:
    from tqdm.auto import tqdm

    # Shown only on a terminal or in a notebook, and only once the work has taken a while.
    return tqdm(items, description, total, leave=False, delay=2, disable=None)


def _calibrate(prepared: ScriptModule, batch_calls: Iterator[Call], total: int | None) -> list[Call]:
    """Returns the batches to check on. A single batch has to serve both ends."""
    held_out: list[Call] = []
    first: list[Call] = []
    for index, call in enumerate(_progress(batch_calls, "Calibrating", total)):
        if index % HOLD_OUT_EVERY == 1 and len(held_out) < MAX_HELD_OUT:
            held_out.append(call.copy())
        else:
            first = first or [call.copy()]
            call.run(prepared)
    return held_out or first


def _groups(layers: list[_C.Layer]) -> list[int]:
    """The id of the first layer that each moves with: one of its module or, if frozen, of its weight."""
    first: dict[Hashable, int] = {}
    return [first.setdefault(x.path or identity(layers[x.first_of_op].weight), x.id) for x in layers]


class Search:
    """Lowers one calibrated model with various groups of layers raised to a higher precision."""

    def __init__(self, model: nn.Module, prepared: ScriptModule, held_out: list[Call]) -> None:
        self._held_out, self._wanted = held_out, run_all(copy.deepcopy(model), held_out)
        self._plan = analyze(prepared)
        layers = self._plan.layers
        self._groups = _groups(layers)
        self._int8 = functools.cache(lambda equalize: choose_layers_and_tables(layers, equalize))
        self._higher = functools.cache(lambda index: higher_precision(layers[index]))

    def convert(self, raised: Collection[int]) -> ScriptModule:
        # Equalization ties two layers together, so it cannot stay when single ones move.
        int8 = self._int8(not raised)
        choices = [self._higher(i) if group in raised else int8[i] for i, group in enumerate(self._groups)]
        return wrap(_C.lower(self._plan, choices))

    def measure(self, raised: Collection[int], batches: int | None = None) -> Fidelity:
        fidelity = Fidelity()
        for want, got in zip(
            self._wanted, run_all(self.convert(raised), self._held_out[:batches]), strict=False
        ):
            fidelity.add(want, got)
        return fidelity

    def fewest_to_raise(self, target: Target, already: set[int]) -> set[int]:
        everything = set(self._groups)
        best = target.score(self.measure(everything))
        if best < target.least:
            cure = (
                "Lower min_sqnr_db." if target.is_db else "Return scores, or use prepare_jit and convert_jit."
            )
            raise target.missed(
                f"the model reaches only {target.text(best)} of the {target.text(target.least)} required,"
                f" even with every layer in fp16 or float. {cure}",
                best,
            )
        rest = sorted(everything - already)
        ranking = _progress(rest, "Ranking layers", len(rest))
        alone = {group: target.score(self.measure(everything - {group}, batches=1)) for group in ranking}
        by_harm = sorted(alone, key=alone.__getitem__)

        def is_enough(count: int) -> bool:
            return target.score(self.measure(already.union(by_harm[:count]))) >= target.least

        return already.union(by_harm[: bisect.bisect_left(range(1, len(by_harm)), True, key=is_enough) + 1])


def _rounds(model: ScriptModule, batch_calls: Iterator[Call]) -> list[Iterator[Call]]:
    """The batches of each calibration. A lone one is first split, so that a part of it can be held out."""
    head = [call.copy() for call in itertools.islice(batch_calls, 2)]
    if not head:
        raise ValueError("batches is empty. Pass some, or pass None to quantize dynamically.")
    halves = head[0].halves() if len(head) == 1 else []
    if halves:
        try:
            run_all(copy.deepcopy(model), halves)
        except (RuntimeError, IndexError, torch.jit.Error):  # the first dimension does not count samples
            return [iter(head)]
        return [iter(halves), iter(head)]
    return [itertools.chain(head, batch_calls)]


def _target(fidelity: Fidelity, min_sqnr_db: float | None) -> Target:
    if min_sqnr_db is None:
        return Target(FLOOR_DB) if fidelity.has_floats else Target(FLOOR_AGREEMENT, is_db=False)
    if not fidelity.has_floats:
        raise ValueError(
            "min_sqnr_db needs a floating-point output that keeps its shape when quantized, and the model"
            " has none"
        )
    return Target(min_sqnr_db)


def _warn_if_all_float(converted: ScriptModule) -> None:
    layers = converted._jitquant_layers
    if all(layer["scheme"] == "float" for layer in layers):
        first_of_reason = {x["reason"]: x["path"] or x["op"] for x in reversed(layers)}
        reasons = "; ".join(f"{name!r}: {reason}" for reason, name in reversed(first_of_reason.items()))
        none = "the model calls no linear, convolution, recurrent or embedding layer"
        warnings.warn(f"no layer was quantized ({reasons or none}).", stacklevel=4)


@torch.no_grad()
def quantize(
    model: nn.Module,
    batches: Iterable[Any] | None = None,
    *,
    min_sqnr_db: float | None = None,
    qconfig_dict: QConfigDict | None = None,
) -> ScriptModule:
    """Quantize a model, and check the result against it on batches that calibration did not see.

    Args:
        model: A module in eval mode. Unless it is a ScriptModule, it is scripted or else traced.
        batches: Tensors, tuples of arguments or dicts of keyword arguments, or a DataLoader. Items
            past the parameters of forward, keys that it does not take, and "label(s)" are dropped.
            Without batches the model is quantized dynamically, and cannot be checked.
        min_sqnr_db: The least signal-to-noise ratio of any output. The most harmful layers move to
            fp16 or float until it holds. The default of 12 dB only rules out a collapse. A model with
            only integer or bool outputs must instead keep 75% of them.
        qconfig_dict: As for `prepare_jit`.

    Raises:
        AccuracyError: If no quantized model reaches the target.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"the model must be a torch.nn.Module, not a {type(model).__name__}")
    if min_sqnr_db is not None and math.isnan(min_sqnr_db):
        raise ValueError("min_sqnr_db must be a number of dB, not nan")
    qconfigs = {"": default_qconfig} if qconfig_dict is None else qconfig_dict
    if batches is None:
        if min_sqnr_db is not None:
            raise ValueError("min_sqnr_db needs batches to measure on")
        original, _ = compiled(model, iter([]))
        result = quantize_dynamic_jit(original, qconfigs)
        _warn_if_all_float(result)
        return result

    original, batch_calls = compiled(model, calls(model, batches))
    total = operator.length_hint(batches) or None
    raised: set[int] = set()
    shortfall: AccuracyError | None = None
    for round_calls in _rounds(original, batch_calls):
        prepared = prepare_jit(original, qconfigs)
        search = Search(original, prepared, _calibrate(prepared, round_calls, total))
        first_try = search.measure(raised)
        target = _target(first_try, min_sqnr_db)
        if (score := target.score(first_try)) < target.least:
            raised = search.fewest_to_raise(target, raised)
            shortfall = target.missed(
                f"only the float model reaches {target.text(target.least)}. In int8 it reaches"
                f" {target.text(score)}.",
                score,
            )
    if not first_try.outputs:
        warnings.warn(
            "the quantized model could not be checked: it returns no tensor that has elements and the same"
            " shape as in float. Check its results yourself.",
            stacklevel=3,
        )
    # Lowered afresh, since checking may have changed the state of a model that keeps any.
    result = search.convert(raised)
    if shortfall and all(layer["scheme"] == "float" for layer in result._jitquant_layers):
        raise shortfall
    _warn_if_all_float(result)
    return result
