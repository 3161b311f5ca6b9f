"""Settings for a part of a model, and their translation for the passes."""

import dataclasses
import difflib
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal

import torch

from . import _C

Activations = Literal["auto", "static", "dynamic"]
MakeObserver = Callable[[], torch.nn.Module]


# The other sets have no faster tile, so tuning for them leaves a model as it is.
TUNINGS: dict[str | None, _C.TuneFor] = {
    None: _C.TuneFor.HOST,
    "avx2": _C.TuneFor.AVX2,
    "avx512_vnni": _C.TuneFor.AVX512_VNNI,
    **dict.fromkeys(("portable", "avx_vnni", "amx", "neon", "neon_dot", "neon_i8mm"), _C.TuneFor.NONE),
}


@dataclasses.dataclass(frozen=True)
class QConfig:
    """How to quantize a part of a model.

    Attributes:
        activation: Makes a `torch.ao` observer that chooses static scales instead of jitquant.
        weight: Makes a `torch.ao` observer that chooses the weights' scales instead of jitquant.
        dtype: `torch.int8` or `torch.float16`.
        activations: "static" scales come from calibration, and "dynamic" ones from each row of each
            input. "auto" picks for each layer. With float16, "static" rounds activations too.
            Recurrent layers are always dynamic.
        weight_bits: From 4 to 8. Weights take that many levels, and are still stored and run as int8.
        embedding_bits: 8 or 4 bits for each entry of an embedding table. Not used with float16.
        embeddings_only: Quantize embedding tables, and leave all else in float.
        winograd: Let 3x3 convolutions use fewer multiplies, for a larger file and a little more error.
            None allows it if `activations` is "auto". It is never used with `torch.ao` observers, in
            training, or with fewer than 8 bits.
        quantize_backward: In training, round gradients to 8 bits wherever a value is rounded to integers.
        every_layer: Also quantize the layers that have too little to gain from it. Those for which int8 is
            unsafe still avoid it. No layer is then tuned, unless `tune_for` is given.
        tune_for: The instruction set on which layers may give up some accuracy for speed, as `isa` names it.
            None stands for this machine's, and "portable" gives up nothing. The model runs on any CPU.
    """

    activation: MakeObserver | None = None
    weight: MakeObserver | None = None
    dtype: torch.dtype = dataclasses.field(default=torch.int8, kw_only=True)
    activations: Activations = dataclasses.field(default="auto", kw_only=True)
    weight_bits: int = dataclasses.field(default=8, kw_only=True)
    embedding_bits: int = dataclasses.field(default=8, kw_only=True)
    embeddings_only: bool = dataclasses.field(default=False, kw_only=True)
    winograd: bool | None = dataclasses.field(default=None, kw_only=True)
    quantize_backward: bool = dataclasses.field(default=False, kw_only=True)
    every_layer: bool = dataclasses.field(default=False, kw_only=True)
    tune_for: str | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.tune_for not in list(TUNINGS):
            names = ", ".join(map(repr, TUNINGS))
            raise ValueError(f"QConfig tune_for must be one of {names}, not {self.tune_for!r}")
        if not isinstance(self.weight_bits, int) or not 4 <= self.weight_bits <= 8:
            raise ValueError(f"QConfig weight_bits must be an int from 4 to 8, not {self.weight_bits!r}")
        if self.weight_bits != 8 and (self.weight is not None or self.dtype != torch.int8):
            raise ValueError(
                "QConfig weight_bits is only for int8 weights without an observer. Give an observer its"
                " quant_min and quant_max instead."
            )
        if self.embedding_bits not in (8, 4):
            raise ValueError(f"QConfig embedding_bits must be 8 or 4, not {self.embedding_bits!r}")
        if self.winograd not in (None, False, True):
            raise ValueError(f"QConfig winograd must be True, False or None, not {self.winograd!r}")
        if self.dtype not in (torch.int8, torch.float16):
            raise ValueError(f"QConfig dtype must be torch.int8 or torch.float16, not {self.dtype!r}")
        if self.activations not in ("auto", "static", "dynamic"):
            raise ValueError(
                f"QConfig activations must be 'auto', 'static' or 'dynamic', not {self.activations!r}"
            )
        for name in ("activation", "weight"):
            factory = getattr(self, name)
            if factory is not None and (isinstance(factory, torch.nn.Module) or not callable(factory)):
                raise TypeError(
                    f"QConfig {name} must make observers, as MinMaxObserver or MinMaxObserver.with_args(...)"
                    f" do, but it is a {type(factory).__name__}"
                )


default_qconfig = QConfig()
default_dynamic_qconfig = QConfig(activations="dynamic")
per_channel_dynamic_qconfig = default_dynamic_qconfig
float16_dynamic_qconfig = QConfig(dtype=torch.float16, activations="dynamic")
float16_static_qconfig = QConfig(dtype=torch.float16, activations="static")
default_qat_qconfig = QConfig(winograd=False)
quantized_gradient_qat_qconfig = QConfig(winograd=False, quantize_backward=True)

_BACKENDS = ("x86", "fbgemm", "onednn", "qnnpack")


def get_default_qconfig(backend: str = "x86", version: int = 0) -> QConfig:
    """Return `default_qconfig` for any of torch's backends: one converted model serves every CPU."""
    if backend not in _BACKENDS:
        raise ValueError(f"unknown backend {backend!r}: choose one of {', '.join(_BACKENDS)}")
    if version != 0:
        raise ValueError(f"unknown qconfig version {version!r}: the only one is 0")
    return default_qconfig


def _from_observers(activation: MakeObserver | None, weight: MakeObserver | None) -> QConfig:
    """Read what a pair of `torch.ao` observers states through its dtype and is_dynamic."""
    watcher = activation() if activation else None
    dtype = getattr(watcher, "dtype", torch.quint8)
    is_dynamic = getattr(watcher, "is_dynamic", False) or dtype == torch.float32
    weight_watcher = weight() if weight else None
    weight_dtype = getattr(weight_watcher, "dtype", None)
    if getattr(weight_watcher, "qscheme", None) == torch.per_channel_affine_float_qparams:
        return QConfig(embedding_bits=4 if weight_dtype == torch.quint4x2 else 8, embeddings_only=True)
    if weight_dtype == torch.float16:
        return (
            float16_static_qconfig if dtype == torch.float16 and not is_dynamic else float16_dynamic_qconfig
        )
    if is_dynamic or dtype == torch.float16:
        quantize_backward = getattr(watcher, "quantize_backward", False)
        return QConfig(None, weight, activations="dynamic", quantize_backward=quantize_backward)
    return QConfig(activation, weight, activations="static" if activation else "auto")


def _refuse_idle_observer(path: str, role: str, factory: MakeObserver | None) -> None:
    """These choose no scales. A NoopObserver may still state a float dtype."""
    observer = factory() if factory else None
    name = type(observer).__name__
    states_float = getattr(observer, "dtype", None) in (torch.float16, torch.float32)
    if name in ("Identity", "ReuseInputObserver", "RecordingObserver") or (
        name == "NoopObserver" and not states_float
    ):
        raise ValueError(
            f"qconfig_dict[{path!r}] has {name} as its {role} observer, which chooses no scales. Use"
            " default_qconfig, default_dynamic_qconfig, float16_dynamic_qconfig for weights alone, or None."
        )


def _normalize(path: str, qconfig: Any) -> QConfig | None:
    if qconfig is None:
        return None
    for role in ("activation", "weight"):
        _refuse_idle_observer(path, role, getattr(qconfig, role, None))
    if isinstance(qconfig, QConfig) and (qconfig.dtype, qconfig.activations) != (torch.int8, "auto"):
        return qconfig
    if not (hasattr(qconfig, "activation") and hasattr(qconfig, "weight")):
        raise TypeError(f"qconfig_dict[{path!r}] must be a QConfig or None, not a {type(qconfig).__name__}")
    if isinstance(qconfig, QConfig) and not (qconfig.activation or qconfig.weight):
        return qconfig
    stated = _from_observers(qconfig.activation, qconfig.weight)
    if isinstance(qconfig, QConfig) and not stated.embeddings_only:
        return dataclasses.replace(
            stated,
            weight_bits=qconfig.weight_bits,
            embedding_bits=qconfig.embedding_bits,
            embeddings_only=qconfig.embeddings_only,
            tune_for=qconfig.tune_for,
            quantize_backward=stated.quantize_backward or qconfig.quantize_backward,
        )
    return stated


def _unknown_path(path: str, known: Collection[str]) -> ValueError:
    message = f"qconfig_dict names {path!r}, which is not a submodule of the model."
    if not any(known):
        return ValueError(
            f"{message} It has none: freezing removes them. Pass the model as it was before freezing,"
            " or set '' alone."
        )
    nearest = difflib.get_close_matches(path, [name for name in known if name], cutoff=0)
    return ValueError(f"{message} The nearest are {', '.join(map(repr, nearest))}.")


class QConfigMap:
    """A checked `qconfig_dict`, as plain settings in which each kind of observer has a number."""

    def __init__(
        self,
        qconfig_dict: Mapping[str, Any],
        known_paths: Collection[str],
        dynamic: bool,
        keeps_auto: bool = False,
    ) -> None:
        """`dynamic` replaces what needs calibration, but with `keeps_auto` not what can also do without."""
        if not isinstance(qconfig_dict, Mapping):
            raise TypeError(
                "qconfig_dict must map module paths to QConfigs, as {'': default_qconfig} does,"
                f" but it is a {type(qconfig_dict).__name__}"
            )
        self._factories: list[MakeObserver | None] = [None]
        by_path: dict[str, _C.Settings | None] = {}
        for path, given in qconfig_dict.items():
            if not isinstance(path, str):
                raise ValueError(f"the keys of qconfig_dict must be module paths, but one is {path!r}")
            if path not in known_paths:
                raise _unknown_path(path, known_paths)
            qconfig = _normalize(path, given)
            # Making it dynamic must not turn a qconfig that chose for itself into one that leaves the choice.
            as_written = qconfig is not None and not (
                isinstance(given, QConfig) and self._settings(given).leaves_choice
            )
            settings = self._settings(qconfig) if qconfig else None
            if (
                dynamic
                and qconfig
                and settings
                and settings.needs_calibration
                and not (keeps_auto and settings.fits_scales)
            ):
                qconfig = dataclasses.replace(qconfig, activation=None, activations="dynamic")
            by_path[path] = self._settings(qconfig, as_written) if qconfig else None
        self.settings = _C.SettingsMap(by_path)

    def factory(self, number: int) -> MakeObserver | None:
        """What makes the observer that some settings name. None stands for jitquant's own."""
        return self._factories[number]

    def _number(self, factory: MakeObserver | None) -> int:
        # Two calls of with_args make equal factories that do not compare equal.
        known = list(map(repr, self._factories))
        if repr(factory) in known:
            return known.index(repr(factory))
        self._factories.append(factory)
        return len(known)

    def _settings(self, qconfig: QConfig, as_written: bool = False) -> _C.Settings:
        wants_winograd = qconfig.activations == "auto" if qconfig.winograd is None else qconfig.winograd
        return _C.Settings(
            is_fp16=qconfig.dtype == torch.float16,
            activations=getattr(_C.Activations, qconfig.activations.upper()),
            weight_bits=qconfig.weight_bits,
            embedding_bits=qconfig.embedding_bits,
            embeddings_only=qconfig.embeddings_only,
            allows_winograd=wants_winograd and qconfig.weight_bits == 8,
            quantizes_backward=qconfig.quantize_backward,
            every_layer=qconfig.every_layer,
            as_written=as_written,
            activation_observer=self._number(qconfig.activation),
            weight_observer=self._number(qconfig.weight),
            tune_for=TUNINGS[qconfig.tune_for],
        )
