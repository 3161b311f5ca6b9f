"""`quantize`: from a float model and some data to a quantized model that has been checked."""

import bisect
import copy
import itertools
import operator
from collections.abc import Collection, Iterable, Iterator
from typing import Any, TypeVar

import torch
from torch import nn

from . import _C
from .api import QConfigDict, convert_with, prepare_dynamic_jit, prepare_jit
from .batches import Call, calls, run_all
from .compiling import compiled
from .fidelity import Fidelity
from .qconfig import default_qconfig
from .schemes import higher_precision
from .tables import choose_layers_and_tables
from .torchscript import ScriptModule

# Below this a model counts as collapsed: its error is a quarter of its signal.
FLOOR_DB = 12.0
HOLD_OUT_EVERY, MAX_HELD_OUT = 8, 4

Item = TypeVar("Item")


class AccuracyError(ValueError):
    """No choice of precisions reaches the target. `best_db` is the nearest that one came."""

    def __init__(self, message: str, best_db: float) -> None:
        super().__init__(message)
        self.best_db = best_db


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


class Search:
    """Converts one calibrated model with various layers raised to a higher precision."""

    def __init__(self, model: nn.Module, prepared: ScriptModule, held_out: list[Call]) -> None:
        self._prepared, self._held_out = prepared, held_out
        self._wanted = run_all(copy.deepcopy(model), held_out)
        self._int8: dict[bool, list[_C.LayerChoice]] = {}
        self.paths: list[str] = []

    def convert(self, raised: Collection[str]) -> ScriptModule:
        def choose(layers: list[_C.Layer]) -> list[_C.LayerChoice]:
            # Equalization ties two layers together, so it cannot stay when single ones move.
            equalize = not raised
            if equalize not in self._int8:
                self._int8[equalize] = choose_layers_and_tables(layers, equalize)
            self.paths = list(dict.fromkeys(layer.observer.path for layer in layers))
            pairs = zip(layers, self._int8[equalize], strict=True)
            return [
                higher_precision(layer) if layer.observer.path in raised else int8 for layer, int8 in pairs
            ]

        return convert_with(self._prepared, choose)

    def measure(self, raised: Collection[str], batches: int | None = None) -> Fidelity:
        fidelity = Fidelity()
        for want, got in zip(
            self._wanted, run_all(self.convert(raised), self._held_out[:batches]), strict=False
        ):
            fidelity.add(want, got)
        return fidelity

    def fewest_to_raise(self, target_db: float) -> list[str]:
        best = self.measure(self.paths).worst_db
        if best < target_db:
            raise AccuracyError(
                f"the model reaches only {best:.1f} dB of the {target_db:g} dB required, even with every"
                " layer in fp16 or float. Lower min_sqnr_db. If the model was traced, check that its control"
                " flow does not depend on its input.",
                best,
            )
        everything = set(self.paths)
        ranking = _progress(self.paths, "Ranking layers", len(self.paths))
        alone = {path: self.measure(everything - {path}, batches=1).worst_db for path in ranking}
        by_harm = sorted(alone, key=alone.__getitem__)
        counts = range(1, len(by_harm))
        enough = bisect.bisect_left(
            counts, True, key=lambda count: self.measure(by_harm[:count]).worst_db >= target_db
        )
        return by_harm[: enough + 1]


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
            fp16 or float until it holds. The default of 12 dB only rules out a collapse.
        qconfig_dict: As for `prepare_jit`.

    Raises:
        AccuracyError: If no quantized model reaches the target.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"the model must be a torch.nn.Module, not a {type(model).__name__}")
    qconfigs = {"": default_qconfig} if qconfig_dict is None else qconfig_dict
    if batches is None:
        if min_sqnr_db is not None:
            raise ValueError("min_sqnr_db needs batches to measure on")
        return convert_with(prepare_dynamic_jit(compiled(model, None), qconfigs), choose_layers_and_tables)

    batch_calls = calls(model, batches)
    example = next(batch_calls, None)
    if example is None:
        raise ValueError("batches is empty. Pass some, or pass None to quantize dynamically.")
    prepared = prepare_jit(compiled(model, example), qconfigs)
    total = operator.length_hint(batches) or None
    search = Search(model, prepared, _calibrate(prepared, itertools.chain([example], batch_calls), total))
    first_try = search.measure(())
    if min_sqnr_db is not None and not first_try.outputs:
        raise ValueError("min_sqnr_db needs a floating-point output to measure, and the model has none")
    target_db = FLOOR_DB if min_sqnr_db is None else min_sqnr_db
    # Converted afresh, since checking may have changed the state of a model that keeps any.
    result = search.convert(() if first_try.worst_db >= target_db else search.fewest_to_raise(target_db))
    if first_try.worst_db < target_db and all(
        layer["scheme"] == "float" for layer in result._jitquant_layers
    ):
        raise AccuracyError(
            f"only the float model reaches {target_db:g} dB. In int8 it reaches {first_try.worst_db:.1f} dB.",
            first_try.worst_db,
        )
    return result
