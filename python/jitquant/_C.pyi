import enum
from collections.abc import Callable
from typing import Any

from torch import Tensor

# A torch._C.ScriptModule, whose attributes are those of the module that was scripted.
Module = Any

class QParams:
    def __init__(self, scale: float, zero_point: int, /) -> None: ...
    @property
    def scale(self) -> float: ...
    @property
    def zero_point(self) -> int: ...

class Scheme(enum.Enum):
    FLOAT = ...
    STATIC = ...
    DYNAMIC = ...
    FP16 = ...
    FP16_STATIC = ...

class Layer:
    observer: Module
    weight: Tensor
    bias: Tensor | None
    channel_axis: int
    input: QParams | None
    producer: int | None
    source: str

class LayerChoice:
    def __init__(
        self,
        scheme: Scheme,
        reason: str = "",
        weight: Tensor | None = None,
        scales: Tensor | None = None,
        zero_points: Tensor | None = None,
        bias: Tensor | None = None,
        rotate: bool = False,
        shift: Tensor | None = None,
        gain: Tensor | None = None,
        details: str = "",
        bits: int | None = None,
        input: QParams | None = None,
        winograd: bool = False,
    ) -> None: ...
    @property
    def scheme(self) -> Scheme: ...

MIN_SCALE: float
ROTATION_BLOCK: int

def range_params(low: float, high: float, /) -> QParams: ...
def symmetric_scales(matrix: Tensor, /) -> Tensor: ...
def favours_rotation(matrix: Tensor, /) -> bool: ...

class ObserverFactory:
    def __init__(
        self,
        layer: Callable[[str, str, list[list[int]]], Module | None],
        activation_key: Callable[[str], int | None],
        activation: Callable[[str], Module],
        is_quantized: Callable[[str], bool],
        /,
    ) -> None: ...

def prepare(model: Module, observers: ObserverFactory, /) -> Module: ...
def prepare_qat(
    model: Module,
    observers: ObserverFactory,
    layer: Callable[[str, str, int, list[int] | None], Module],
    activation: Callable[[str, tuple[float, float] | None], Module],
    /,
) -> Module: ...
def convert(
    model: Module,
    activation: Callable[[Module], QParams | None],
    layers: Callable[[list[Layer]], list[LayerChoice]],
    merge_key: Callable[[Module], str | None],
    debug: bool,
    preserved: list[str],
    /,
) -> Module: ...
def fuse_conv_bn(model: Module, /) -> Module: ...
def module_paths(model: Module, /) -> set[str]: ...
def copy_without(model: Module, attributes: set[str], /) -> Module: ...
