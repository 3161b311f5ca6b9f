"""`quantize`: from a float model and some data to a quantized model that has been checked."""

import copy
import math
import operator
import warnings
from collections.abc import Iterable
from typing import Any

import torch

from .api import QConfigDict, analyze, prepare, quantize_without_data
from .checking.examples import run_once
from .checking.ladder import Ladder, Raised
from .checking.search import Search, is_all_float
from .checking.target import DEFAULT_DB, Check, Metric, Target
from .checking.tuning import Tuning
from .intake.batches import calls
from .intake.compiling import FloatModel, as_module, compiled
from .intake.holding_out import Rest, calibrate_on_most
from .intake.input_sample import Example, kept_examples
from .progress import Show, progress
from .qconfig import default_qconfig
from .torchscript import ScriptModule, wrap


class AccuracyError(ValueError):
    """No choice of precisions reaches the target. `best_db` is the nearest that one came, if in dB."""

    def __init__(self, message: str, best_db: float) -> None:
        super().__init__(message)
        self.best_db = best_db


def _warn_if_all_float(converted: ScriptModule) -> None:
    if is_all_float(converted):
        layers = converted._jitquant_layers
        first_of_reason = {x["reason"]: x["path"] or x["op"] for x in reversed(layers)}
        reasons = "; ".join(f"{name!r}: {reason}" for reason, name in reversed(first_of_reason.items()))
        none = "the model calls no linear, convolution, recurrent or embedding layer"
        warnings.warn(f"no layer was quantized ({reasons or none}).", stacklevel=5)


def _require_target(search: Search, raised: Raised, target: Target) -> None:
    """The float model does not count as a way to reach it."""
    result = search.trial(raised)
    quantized = [trial for trial in search.trials.values() if not trial.is_float]
    if quantized and (result.margin < 0 or result.is_float):
        best = max(quantized, key=lambda trial: trial.margin).check
        cure = "Allow a greater max_drop" if target.metric else "Lower min_sqnr_db, or pass your own metric"
        raise AccuracyError(
            f"no quantized model reaches all of the {target} required: the best gives {best}. {cure}.",
            math.nan if best.sqnr_db is None else best.sqnr_db,
        )


def _checked(
    model: ScriptModule, prepared: ScriptModule, rest: Rest, target: Target, has_own_target: bool, show: Show
) -> ScriptModule:
    """Searches on batches that calibration has not seen, adds them to it, and checks the final weights."""

    def search(examples: list[Example], target: Target) -> Search:
        show("Fitting the weights")
        ladder = Ladder(analyze(prepared), lambda layer: True)
        return Search(ladder, lambda: copy.deepcopy(model), examples, target, show)

    unseen, rungs = list(map(Example, rest.held_out)), {}
    # The user's metric has its own data.
    if unseen and target.least_db is not None:
        early = search(unseen, Target(target.least_db))
        raised = early.reaching_target({})
        _require_target(early, raised, Target(target.least_db))
        rungs = early.ladder.by_layer(raised)
        del early
    show("Calibrating on the batches that were held out")
    run_once(prepared, unseen)

    final = search(kept_examples(prepared) or unseen or [Example(rest.first)], target)
    raised = final.reaching_target(final.ladder.by_group(rungs))
    _require_target(final, raised, target)
    raised = final.spending_spare_time(raised)
    return wrap(final.result(raised, Tuning(final, raised, has_own_target).grades()))


def _target(min_sqnr_db: float | None, metric: Metric | None, max_drop: float) -> Target:
    if min_sqnr_db is not None and math.isnan(min_sqnr_db):
        raise ValueError("min_sqnr_db must be a number of dB, not nan")
    if metric is not None and not callable(metric):
        raise TypeError(f"metric must be a function that scores a model, not a {type(metric).__name__}")
    if not max_drop >= 0:
        raise ValueError(f"max_drop must be zero or more, in the units of the metric, not {max_drop!r}")
    return Target(DEFAULT_DB if min_sqnr_db is None and metric is None else min_sqnr_db, metric, max_drop)


@torch.inference_mode(False)  # the search takes gradients
@torch.no_grad()
def quantize(
    model: FloatModel,
    batches: Iterable[Any] | None = None,
    *,
    min_sqnr_db: float | None = None,
    qconfig_dict: QConfigDict | None = None,
    metric: Metric | None = None,
    max_drop: float = 0.01,
) -> ScriptModule:
    """Quantize a model, check it against the original, and raise the precision of the layers that need it.

    Args:
        model: A module in eval mode. Unless it is a ScriptModule, it is scripted or else traced. Or
            a torch.export program, or the path of a .pt2 or TorchScript file, which can run code as it loads.
        batches: Tensors, tuples of arguments or dicts of keyword arguments, or a DataLoader. Items
            past the parameters of forward, keys that it does not take, and "label(s)" are dropped.
            Without batches all scales are found at run time, and the model cannot be checked.
        min_sqnr_db: The least signal-to-noise ratio of any output about its mean. No sample may be 10 dB
            below it, and 90% of classes and integers must stay. The default is 20, unless there is a metric.
        qconfig_dict: As for `prepare_jit`.
        metric: Scores a ScriptModule on your own task, higher being better. It is called for the float
            model and for each quantized one that is tried.
        max_drop: How far that score may fall below the float model's, in its own units.

    Raises:
        AccuracyError: If no quantized model reaches the target.
    """
    target = _target(min_sqnr_db, metric, max_drop)
    qconfigs = {"": default_qconfig} if qconfig_dict is None else qconfig_dict
    if batches is None and (min_sqnr_db is not None or metric):
        raise ValueError(f"{'metric' if metric else 'min_sqnr_db'} needs batches to measure on")
    with progress() as show:
        show("Compiling")
        module = as_module(model)
        original, batch_calls = compiled(module, iter([]) if batches is None else calls(module, batches))
        show("Converting")
        if batches is None:
            result = quantize_without_data(original, qconfigs)
        else:
            prepared = wrap(prepare(original, qconfigs, always_samples=True))
            rest = calibrate_on_most(original, prepared, batch_calls, operator.length_hint(batches), show)
            result = _checked(original, prepared, rest, target, min_sqnr_db is not None, show)
    check = Check.saved_in(result)
    if min_sqnr_db is not None and check is None:
        raise ValueError("min_sqnr_db needs an output that is a tensor with elements, and the model has none")
    if batches is not None and check is None:
        warnings.warn(
            "the quantized model could not be checked: it returns no tensor, or only empty ones or zeros."
            " Check its results yourself, or pass a metric.",
            stacklevel=4,
        )
    _warn_if_all_float(result)
    return result
