"""The choice of how each embedding table is stored."""

from collections.abc import Hashable

from .. import _C
from ..numerics.weights import identity
from .precise import float_choice, fp16_choice, precise_choice


def _sharing_key(layer: _C.Layer) -> Hashable:
    return identity(layer.weight), layer.settings.is_fp16, layer.settings.embedding_bits


def table_choice(table: _C.Layer) -> _C.LayerChoice:
    if table.settings.is_fp16:
        return fp16_choice(table)
    return _C.LayerChoice(_C.TableRows(table.settings.embedding_bits))


def _for_tied_table(choice: _C.LayerChoice) -> _C.LayerChoice:
    """A table has no input to round, so it takes only the weight of a static layer."""
    if not isinstance(choice.format, _C.StaticInt8):
        return choice
    return _C.LayerChoice(_C.DynamicInt8(choice.format.weight), choice.reason, choice.details)


def choose_tables(
    layers: list[_C.Layer], risks: list[str], others: dict[int, _C.LayerChoice]
) -> dict[int, _C.LayerChoice]:
    """A table that is tied to a linear layer gets that layer's choice, and so its packed weight."""
    shared = {
        _sharing_key(layers[i]): _for_tied_table(choice)
        for i, choice in sorted(others.items())
        if not isinstance(choice.format, _C.KeepFloat) and layers[i].settings.embedding_bits == 8
    }
    choices: dict[int, _C.LayerChoice] = {}
    for table in (layer for layer in layers if layer.kind == _C.LayerKind.TABLE):
        if table.why_float:
            choices[table.id] = float_choice(table.why_float)
        elif table.twin != table.id:
            choices[table.id] = choices[table.twin]
        elif risks[table.id]:
            choices[table.id] = precise_choice(table, risks[table.id])
        else:
            choices[table.id] = shared.setdefault(_sharing_key(table), table_choice(table))
    return choices
