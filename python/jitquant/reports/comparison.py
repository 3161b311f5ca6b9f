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

from ..fidelity import Fidelity, decibels
from ..intake.batches import Call, calls, run_all
from ..intake.compiling import FloatModel, as_module, compiled
from ..intake.tracing import cause
from ..torchscript import ScriptModule, save
from .inspection import ConvertedLayer, converted_layers
from .layer_errors import LayerError, LayerErrors
from .presentation import Bars, Presentable, Table
from .reporting import labels, rows_of, saved_bytes
from .timing import OpTime, latencies_ms, op_latencies_ms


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
    # An estimate of the outputs' SQNR, about their means, if only this layer were quantized.
    effect_db: float | None


@dataclasses.dataclass
class OpComparison:
    """The ops of one kind that use no quantized weight."""

    op: str
    # Whether they are torch's own.
    stayed_float: bool
    count: int
    latency_ms: float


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
    other_ops: list[OpComparison]
    # The share of samples that some convolution ran on its slower path. None if none has such a path.
    refitted: float | None

    def _title(self) -> str:
        return "Quantized against float"

    def _tables(self) -> list[Table]:
        before, after = self.original, self.quantized
        costs = [
            ("latency in ms", before.latency_ms, after.latency_ms, before.latency_ms / after.latency_ms),
            ("size in MB", before.bytes / 1e6, after.bytes / 1e6, before.bytes / after.bytes),
        ]
        slower = "" if self.refitted is None else f", samples on a slower path: {self.refitted:.1%}"
        in_float = sum(x.latency_ms for x in self.other_ops if x.stayed_float)
        return [
            Table(
                f"Cost (first batch, threads: {self.threads}){slower}",
                {"": None, "float": ",.3f", "quantized": ",.3f", "ratio": ".2f"},
                costs,
            ),
            Table(
                "Outputs",
                {"output": None, "SQNR in dB": ".1f", "agreement": ".1%"},
                [dataclasses.astuple(output) for output in self.outputs],
            ),
            Table(
                f"Time outside quantized layers ({in_float:.3f} ms in ops that stayed float)",
                {"op": None, "count": "d", "ms": ".3f"},
                [(x.op, x.count, x.latency_ms) for x in self.other_ops],
            ),
            Table(
                "Layers",
                dict.fromkeys(("layer", "op", "scheme"))
                | {"own SQNR in dB": ".1f", "effect in dB": ".1f", "ms": ".3f"},
                [
                    (label, x.op, x.scheme, x.sqnr_db, x.effect_db, x.latency_ms)
                    for label, x in zip(labels(self.layers), self.layers, strict=True)
                ],
            ),
        ]

    def _plots(self) -> list[Bars]:
        paths = labels(self.layers)
        errors = Bars(
            "Own error, in % of the layer's output", paths, [_percent(x.sqnr_db) for x in self.layers]
        )
        effects = Bars(
            "Effect, in % of the model's outputs", paths, [_percent(x.effect_db) for x in self.layers]
        )
        return [
            effects if effects.shown() else errors,
            Bars("Time in ms", paths, [layer.latency_ms for layer in self.layers]),
        ]


def _percent(db: float | None) -> float | None:
    return None if db is None else 100 * 10 ** (-db / 20)


def _cost(model: ScriptModule, call: Call) -> Cost:
    file = io.BytesIO()
    save(model, file)
    return Cost(statistics.median(latencies_ms(model, call)), file.getbuffer().nbytes)


def _other_ops(ops: list[OpTime]) -> list[OpComparison]:
    """The slowest first."""
    times = collections.defaultdict(list)
    for op in ops:
        if not op.weights:
            times[op.op].append(op.ms)
    kinds = [OpComparison(op, not op.startswith("jitquant::"), len(ms), sum(ms)) for op, ms in times.items()]
    return sorted(kinds, key=lambda x: -x.latency_ms)


def _layer_comparison(layer: ConvertedLayer, uses: list[LayerError], ms: float | None) -> LayerComparison:
    own_db = min((x.own_db for x in uses if x.own_db is not None), default=None)
    effects = [x.effect for x in uses if x.effect is not None]
    effect_db = decibels(1, sum(effects)) if effects else None
    return LayerComparison(layer.path, layer.op, layer.scheme, own_db, ms, effect_db)


def _layer_latencies(layers: list[ConvertedLayer], ops: list[OpTime]) -> list[float | None]:
    """An op's weights get parts of its time by their sizes."""
    sizes = {name: saved_bytes(weight) for layer in layers for name, weight in layer.packed.items()}
    times: dict[str, float] = collections.defaultdict(float)
    for op in ops:
        for name in op.weights:
            times[name] += op.ms * sizes[name] / sum(sizes[other] for other in op.weights)
    users = collections.Counter(name for layer in layers for name in layer.packed)
    parts = [[times[name] / users[name] for name in layer.packed if name in times] for layer in layers]
    return [sum(part) if part else None for part in parts]


@torch.inference_mode(False)  # effects take gradients
@torch.no_grad()
def compare(float_model: FloatModel, quantized: ScriptModule, batches: Iterable[Any]) -> Comparison:
    """Run both models on `batches`, which are as for `quantize`. Latency is that of the first batch."""
    converted_layers(quantized)  # refuses a float model before any work is done
    module = as_module(float_model)
    original, batch_calls = compiled(module, calls(module, batches))
    first = next(batch_calls, None)
    if first is None:
        raise ValueError("batches is empty")
    first = first.copy()
    # Copies, since running a model may change its state.
    original, quantized = copy.deepcopy(original), copy.deepcopy(quantized)

    errors, fidelity = LayerErrors(original), Fidelity()
    refits: list[tuple[int, int]] = []
    for index, call in enumerate(itertools.chain([first], batch_calls)):
        try:
            torch.ops.jitquant.count_refits()
            fidelity.add(*run_all(original, [call]), *run_all(quantized, [call]))
            refits.append(torch.ops.jitquant.count_refits())
            errors.observe(call)
        except (RuntimeError, ValueError, torch.jit.Error) as error:
            if "NaN" not in cause(error):
                raise
            raise ValueError(
                f"batch {index} brings NaN or inf to a layer, so no error can be measured. Leave it out."
            ) from error

    refitted, samples = map(sum, zip(*refits, strict=True))
    sites = converted_layers(quantized)
    site_errors, rows = errors.of(sites), rows_of(sites)
    layers, ops = [sites[row[0]] for row in rows], op_latencies_ms(quantized, first)
    uses = [[site_errors[i] for i in row] for row in rows]
    return Comparison(
        _cost(original, first),
        _cost(quantized, first),
        torch.get_num_threads(),
        [
            OutputComparison(name, output.sqnr_db, output.agreement)
            for name, output in fidelity.outputs.items()
        ],
        list(map(_layer_comparison, layers, uses, _layer_latencies(layers, ops))),
        _other_ops(ops),
        refitted / samples if samples else None,
    )
