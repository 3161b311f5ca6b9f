"""prepare, convert and quantize, with the arguments of `torch.ao.quantization.quantize_jit`."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from . import _C
from .checking.examples import float_model
from .checking.ladder import Ladder, is_open
from .checking.search import Search
from .checking.target import Target
from .checking.tuning import Tuning
from .intake.input_sample import empty_sample, kept_examples, sample_of
from .post_training.choices import unchecked_choices
from .post_training.observers import ObserverFactory, calibrated_range
from .progress import Show, progress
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


def prepare(
    model: ScriptModule, qconfig_dict: QConfigDict, dynamic: bool = False, always_samples: bool = False
) -> Any:
    """The model keeps a sample of its inputs only if convert may act on what it finds there."""
    compiled = _compiled(model)
    qconfigs = QConfigMap(qconfig_dict, _C.module_paths(compiled), dynamic)
    factory, are_open = ObserverFactory(qconfigs), list[bool]()

    def observer(layer: _C.LayerInfo, window: list[list[int]]) -> Any:
        are_open.append(is_open(layer))
        return factory.layer(layer, window)

    def sample() -> Any:
        return empty_sample() if always_samples or (any(are_open) and not dynamic) else None

    return _C.prepare(compiled, qconfigs.settings, _C.ObserverFactory(observer, factory.activation), sample)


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
    names = list(preserved)
    if any(name.startswith("_jitquant_") for name in names):
        raise ValueError("preserved_attrs cannot name jitquant's own attributes, which hold calibration data")
    return _C.analyze(compiled, calibrated_range, names)


def prepare_jit(model: ScriptModule, qconfig_dict: QConfigDict, inplace: bool = False) -> ScriptModule:
    """Return a model that computes what `model` does, and observes the inputs that are run through it.

    It also keeps a few of those inputs, on which `convert_jit` checks its result.

    Args:
        model: A scripted, traced, frozen or loaded module in eval mode.
        qconfig_dict: Maps module paths to a QConfig, or to None for float. "" is the whole model, and a
            longer path overrides a shorter one.
        inplace: Turn `model` itself into the result.
    """
    return wrap(prepare(model, qconfig_dict), model if inplace else None)


def prepare_dynamic_jit(
    model: ScriptModule, qconfig_dict: QConfigDict, inplace: bool = False
) -> ScriptModule:
    """As `prepare_jit`, but every int8 qconfig is taken as dynamic, so no calibration is needed."""
    return wrap(prepare(model, qconfig_dict, dynamic=True), model if inplace else None)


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


def _warn_unchecked(cause: str) -> None:
    warnings.warn(
        f"the converted model could not be checked, since {cause}. Check its results yourself.", stacklevel=6
    )


def _checked(prepared: ScriptModule, plan: _C.Plan, debug: bool, show: Show) -> Any:
    show("Fitting the weights")
    examples = kept_examples(prepared)
    if not examples:
        if sample_of(prepared) is not None:
            _warn_unchecked(
                "none of its calls could be kept. Their arguments must be tensors, numbers or text"
            )
        return _C.lower(plan, unchecked_choices(plan.layers), debug)
    ladder, target = Ladder(plan, is_open), Target()
    search = Search(ladder, lambda: float_model(plan), examples, target, show)
    raised = search.spending_spare_time(search.reaching_target({}))
    first, last = search.trial({}), search.trial(raised)
    if not last.check.has_figures():
        _warn_unchecked("it returns no tensor, or only empty ones or zeros")
    elif last.margin < 0:
        warnings.warn(
            f"the converted model misses the target of {target} ({last.check}), and raising the layers whose"
            " qconfigs leave their precision open does not help. Give the others default_qconfig too.",
            stacklevel=5,
        )
    elif last.is_float and not first.is_float:
        warnings.warn(
            f"no layer was quantized, since only the float model reaches {target} (int8 gives {first.check})."
            " jitquant.quantize takes a lower target, or your own metric.",
            stacklevel=5,
        )
    return search.result(raised, Tuning(search, raised, has_own_target=False).grades(), debug)


@torch.inference_mode(False)  # the search takes gradients
@torch.no_grad()
def convert_jit(
    model: ScriptModule,
    inplace: bool = False,
    debug: bool = False,
    preserved_attrs: Iterable[str] | None = None,
) -> ScriptModule:
    """Turn a calibrated or trained model into a frozen, quantized one with the same methods.

    A calibrated model is checked on the inputs that it kept. Layers whose qconfig leaves their precision open
    move to fp16 or float as needed for 20 dB, and a warning says if all of them must.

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
        converted = _C.lower(plan, trained.choose_layers(plan.layers), debug)
    else:
        with progress() as show:
            show("Analyzing")
            converted = _checked(model, analyze(model, preserved_attrs or ()), debug, show)
    return wrap(converted, model if inplace else None)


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


def quantize_without_data(model: ScriptModule, qconfig_dict: QConfigDict) -> ScriptModule:
    """As `quantize_dynamic_jit`, but convolutions may run in int8 too, with a scale for each sample."""
    compiled = _compiled(model)
    qconfigs = QConfigMap(qconfig_dict, _C.module_paths(compiled), dynamic=True, keeps_auto=True)
    prepared = _C.prepare(compiled, qconfigs.settings, _observer_factory(qconfigs), lambda: None)
    plan = _C.analyze(prepared, calibrated_range)
    return wrap(_C.lower(plan, unchecked_choices(plan.layers)))


def fuse_conv_bn_jit(model: ScriptModule, inplace: bool = False) -> ScriptModule:
    """Return a frozen float model in which batch norms are folded into the convolutions before them."""
    return wrap(_C.fuse_conv_bn(_compiled(model)), model if inplace else None)
