"""The precisions that each layer of a plan can take, and which layers must move together."""

import collections
import functools
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

from .. import _C
from ..numerics.weights import identity
from ..post_training.choices import Choices, Tuned
from ..post_training.precise import float_choice
from ..post_training.schemes import higher_precision
from .effects import output_gains

# The rungs above a layer's first choice. For a convolution that is not pointwise, both are float.
HIGHER, FLOAT = 1, 2

# The rung of each group that is raised. A group is named by the id of one of its layers.
Raised = Mapping[int, int]


def is_open(layer: _C.LayerInfo) -> bool:
    """Whether its settings leave its precision to jitquant."""
    settings = layer.settings
    bits = settings.embedding_bits if layer.kind == _C.LayerKind.TABLE else settings.weight_bits
    return settings.leaves_choice and bits == 8 and not settings.embeddings_only


def _ties(layers: list[_C.Layer], choices: list[_C.LayerChoice]) -> Iterator[tuple[int, int]]:
    """Layers of one op or one weight, and two convolutions whose weights equalization has scaled."""
    equalized, first_users = output_gains(choices), dict[Hashable, int]()
    for layer in layers:
        yield layer.id, layer.first_of_op
        yield layer.id, first_users.setdefault(identity(layer.weight), layer.id)
        if layer.producer is not None and layer.producer in equalized:
            yield layer.id, layer.producer


def _groups(layers: list[_C.Layer], choices: list[_C.LayerChoice]) -> dict[int, list[int]]:
    groups = {layer.id: [layer.id] for layer in layers}
    group_of = list(groups)
    for tie in _ties(layers, choices):
        kept, joined = sorted(group_of[i] for i in tie)
        if kept != joined:
            for member in groups[joined]:
                group_of[member] = kept
            groups[kept] += groups.pop(joined)
    return groups


class Ladder:
    def __init__(self, plan: _C.Plan, may_move: Callable[[_C.Layer], bool]) -> None:
        self._whole, self.int8 = plan, Choices(plan.layers)
        self._merged, self._first, self._parts = _C.with_parts(plan, self.int8.listed({}))
        # The parts of a merged layer are measured and raised each alone: often only one does harm.
        self.plan = _C.separate(self._merged, self._parts)
        self.layers = self.plan.layers
        groups = _groups(self.layers, self._first)
        # The layers of each group that is quantized and may move.
        self.groups = {
            name: ids
            for name, ids in groups.items()
            if all(may_move(self.layers[i]) and i not in self._parts for i in ids)
            and not all(isinstance(self._first[i].format, _C.KeepFloat) for i in ids)
        }
        self._higher = functools.cache(lambda twin: higher_precision(self.layers[twin]))

    def _choice(self, index: int, rung: int) -> _C.LayerChoice:
        first = self._first[index]
        if isinstance(first.format, _C.KeepFloat) or (rung == HIGHER and isinstance(first.format, _C.Fp16)):
            return first
        if rung == HIGHER:
            return self._higher(self.layers[index].twin)
        return float_choice("rounding it cost too much accuracy")

    def choices(self, raised: Raised, tuned: Tuned | None = None) -> list[_C.LayerChoice]:
        choices = _C.with_parts(self._whole, self.int8.listed(tuned))[1] if tuned else list(self._first)
        for group, rung in raised.items():
            for index in self.groups[group]:
                choices[index] = self._choice(index, rung)
        return choices

    def lower(self, raised: Raised, tuned: Tuned | None = None, debug: bool = False) -> Any:
        moved = self.by_layer(raised).keys()
        apart = {whole: parts for whole, parts in self._parts.items() if not moved.isdisjoint(parts)}
        return _C.lower(_C.separate(self._merged, apart), self.choices(raised, tuned), debug)

    def tunable_layers(self, raised: Raised) -> dict[int, list[int]]:
        """For each weight that can be tuned, the layers and parts of layers that are left to run with it."""
        moved, users = self.by_layer(raised), collections.defaultdict[int, list[int]](list)
        for layer in self._whole.layers:
            if layer.twin in self.int8.cpus:
                users[layer.twin] += [i for i in self._parts.get(layer.id, [layer.id]) if i not in moved]
        return users

    def all_raised(self, raised: Raised, rung: int) -> Raised:
        """Groups whose formats that rung does not change stay where they are."""
        old, new = self.choices(raised), self.choices(dict.fromkeys(self.groups, rung))
        changes = (
            g
            for g, ids in self.groups.items()
            if any(type(old[i].format) is not type(new[i].format) for i in ids)
        )
        return {**raised, **{group: max(rung, raised.get(group, 0)) for group in changes}}

    def by_layer(self, raised: Raised) -> dict[int, int]:
        return {index: rung for group, rung in raised.items() for index in self.groups[group]}

    def by_group(self, rungs: Mapping[int, int]) -> Raised:
        """Undoes `by_layer`, also that of another calibration of the model, whose ties may differ."""
        rung_of = collections.defaultdict(int, rungs)
        return {name: rung for name, ids in self.groups.items() if (rung := max(rung_of[i] for i in ids))}
