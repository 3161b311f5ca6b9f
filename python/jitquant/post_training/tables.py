"""The choice of how each embedding table is stored."""

import itertools
from collections.abc import Hashable

from .. import _C
from ..numerics.weights import identity, round_to_fp16
from ..qconfig import TABLE_OPS
from .schemes import choose_layers

# The smallest tables, such as those of positions, stay float while they make up this share of the weights.
FLOAT_SHARE = 0.01


def _sharing_key(layer: _C.Layer) -> Hashable:
    return identity(layer.weight), layer.observer.is_fp16, layer.observer.embedding_bits


def _small_tables(layers: list[_C.Layer], tables: list[_C.Layer]) -> set[Hashable]:
    budget = FLOAT_SHARE * sum({identity(x.weight): x.weight.numel() for x in layers}.values())
    sizes = {identity(x.weight): x.weight.numel() for x in tables}
    ascending = sorted(sizes, key=sizes.__getitem__)
    totals = itertools.accumulate(sizes[table] for table in ascending)
    return {table for table, total in zip(ascending, totals, strict=True) if total <= budget}


def table_choice(table: _C.Layer, is_small: bool) -> _C.LayerChoice:
    settings = table.observer
    if not table.weight.isfinite().all():
        return _C.LayerChoice(_C.Scheme.FLOAT, "its weight holds NaN or inf")
    if settings.is_fp16:
        return _C.LayerChoice(_C.Scheme.FP16, weight=round_to_fp16(table.weight))
    if is_small and settings.embedding_bits == 8 and not settings.embeddings_only:
        return _C.LayerChoice(_C.Scheme.FLOAT, "it is too small a part of the model to be worth rounding")
    return _C.LayerChoice(_C.Scheme.DYNAMIC, weight=table.weight, bits=settings.embedding_bits)


def choose_layers_and_tables(layers: list[_C.Layer], equalize: bool = True) -> list[_C.LayerChoice]:
    """A table that is tied to a linear layer gets that layer's choice, and so its packed weight."""
    tables = [layer for layer in layers if layer.observer.op in TABLE_OPS]
    others = layers[: len(layers) - len(tables)]
    choices = choose_layers(others, equalize)
    shared = {
        _sharing_key(layer): choice
        for layer, choice in zip(others, choices, strict=True)
        if choice.scheme != _C.Scheme.FLOAT and layer.observer.embedding_bits == 8
    }
    small = _small_tables(layers, tables)
    for table in tables:
        if _sharing_key(table) not in shared:
            shared[_sharing_key(table)] = table_choice(table, identity(table.weight) in small)
    return choices + [shared[_sharing_key(table)] for table in tables]
