"""`report`: what became of each layer."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..api import isa
from ..checking.target import Check
from ..torchscript import ScriptModule
from .inspection import ConvertedLayer, converted_layers
from .presentation import Bars, Presentable, Table


def labels(layers: Sequence[Any]) -> list[str]:
    """The layers of a frozen model have no paths."""
    return [layer.path or f"{layer.op} #{position}" for position, layer in enumerate(layers, 1)]


def rows_of(layers: list[ConvertedLayer]) -> list[list[int]]:
    """The positions of the layers in each row. A module's uses of one weight share a row."""
    rows: dict[tuple[Any, ...], list[int]] = collections.defaultdict(list)
    for position, layer in enumerate(layers):
        rows[(layer.path, *layer.packed) if layer.packed else (position,)].append(position)
    return list(rows.values())


@dataclasses.dataclass
class LayerReport:
    path: str
    op: str
    scheme: str
    fused_ops: list[str]
    kernel: str
    # Layers that share a packed weight count a part of it each.
    bytes: int
    methods: list[str]
    reason: str


def _check_table(check: Check) -> Table:
    figures = {
        ("samples", "d"): check.samples,
        ("target in dB", "g"): check.target_db,
        ("SQNR in dB", ".1f"): check.sqnr_db,
        ("worst sample", ".1f"): check.worst_sample_db,
        ("agreement", ".1%"): check.agreement,
        ("drop in the metric", ".4g"): check.metric_drop,
        ("tuned for", "s"): check.tuned_for,
        ("SQNR untuned", ".1f"): check.untuned_db,
    }
    shown = {column: figure for column, figure in figures.items() if figure is not None}
    return Table("Check against float", dict(shown.keys()), [tuple(shown.values())])


@dataclasses.dataclass(repr=False)
class Report(Presentable):
    """What `report` returns: a row for each layer, the instruction set that runs them, and the check."""

    isa: str
    layers: list[LayerReport]
    # What the model reached when it was converted. None if it was not checked.
    check: Check | None = None

    def _title(self) -> str:
        return "Quantized layers"

    def _tables(self) -> list[Table]:
        by_scheme = collections.defaultdict(list)
        for layer in self.layers:
            by_scheme[layer.scheme].append(layer.bytes / 1e3)
        totals = [(scheme, len(sizes), sum(sizes)) for scheme, sizes in by_scheme.items()]
        columns = dict.fromkeys(("layer", "op", "scheme", "fused", "kernel")) | {"kB": ",.1f", "notes": None}
        rows = [
            (
                label,
                x.op,
                x.scheme,
                " ".join(x.fused_ops),
                x.kernel,
                x.bytes / 1e3,
                ", ".join(filter(None, [x.reason, *x.methods])),
            )
            for label, x in zip(labels(self.layers), self.layers, strict=True)
        ]
        return [
            *([_check_table(self.check)] if self.check else []),
            Table("Schemes", {"scheme": None, "layers": "d", "kB": ",.1f"}, totals),
            Table(f"Layers ({self.isa} kernels)", columns, rows),
        ]

    def _plots(self) -> list[Bars]:
        return [Bars("Size in kB", labels(self.layers), [x.bytes / 1e3 for x in self.layers])]


def saved_bytes(packed: Any) -> int:
    leaves = torch.utils._pytree.tree_leaves(packed.__getstate__())
    return sum(leaf.nbytes for leaf in leaves if isinstance(leaf, Tensor))


def layer_reports(layers: list[ConvertedLayer]) -> list[LayerReport]:
    packed = {name: weight for layer in layers for name, weight in layer.packed.items()}
    sizes = {name: saved_bytes(weight) for name, weight in packed.items()}
    users = collections.Counter(name for layer in layers for name in layer.packed)
    return [
        LayerReport(
            layer.path,
            layer.op,
            layer.scheme,
            layer.fused_ops(),
            layer.node.kind() if layer.node is not None else f"aten::{layer.op}",
            sum(sizes[name] // users[name] for name in layer.packed) if layer.packed else layer.float_bytes,
            layer.details.get("methods", []),
            layer.reason,
        )
        for layer in layers
    ]


def report(quantized: ScriptModule) -> Report:
    """Describe each layer of a converted or loaded model, and say why any stayed in float."""
    layers = converted_layers(quantized)
    return Report(
        isa(), layer_reports([layers[row[0]] for row in rows_of(layers)]), Check.saved_in(quantized)
    )
