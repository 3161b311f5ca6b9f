"""The passes. src/passes/pipeline.h and the headers of src/passes/policy say what each name means."""

import enum
from collections.abc import Callable
from typing import Any, TypeAlias

from torch import Tensor

# A torch._C.ScriptModule, whose attributes are those of the module that was scripted.
Module: TypeAlias = Any

class Activations(enum.Enum):
    AUTO = ...
    STATIC = ...
    DYNAMIC = ...

class TuneFor(enum.Enum):
    HOST = ...
    NONE = ...
    AVX2 = ...
    AVX512_VNNI = ...

class Settings:
    is_fp16: bool
    activations: Activations
    weight_bits: int
    embedding_bits: int
    embeddings_only: bool
    allows_winograd: bool
    quantizes_backward: bool
    every_layer: bool
    as_written: bool
    activation_observer: int
    weight_observer: int
    tune_for: TuneFor
    needs_calibration: bool
    leaves_choice: bool
    fits_scales: bool
    def __init__(
        self,
        *,
        is_fp16: bool,
        activations: Activations,
        weight_bits: int,
        embedding_bits: int,
        embeddings_only: bool,
        allows_winograd: bool,
        quantizes_backward: bool,
        every_layer: bool,
        as_written: bool,
        activation_observer: int,
        weight_observer: int,
        tune_for: TuneFor,
    ) -> None: ...

class SettingsMap:
    def __init__(self, by_path: dict[str, Settings | None], /) -> None: ...

class QParams:
    def __init__(self, scale: float, zero_point: int, /) -> None: ...
    @property
    def scale(self) -> float: ...
    @property
    def zero_point(self) -> int: ...

class LayerKind(enum.Enum):
    LINEAR = ...
    CONVOLUTION = ...
    RECURRENT = ...
    TABLE = ...

class InputSource(enum.Enum):
    OTHER = ...
    ACTIVATION = ...
    CAT = ...
    GATE = ...
    POOL = ...

class Exposure(enum.Enum):
    SHIELDED = ...
    INDIRECT = ...
    DIRECT = ...

class LayerInfo:
    path: str
    op: str
    kind: LayerKind
    settings: Settings
    may_be_static: bool

class Layer(LayerInfo):
    id: int
    twin: int
    first_of_op: int
    observer: Module
    weight: Tensor
    bias: Tensor | None
    channel_axis: int
    groups: int
    is_pointwise: bool
    input: QParams | None
    why_float: str | None
    producer: int | None
    source: InputSource
    exposure: Exposure

class Int8Weight:
    def __init__(self, values: Tensor, scales: Tensor, zero_points: Tensor, bias: Tensor | None) -> None: ...

class RowRounding:
    def __init__(
        self, rotate: bool = False, shift: Tensor | None = None, gain: Tensor | None = None, bits: int = 8
    ) -> None: ...

class Refit:
    def __init__(
        self,
        correction: Tensor | None = None,
        output_gains: Tensor | None = None,
        input_means: Tensor | None = None,
        input_magnitude: float = 0,
        input_contrast: float = 0,
        remainder: Tensor | None = None,
        remainder_scales: Tensor | None = None,
    ) -> None: ...

class KeepFloat: ...

class Fp16:
    def __init__(self, weight: Tensor, bias: Tensor | None, rounds_activations: bool = False) -> None: ...

class StaticInt8:
    weight: Int8Weight
    def __init__(
        self,
        weight: Int8Weight,
        input: QParams,
        input_shift: float | None = None,
        input_gains: Tensor | None = None,
        refit: Refit | None = None,
    ) -> None: ...

class WinogradInt8:
    def __init__(self, weight: Int8Weight, input: QParams, refit: Refit | None = None) -> None: ...

class SampleInt8:
    def __init__(self, weight: Int8Weight, input_gains: Tensor | None = None) -> None: ...

class Baseline:
    def __init__(self, probe: Tensor, mean: Tensor, product: Tensor) -> None: ...

class DynamicInt8:
    def __init__(
        self, weight: Int8Weight, rows: RowRounding = ..., baseline: Baseline | None = None
    ) -> None: ...

class TableRows:
    def __init__(self, bits: int) -> None: ...

# Only for annotations.
WeightFormat: TypeAlias = KeepFloat | Fp16 | StaticInt8 | WinogradInt8 | SampleInt8 | DynamicInt8 | TableRows

class LayerChoice:
    format: WeightFormat
    reason: str
    details: str
    def __init__(self, format: WeightFormat, reason: str = "", details: str = "") -> None: ...

class Range:
    def __init__(self, params: QParams, highest_level: int = 255) -> None: ...

class ObserverFactory:
    def __init__(
        self,
        layer: Callable[[LayerInfo, list[list[int]]], Module],
        activation: Callable[[str, Settings], Module],
        /,
    ) -> None: ...

class QuantizerFactory:
    def __init__(
        self,
        layer: Callable[[LayerInfo, int, list[int] | None], Module],
        activation: Callable[[str, Settings, tuple[float, float] | None], Module],
        /,
    ) -> None: ...

class OpRecord:
    op: str
    # The names of each tensor, its scale and its zero point.
    operands: list[tuple[str, str, str]]
    activates: bool
    alpha: str | None
    approximate: str | None

FOLLOWERS: dict[str, OpRecord]
ACTIVATIONS: dict[str, OpRecord]

MIN_SCALE: float
ROTATION_BLOCK: int
FP16_MAX: float

def range_params(low: float, high: float, /) -> QParams: ...
def symmetric_scales(matrix: Tensor, /) -> Tensor: ...
def favours_rotation(matrix: Tensor, /) -> bool: ...
def round_to_fp16(weight: Tensor, /) -> Tensor: ...
def column_norms(layer: Layer, /) -> Tensor: ...
def unit_gains(layer: Layer, /) -> Tensor | None: ...
def sample_gains(layer: Layer, /) -> Tensor | None: ...
def without_gains(layer: Layer, gains: Tensor, /) -> Tensor: ...
def precise_choice(layer: Layer, reason: str, /) -> LayerChoice: ...
def risks_without_sample(layers: list[Layer], /) -> list[str]: ...

class Plan:
    module: Module
    layers: list[Layer]

PACKED_PREFIX: str

def prepare(
    model: Module,
    settings: SettingsMap,
    observers: ObserverFactory,
    input_sample: Callable[[], Module | None],
    /,
) -> Module: ...
def prepare_qat(
    model: Module, settings: SettingsMap, observers: ObserverFactory, quantizers: QuantizerFactory, /
) -> Module: ...
def is_trainable(model: Module, /) -> bool: ...
def analyze(
    prepared: Module,
    read_range: Callable[[Module], Range | str],
    preserved: list[str] = ...,
    merges_layers: bool = True,
) -> Plan: ...
def lower(plan: Plan, choices: list[LayerChoice], debug: bool = False) -> Module: ...
def with_parts(
    plan: Plan, choices: list[LayerChoice], /
) -> tuple[Plan, list[LayerChoice], dict[int, list[int]]]: ...
def separate(plan: Plan, parts: dict[int, list[int]], /) -> Plan: ...
def probe(plan: Plan, choices: list[LayerChoice], output_gains: dict[int, Tensor], /) -> Module: ...
def fuse_conv_bn(model: Module, /) -> Module: ...
def module_paths(model: Module, /) -> set[str]: ...
def copy_without(model: Module, attributes: set[str], /) -> Module: ...
