"""Each layer's effect on the outputs: its error, weighted by the gradient of random output directions.

The square of such a product is on average the energy that the error has when it reaches the outputs. So a few
backward passes through the float model measure all layers at once.
"""

import collections
import dataclasses
import json
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _C
from ..fidelity import energy, named_tensors
from ..intake.input_sample import Example
from ..torchscript import ScriptModule, optimized_execution, wrap
from .outputs import as_class_scores

# Shared among the calls, each of which gets at least one.
DIRECTIONS = 4


class Probe(NamedTuple):
    """One run of a layer, or of the attention that reads its result as keys."""

    layer: int
    is_attention: bool
    signal: float
    error: Tensor
    handle: Tensor


def _taken_probes(model: ScriptModule) -> list[Probe]:
    noted = zip(model._jitquant_probes, model._jitquant_handles, strict=True)
    model._jitquant_probes, model._jitquant_handles = [], []
    return [
        Probe(max(key, -1 - key), key < 0, float(norm.detach()) ** 2, error.detach(), handle)
        for (key, norm, error), handle in noted
        if error.numel()
    ]


@dataclasses.dataclass
class Effect:
    # The energies of the layer's result, and of its error there.
    signal: float = 0
    noise: float = 0
    # The noise that it leaves in the outputs, as a share of their signal. None if no gradient reaches it.
    on_outputs: float | None = None
    # The same of the attention that reads its result as keys, which runs in int8 only while this layer does.
    of_attention: float = 0

    @property
    def own(self) -> float:
        return self.noise / self.signal if self.signal else 0

    def add(self, probe: Probe, products: Tensor, layer: _C.Layer) -> None:
        if probe.is_attention:
            self.of_attention += _reached_energy(products, 0)
        else:
            self.on_outputs = (self.on_outputs or 0) + _reached_energy(products, layer.weight.dim() - 2)


def output_gains(choices: list[_C.LayerChoice]) -> dict[int, Tensor]:
    """Of the layers that equalization has tied to the next one."""
    details = (json.loads(choice.details or "{}") for choice in choices)
    return {i: torch.tensor(x["output_gains"]) for i, x in enumerate(details) if "output_gains" in x}


def _reached_energy(products: Tensor, spatial: int) -> float:
    """The square of the sum of all products is right on average, but varies widely. Errors add up mostly
    along one position's channels and along one channel's positions, which gives many squares instead."""
    if products.dim() <= spatial + 1:
        products = products[None]
    by_sample = products.movedim(-spatial - 1, -1).reshape(len(products), -1, products.size(-spatial - 1))
    by_position, by_channel = by_sample.sum(2), by_sample.sum(1)
    steady = max(energy(by_position) + energy(by_channel) - energy(products), 0)
    total = (steady + energy(by_channel.sum(1))) / 2
    return total if math.isfinite(total) else math.inf


def _gradients(outputs: list[tuple[Tensor, float]], handles: list[Tensor], seed: int) -> tuple[Any, ...]:
    generator = torch.Generator().manual_seed(seed)
    with torch.enable_grad():
        total = torch.zeros(())
        for x, size in outputs:
            total = total + (x * (2 * torch.randint(2, x.shape, generator=generator) - 1)).sum() * size
    try:
        return torch.autograd.grad(total, handles, retain_graph=True, allow_unused=True)
    except RuntimeError:  # an op has no derivative, or the model overwrites a value that one needs
        return (None,) * len(handles)


def _weighed_outputs(
    result: Any, prefix: str, powers: Mapping[str, float], classified: Collection[str]
) -> Iterator[tuple[Tensor, float]]:
    """Each tensor whose noise counts, with the energy of its signal."""
    for name, x in named_tensors(result, prefix):
        if not (x.requires_grad and powers.get(name) and x.numel()):
            continue
        yield x, powers[name] * x.numel()
        if name in classified and (rows := as_class_scores(x)) is not None:
            top, second = rows.topk(2).values.T
            if (usual_lead := float((top - second).detach().nanmedian())) > 0:
                yield top - second, usual_lead**2 * len(rows)


def layer_effects(
    plan: _C.Plan,
    choices: list[_C.LayerChoice],
    examples: list[Example],
    powers: Mapping[str, float],
    classified: Collection[str] = (),
) -> dict[int, Effect]:
    """By the id of the first layer of each op that is quantized and runs. `powers` are as in `Scores`.

    In the `classified` outputs, noise in the lead of the top class counts too.
    """
    model, layers = wrap(_C.probe(plan, choices, output_gains(choices))), plan.layers
    directions = max(DIRECTIONS // max(len(examples), 1), 1)
    effects: dict[int, Effect] = collections.defaultdict(Effect)
    for index, example in enumerate(examples):
        with torch.enable_grad(), optimized_execution(False), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(index)
            weighed = _weighed_outputs(example.run(model), example.output_name, powers, classified)
            outputs = [(x, (signal * len(examples) * directions) ** -0.5) for x, signal in weighed]
        probes = _taken_probes(model)
        for probe in (x for x in probes if not x.is_attention):
            effects[probe.layer].signal += probe.signal
            effects[probe.layer].noise += energy(probe.error)
        for direction in range(directions if outputs and probes else 0):
            gradients = _gradients(outputs, [x.handle for x in probes], index * directions + direction)
            for probe, gradient in zip(probes, gradients, strict=True):
                if gradient is not None:
                    effects[probe.layer].add(probe, gradient * probe.error, layers[probe.layer])
    return dict(effects)
