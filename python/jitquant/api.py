"""prepare, convert and quantize, with the arguments of `torch.ao.quantization.quantize_jit`."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from . import _C
from .post_training.observers import ObserverFactory, calibrated_range
from .post_training.tables import choose_layers_and_tables
from .qat import trained
from .qat.simulation import QuantizerFactory
from .qconfig import QConfigMap
from .torchscript import ScriptModule, wrap

QConfigDict = Mapping[str, Any]


def isa() -> str:
    """Name the instruction set that the kernels use. The variable JITQUANT_ISA forces one."""
    return str(torch.ops.jitquant.isa())


def _compiled(model: ScriptModule) -> Any:
    if not isinstance(model, ScriptModule):
        raise ValueError(
            f"the model is a {type(model).__name__}, not a ScriptModule."
            " Pass jitquant.script(model) or jitquant.trace(model, example_inputs)."
        )
    return model._c


def _observer_factory(qconfigs: QConfigMap) -> _C.ObserverFactory:
    factory = ObserverFactory(qconfigs)
    return _C.ObserverFactory(factory.layer, factory.activation)


def _prepare(model: ScriptModule, qconfig_dict: QConfigDict, inplace: bool, dynamic: bool) -> ScriptModule:
    compiled = _compiled(model)
    qconfigs = QConfigMap(qconfig_dict, _C.module_paths(compiled), dynamic)
    return wrap(
        _C.prepare(compiled, qconfigs.settings, _observer_factory(qconfigs)), model if inplace else None
    )


def _require_calibration(model: ScriptModule) -> None:
    observers = getattr(model, "_jitquant_observers", None)
    layers = (
        [x for x in observers.children() if hasattr(x, "needs_calibration")] if observers is not None else []
    )
    if any(x.needs_calibration for x in layers) and not any(x.was_calibrated for x in layers):
        raise ValueError(
            "the model is not calibrated. Run typical inputs through the prepared model before converting"
            " it, or use quantize_dynamic_jit, which needs none."
        )


def analyze(prepared: ScriptModule, preserved: Iterable[str] = ()) -> _C.Plan:
    """Find all that `_C.lower` needs of a calibrated model, whatever is chosen for its layers."""
    compiled = _compiled(prepared)
    _require_calibration(prepared)
    return _C.analyze(compiled, calibrated_range, list(preserved))


def prepare_jit(model: ScriptModule, qconfig_dict: QConfigDict, inplace: bool = False) -> ScriptModule:
    """Return a model that computes what `model` does, and observes the inputs that are run through it.

    Args:
        model: A scripted, traced, frozen or loaded module in eval mode.
        qconfig_dict: Maps module paths to a QConfig, or to None for float. "" is the whole model, and a
            longer path overrides a shorter one.
        inplace: Turn `model` itself into the result.
    """
    return _prepare(model, qconfig_dict, inplace, dynamic=False)


def prepare_dynamic_jit(
    model: ScriptModule, qconfig_dict: QConfigDict, inplace: bool = False
) -> ScriptModule:
    """As `prepare_jit`, but every int8 qconfig is taken as dynamic, so no calibration is needed."""
    return _prepare(model, qconfig_dict, inplace, dynamic=True)


def prepare_qat_jit(model: ScriptModule, qconfig_dict: QConfigDict, inplace: bool = False) -> ScriptModule:
    """Return a trainable copy of `model` that rounds wherever the converted model will.

    Args:
        model: A scripted module in any mode, or one that was traced in eval mode. The result keeps its mode.
        qconfig_dict: As for `prepare_jit`.
        inplace: Turn `model` itself into the result. Its parameters are new ones even so.
    """
    compiled = _compiled(model)
    qconfigs = QConfigMap(qconfig_dict, _C.module_paths(compiled), dynamic=False)
    factory = QuantizerFactory(qconfigs)
    quantizers = _C.QuantizerFactory(factory.layer, factory.activation)
    prepared = _C.prepare_qat(compiled, qconfigs.settings, _observer_factory(qconfigs), quantizers)
    trained.require_float32(model)
    return wrap(prepared, model if inplace else None)


def convert_jit(
    model: ScriptModule,
    inplace: bool = False,
    debug: bool = False,
    preserved_attrs: Iterable[str] | None = None,
) -> ScriptModule:
    """Turn a calibrated or trained model into a frozen, quantized one with the same methods.

    Args:
        model: The result of `prepare_jit` or `prepare_qat_jit`.
        inplace: Turn `model` itself into the result.
        debug: Give float ops between quantize and dequantize, which simulate the final model.
        preserved_attrs: Paths of attributes and submodules to keep readable and writable.
    """
    if isinstance(preserved_attrs, str):
        raise TypeError(f"preserved_attrs must be a list of names: pass [{preserved_attrs!r}]")
    if _C.is_trainable(_compiled(model)):
        plan = trained.analyze(model, preserved_attrs or ())
        choices = trained.choose_layers(plan.layers)
    else:
        plan = analyze(model, preserved_attrs or ())
        choices = choose_layers_and_tables(plan.layers)
    return wrap(_C.lower(plan, choices, debug), model if inplace else None)


def convert_dynamic_jit(
    model: ScriptModule,
    inplace: bool = False,
    debug: bool = False,
    preserved_attrs: Iterable[str] | None = None,
) -> ScriptModule:
    """As `convert_jit`, for the result of `prepare_dynamic_jit`."""
    return convert_jit(model, inplace, debug, preserved_attrs)


def quantize_jit(
    model: ScriptModule,
    qconfig_dict: QConfigDict,
    run_fn: Callable[..., object],
    run_args: Iterable[Any],
    inplace: bool = False,
    debug: bool = False,
) -> ScriptModule:
    """Prepare `model`, calibrate it with `run_fn(prepared, *run_args)`, and convert it.

    `run_fn` runs without gradients. The other arguments are those of `prepare_jit` and `convert_jit`.
    """
    prepared = prepare_jit(model, qconfig_dict)
    with torch.no_grad():
        run_fn(prepared, *run_args)
    converted = convert_jit(prepared, debug=debug)
    return wrap(converted._c, model) if inplace else converted


def quantize_dynamic_jit(
    model: ScriptModule, qconfig_dict: QConfigDict, inplace: bool = False, debug: bool = False
) -> ScriptModule:
    """Prepare and convert `model` with dynamic int8 or fp16, which need no calibration."""
    converted = convert_jit(prepare_dynamic_jit(model, qconfig_dict), debug=debug)
    return wrap(converted._c, model) if inplace else converted


def fuse_conv_bn_jit(model: ScriptModule, inplace: bool = False) -> ScriptModule:
    """Return a frozen float model in which batch norms are folded into the convolutions before them."""
    return wrap(_C.fuse_conv_bn(_compiled(model)), model if inplace else None)
