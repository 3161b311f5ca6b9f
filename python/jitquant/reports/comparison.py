"""`compare`: error, latency and size of a quantized model beside its float original."""

import collections
import copy
import dataclasses
import io
import itertools
import statistics
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from ..fidelity import Fidelity
from ..intake.batches import Call, calls, run_all
from ..intake.compiling import compiled
from ..intake.tracing import cause
from ..torchscript import ScriptModule, save
from .inspection import ConvertedLayer, converted_layers
from .layer_errors import LayerErrors
from .presentation import Bars, Presentable, Table
from .reporting import labels, rows_of
from .timing import latencies_ms, weight_latencies_ms


@dataclasses.dataclass
class OutputComparison:
    name: str
    # None for integers and bools.
    sqnr_db: float | None
    # For those, the share that is equal. For a float matrix, the share of rows with the same top class.
    agreement: float | None


@dataclasses.dataclass
class LayerComparison:
    path: str
    op: str
    scheme: str
    # Of this layer alone, given the input that it has in the float model.
    sqnr_db: float | None
    # Layers that run as one op count a part of its time each.
    latency_ms: float | None


@dataclasses.dataclass
class Cost:
    latency_ms: float
    bytes: int


@dataclasses.dataclass(repr=False)
class Comparison(Presentable):
    """What `compare` returns: the cost of each model, and the error of each output and layer."""

    original: Cost
    quantized: Cost
    threads: int
    outputs: list[OutputComparison]
    layers: list[LayerComparison]

    def _title(self) -> str:
        return "Quantized against float"

    def _tables(self) -> list[Table]:
        before, after = self.original, self.quantized
        costs = [
            ("latency in ms", before.latency_ms, after.latency_ms, before.latency_ms / after.latency_ms),
            ("size in MB", before.bytes / 1e6, after.bytes / 1e6, before.bytes / after.bytes),
        ]
        return [
            Table(
                f"Cost (first batch, threads: {self.threads})",
                {"": None, "float": ",.3f", "quantized": ",.3f", "ratio": ".2f"},
                costs,
            ),
            Table(
                "Outputs",
                {"output": None, "SQNR in dB": ".1f", "agreement": ".1%"},
                [dataclasses.astuple(output) for output in self.outputs],
            ),
            Table(
                "Layers",
                {"layer": None, "op": None, "scheme": None, "own SQNR in dB": ".1f", "ms": ".3f"},
                [
                    (label, *dataclasses.astuple(layer)[1:])
                    for label, layer in zip(labels(self.layers), self.layers, strict=True)
                ],
            ),
        ]

    def _plots(self) -> list[Bars]:
        paths = labels(self.layers)
        errors = [None if x.sqnr_db is None else 100 * 10 ** (-x.sqnr_db / 20) for x in self.layers]
        return [
            Bars("Own error, in % of the layer's output", paths, errors),
            Bars("Time in ms", paths, [layer.latency_ms for layer in self.layers]),
        ]


def _cost(model: ScriptModule, call: Call) -> Cost:
    file = io.BytesIO()
    save(model, file)
    return Cost(statistics.median(latencies_ms(model, call)), file.getbuffer().nbytes)


def _layer_latencies(model: ScriptModule, layers: list[ConvertedLayer], call: Call) -> list[float | None]:
    times = weight_latencies_ms(model, call)
    users = collections.Counter(name for layer in layers for name in layer.packed)
    parts = [[times[name] / users[name] for name in layer.packed if name in times] for layer in layers]
    return [sum(part) if part else None for part in parts]


@torch.no_grad()
def compare(float_model: nn.Module, quantized: ScriptModule, batches: Iterable[Any]) -> Comparison:
    """Run both models on `batches`, which are as for `quantize`. Latency is that of the first batch."""
    converted_layers(quantized)  # refuses a float model before any work is done
    original, batch_calls = compiled(float_model, calls(float_model, batches))
    first = next(batch_calls, None)
    if first is None:
        raise ValueError("batches is empty")
    first = first.copy()
    # Copies, since running a model may change its state.
    original, quantized = copy.deepcopy(original), copy.deepcopy(quantized)

    errors, fidelity = LayerErrors(original), Fidelity()
    for index, call in enumerate(itertools.chain([first], batch_calls)):
        try:
            fidelity.add(*run_all(original, [call]), *run_all(quantized, [call]))
            errors.observe(call)
        except (RuntimeError, ValueError, torch.jit.Error) as error:
            if "NaN" not in cause(error):
                raise
            raise ValueError(
                f"batch {index} brings NaN or inf to a layer, so no error can be measured. Leave it out."
            ) from error

    sites = converted_layers(quantized)
    site_db, rows = errors.sqnr_db(sites), rows_of(sites)
    layers = [sites[row[0]] for row in rows]
    worst_db = [min((db for i in row if (db := site_db[i]) is not None), default=None) for row in rows]
    figures = zip(layers, worst_db, _layer_latencies(quantized, layers, first), strict=True)
    return Comparison(
        _cost(original, first),
        _cost(quantized, first),
        torch.get_num_threads(),
        [
            OutputComparison(name, output.sqnr_db, output.agreement)
            for name, output in fidelity.outputs.items()
        ],
        [LayerComparison(layer.path, layer.op, layer.scheme, db, ms) for layer, db, ms in figures],
    )
