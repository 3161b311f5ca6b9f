"""`export_for_mobile`: a converted model as a file for a phone's runtime."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch.utils._pytree import tree_leaves

from ..fidelity import Fidelity
from ..files import atomic_path
from ..intake.batches import Call, calls, run_all, tensors_in
from ..reports.inspection import converted_layers
from ..reports.reporting import labels
from ..torchscript import ScriptModule, method, optimized_execution, wrap
from . import lite, pte, stock
from .report import Change, Check, ExportReport
from .written import Written

__all__ = ["MIN_SQNR_DB", "TARGETS", "ExportReport", "export_for_mobile", "operators_path"]

TARGETS: dict[str, Callable[[ScriptModule, Path, tuple[Any, ...] | None], Written]] = {
    "jitquant": lite.write,
    "stock": stock.write,
    "executorch": pte.write,
}
# Two int8 forms of one sensitive model may be as little as 15 dB apart. A wrong file is near 0.
MIN_SQNR_DB = 10.0
# For a model that gives only integers, such as classes.
MIN_AGREEMENT = 0.5


def operators_path(path: str | os.PathLike[str]) -> Path:
    return Path(f"{os.fspath(path)}.ops.yaml")


def _positional(model: ScriptModule, example_inputs: Any) -> Call:
    """Mobile runtimes take no keywords."""
    args, kwargs = next(calls(model, [example_inputs]))
    rest = method(model).schema.arguments[1 + len(args) :]
    while rest and rest[-1].name not in kwargs:
        rest.pop()
    return Call((*args, *(kwargs.get(x.name, x.default_value) for x in rest)), {})


def _results(model: ScriptModule, call: Call) -> list[Any]:
    """On a copy, since a model may keep state. No mobile runtime runs the JIT's optimizer."""
    with optimized_execution(False):
        return tree_leaves(run_all(wrap(lite.private_copy(model)), [call]))


def _check(want: list[Any], got: list[Any], min_sqnr_db: float) -> Check | None:
    # An undefined tensor may have become an empty one.
    want, got = ([x for x in tensors_in(results) if x.numel()] for results in (want, got))
    wanted, given = ([(x.dtype, list(x.shape)) for x in results] for results in (want, got))
    if wanted != given:
        raise RuntimeError(f"the exported model gives {given} instead of {wanted}, so nothing was written")
    if not want:
        return None
    fidelity = Fidelity()
    fidelity.add(want, got)
    if fidelity.worst_db < min_sqnr_db:
        raise RuntimeError(
            f"the exported model's SQNR against the model is {fidelity.worst_db:.1f} dB on the example"
            f" inputs, and {min_sqnr_db:g} dB are required, so nothing was written"
        )
    if not fidelity.has_floats and fidelity.worst_agreement < MIN_AGREEMENT:
        raise RuntimeError("the exported model gives other integers than the model, so nothing was written")
    is_exact = all(x.noise == 0 and x.same_answers == x.answers for x in fidelity.outputs.values())
    return Check(is_exact, fidelity.worst_db if fidelity.has_floats else None)


def export_for_mobile(
    model: ScriptModule,
    path: str | os.PathLike[str],
    ops: str = "jitquant",
    example_inputs: Any = None,
    *,
    min_sqnr_db: float = MIN_SQNR_DB,
) -> ExportReport:
    """Write `model` for a mobile runtime, and its operators to `path` + ".ops.yaml".

    The file is loaded again before it takes its place. If that or the check fails, nothing is written.

    Args:
        model: A converted model, or one loaded from a saved file. It is left as it is.
        path: The file to write, by custom a .ptl or, for ExecuTorch, a .pte.
        ops: "jitquant" for the lite interpreter with jitquant's runtime library, "stock" for the lite
            interpreter alone, or "executorch" for ExecuTorch with XNNPACK.
        example_inputs: One batch (a tensor, a tuple or a dict) on which the file is checked against the
            model. ExecuTorch needs it, and its file takes only these shapes.
        min_sqnr_db: How near the file's outputs must be to the model's.
    """
    if ops not in TARGETS:
        raise ValueError(f"ops must be one of {', '.join(map(repr, TARGETS))}, not {ops!r}")
    if math.isnan(min_sqnr_db):
        raise ValueError("min_sqnr_db must be a number of dB, not nan")
    if example_inputs is None and min_sqnr_db != MIN_SQNR_DB:
        raise ValueError("the least SQNR needs example inputs to measure on")
    if Path(path).suffix == (".ptl" if ops == "executorch" else ".pte"):
        raise ValueError(
            f"{os.fspath(path)} has the suffix of another runtime than ops={ops!r} writes for."
            " A .pte file is for 'executorch', and a .ptl file for 'jitquant' or 'stock'."
        )
    layers = converted_layers(model)
    if model._c._get_forward_hooks() or model._c._get_forward_pre_hooks():
        raise ValueError(
            "the model has forward hooks, which no mobile runtime runs."
            " Wrap it in another module before you quantize it, which compiles them into forward."
        )
    call = None if example_inputs is None else _positional(model, example_inputs)
    want = [] if call is None else _results(model, call)

    with atomic_path(path) as file, atomic_path(operators_path(path)) as listing:
        written = TARGETS[ops](model, file, None if call is None else call.copy().args)
        check = None if call is None else _check(want, tree_leaves(run_all(written.run, [call])), min_sqnr_db)
        listing.write_text("".join(f"- {name}\n" for name in written.operators) or "[]\n", encoding="utf-8")
        size = file.stat().st_size

    named = list(zip(labels(layers), layers, strict=True))
    changes = [
        Change(what, list(dict.fromkeys(name for name, x in named if not x.packed.keys().isdisjoint(packed))))
        for what, packed in written.changes.items()
    ]
    return ExportReport(
        os.fspath(path), ops, size, str(operators_path(path)), written.operators, check, changes
    )
