"""Which layers' settings leave their precision to jitquant."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from .. import _C
from ..intake.input_sample import sample_of
from ..qconfig import QConfig, default_qconfig
from ..torchscript import ScriptModule


def _is_open(qconfig: Any) -> bool:
    free = {name: getattr(default_qconfig, name) for name in ("winograd", "every_layer", "embedding_bits")}
    return isinstance(qconfig, QConfig) and dataclasses.replace(qconfig, **free) == default_qconfig


def open_paths(qconfig_dict: Mapping[str, Any]) -> dict[str, bool]:
    """A layer's own settings cannot tell: those of a table or a recurrent layer are always dynamic."""
    return {path: _is_open(qconfig) for path, qconfig in qconfig_dict.items()}


class OpenLayers:
    def __init__(self, prepared: ScriptModule) -> None:
        self._by_path: dict[str, bool] = sample_of(prepared).is_open

    def may_rise(self, layer: _C.Layer) -> bool:
        path = layer.path
        while path and path not in self._by_path:
            path = path.rpartition(".")[0]
        has_fixed_bits = layer.kind == _C.LayerKind.TABLE and layer.settings.embedding_bits != 8
        return self._by_path.get(path, False) and not has_fixed_bits

    def may_spend(self, layer: _C.Layer) -> bool:
        """Whether it may rise even though the target is met."""
        return self.may_rise(layer) and not layer.settings.every_layer
