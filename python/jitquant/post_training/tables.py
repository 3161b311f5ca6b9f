"""The choice of how each embedding table is stored."""

import itertools
from collections.abc import Hashable

from .. import _C
from ..numerics.weights import identity
from .schemes import choose_layers, float_choice, fp16_choice

# The smallest tables, such as those of positions, stay float while they make up this share of the weights.
FLOAT_SHARE = 0.01


def _sharing_key(layer: _C.Layer) -> Hashable:
    return identity(layer.weight), layer.settings.is_fp16, layer.settings.embedding_bits


def _small_tables(layers: list[_C.Layer], tables: list[_C.Layer]) -> set[Hashable]:
    budget = FLOAT_SHARE * sum({identity(x.weight): x.weight.numel() for x in layers}.values())
    sizes = {identity(x.weight): x.weight.numel() for x in tables}
    ascending = sorted(sizes, key=sizes.__getitem__)
    totals = itertools.accumulate(sizes[table] for table in ascending)
    return {table for table, total in zip(ascending, totals, strict=True) if total <= budget}


def table_choice(table: _C.Layer, is_small: bool) -> _C.LayerChoice:
    settings = table.settings
    if table.why_float:
        return float_choice(table.why_float)
    if settings.is_fp16:
        return fp16_choice(table)
    if is_small and settings.embedding_bits == 8 and not settings.embeddings_only:
        return float_choice("it is too small a part of the model to be worth rounding")
    return _C.LayerChoice(_C.TableRows(settings.embedding_bits))


def _for_tied_table(choice: _C.LayerChoice) -> _C.LayerChoice:
    """A table has no input to round, so it takes only the weight of a static layer."""
    if not isinstance(choice.format, _C.StaticInt8):
        return choice
    return _C.LayerChoice(_C.DynamicInt8(choice.format.weight), choice.reason, choice.details)


def choose_layers_and_tables(layers: list[_C.Layer], equalize: bool = True) -> list[_C.LayerChoice]:
    """A table that is tied to a linear layer gets that layer's choice, and so its packed weight."""
    tables = [layer for layer in layers if layer.kind == _C.LayerKind.TABLE]
    others = [layer for layer in layers if layer.kind != _C.LayerKind.TABLE]
    choices = choose_layers(others, equalize)
    shared = {
        _sharing_key(layer): _for_tied_table(choices[layer.id])
        for layer in others
        if not isinstance(choices[layer.id].format, _C.KeepFloat) and layer.settings.embedding_bits == 8
    }
    small = _small_tables(layers, tables)
    for table in tables:
        if _sharing_key(table) not in shared:
            shared[_sharing_key(table)] = table_choice(table, identity(table.weight) in small)
        choices[table.id] = shared[_sharing_key(table)]
    return [choices[layer.id] for layer in layers]
