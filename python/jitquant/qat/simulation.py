"""The modules that a model calls during quantization-aware training, to round as it will when converted."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.ao.quantization import fake_quantize as torch_quantizers

from .. import _C
from ..numerics.scales import MIN_SCALE
from ..numerics.weights import greatest_level, require_output_axis
from ..post_training.observers import Prototypes
from ..qconfig import MakeObserver, QConfigMap
from .fake_quantize import FakeQuantize, FakeQuantizeWithBackward

# These round as their observers say, so ours can stand in for them.
_TORCH_QUANTIZERS = (
    torch_quantizers.FakeQuantize,
    torch_quantizers.FixedQParamsFakeQuantize,
    torch_quantizers.FusedMovingAvgObsFakeQuantize,
)


class RowRounding(nn.Module):
    """The input of a dynamic layer: each row gets a range of its own."""

    def __init__(self, quantize_backward: bool) -> None:
        super().__init__()
        self.rows = FakeQuantizeWithBackward(
            qscheme=torch.per_channel_affine,
            is_dynamic=True,
            eps=MIN_SCALE,
            quantize_backward=quantize_backward,
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.rows(x.reshape(-1, x.size(-1))).view(x.shape)


class StoredRounding(nn.Module):
    """A weight that is stored as fp16, or a table whose rows each run from their least to greatest value."""

    fake_quant_enabled: Tensor

    def __init__(self, bits: int) -> None:
        super().__init__()
        self.is_fp16, self.limit, self.steps = bits == 16, _C.FP16_MAX, 2**bits - 1
        self.register_buffer("fake_quant_enabled", torch.ones(1, dtype=torch.uint8))

    def forward(self, weight: Tensor) -> Tensor:
        values = weight.detach()
        if self.is_fp16:
            rounded = values.clamp(-self.limit, self.limit).half().to(values.dtype)
        else:
            low, high = values.aminmax(dim=1, keepdim=True)
            step = (high - low) / self.steps
            rounded = ((values - low) / step).nan_to_num(0.0).round() * step + low
        return weight + (rounded - values) * self.fake_quant_enabled


class TrainedLayer(nn.Module):
    """The rounding of a layer's weight, and of its input if that is dynamic."""

    def __init__(self, axis: int, input: nn.Module, weight: nn.Module) -> None:
        super().__init__()
        self.axis, self.input, self.weight = axis, input, weight
        self.is_rounded = not isinstance(weight, nn.Identity)

    def forward(self, x: Tensor) -> Tensor:
        return self.input(x)

    @torch.jit.export
    def round_weight(self, weight: Tensor) -> Tensor:
        return self.weight(weight) if weight.dim() > 1 else weight

    @torch.jit.export
    def round_weights(self, weights: list[Tensor]) -> list[Tensor]:
        return [self.round_weight(weight) for weight in weights]

    @torch.jit.export
    def round_folded(self, weight: Tensor, variance: Tensor, eps: float, gamma: Tensor | None) -> Tensor:
        """Round with a batch norm folded in, and unfold it, so that the norm itself can run as before."""
        gain = (variance + eps).rsqrt()
        if gamma is not None:
            gain = gain * gamma.detach()
        gain = gain.view([-1 if axis == self.axis else 1 for axis in range(weight.dim())])
        # A channel without gain has no weight to round, but needs one for its gain to get a gradient.
        is_idle = gain == 0
        return torch.where(is_idle, weight, self.round_weight(weight * gain) / gain.masked_fill(is_idle, 1.0))


def _as_stated(
    path: str, role: str, made: Any, settings: _C.Settings, is_dynamic: bool = False
) -> FakeQuantize:
    """The quantizer for what a qconfig makes: one of ours, one of torch's, or a bare observer."""
    where = f"the {role} quantizer for {path!r}"
    if not isinstance(made, FakeQuantize) or is_dynamic:
        if isinstance(made, torch_quantizers.FakeQuantizeBase) and not (
            isinstance(made, FakeQuantize) or type(made) in _TORCH_QUANTIZERS
        ):
            raise ValueError(
                f"{where} is a {type(made).__name__}, whose rounding cannot be converted. Use FakeQuantize."
            )
        observer = getattr(made, "activation_post_process", made)
        made = FakeQuantizeWithBackward(
            lambda: observer,
            is_dynamic=is_dynamic,
            quantize_backward=getattr(made, "quantize_backward", False),
        )
    if made.quant_max > (127 if made.quant_min < 0 else 255) or made.quant_min < -128:
        raise ValueError(
            f"{where} has the levels {made.quant_min} to {made.quant_max}, which need over 8 bits"
        )
    if role == "activation" and made.is_per_channel:
        raise ValueError(f"{where} is per channel, but a converted model has one scale for each activation")
    made.quantize_backward |= settings.quantizes_backward
    return made


def _activation_quantizer(
    path: str, settings: _C.Settings, given: MakeObserver | None, bounds: tuple[float, float] | None
) -> FakeQuantize:
    quantizer = _as_stated(path, "activation", given() if given else FakeQuantize(eps=MIN_SCALE), settings)
    if bounds is None:
        return quantizer
    steps = quantizer.quant_max - quantizer.quant_min
    fixed = FakeQuantizeWithBackward(None, 0, steps, quantize_backward=quantizer.quantize_backward)
    fixed.fix_range(*bounds)
    return fixed


def _weight_quantizer(layer: _C.LayerInfo, given: MakeObserver | None, axis: int, dims: int) -> nn.Module:
    settings = layer.settings
    if settings.is_fp16 or layer.kind == _C.LayerKind.TABLE:
        return StoredRounding(16 if settings.is_fp16 else settings.embedding_bits)
    top = greatest_level(settings.weight_bits)
    make: MakeObserver = given or FakeQuantize.with_args(
        quant_min=-top,
        quant_max=top,
        is_dynamic=True,
        dtype=torch.int8,
        qscheme=torch.per_channel_symmetric,
        eps=MIN_SCALE,
    )
    # One quantizer serves all the matrices of a recurrent op, so it can keep no range.
    is_dynamic = layer.kind == _C.LayerKind.RECURRENT
    quantizer = _as_stated(layer.path, "weight", make(), settings, is_dynamic)
    if quantizer.is_per_channel:
        require_output_axis(quantizer.activation_post_process, layer, axis, dims)
        quantizer.axis = quantizer.activation_post_process.ch_axis = axis
    return quantizer


def _trained_layer(
    layer: _C.LayerInfo, weight: MakeObserver | None, axis: int, shape: list[int] | None
) -> TrainedLayer:
    settings = layer.settings
    if settings.is_fp16 and settings.activations == _C.Activations.STATIC:
        raise ValueError(
            f"static fp16, as {layer.path!r} has, cannot be trained. Use float16_dynamic_qconfig."
        )
    if shape is None:
        return TrainedLayer(axis, nn.Identity(), nn.Identity())
    has_rows = not (settings.is_fp16 or layer.kind == _C.LayerKind.TABLE or layer.may_be_static)
    rows = RowRounding(settings.quantizes_backward) if has_rows else nn.Identity()
    # A recurrent op has no one shape, but its weights are all matrices.
    return TrainedLayer(axis, rows, _weight_quantizer(layer, weight, axis, len(shape) or 2))


class QuantizerFactory:
    """Answers the prepare pass's requests for quantizers."""

    def __init__(self, qconfigs: QConfigMap) -> None:
        self._qconfigs = qconfigs
        self._prototypes = Prototypes()

    def layer(self, layer: _C.LayerInfo, axis: int, shape: list[int] | None) -> Any:
        weight, rounds = self._qconfigs.factory(layer.settings.weight_observer), shape is not None
        trained = self._prototypes.copy(
            (layer.op, layer.settings, rounds), lambda: _trained_layer(layer, weight, axis, shape)
        )
        # With all buffers at their final sizes, a checkpoint loads into a model that has not run.
        if shape and trained.weight.hasattr("axis"):
            trained.weight.set_channels(shape[axis])
        return trained

    def activation(self, path: str, settings: _C.Settings, bounds: tuple[float, float] | None) -> Any:
        given = self._qconfigs.factory(settings.activation_observer)
        return self._prototypes.copy(
            (settings, bounds), lambda: _activation_quantizer(path, settings, given, bounds)
        )
