"""The modules that a model calls during quantization-aware training, to round as it will when converted."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.ao.quantization import fake_quantize as torch_quantizers

from ..numerics.scales import MIN_SCALE
from ..numerics.weights import FP16_MAX, greatest_level
from ..post_training.observers import LayerSettings, Prototypes
from ..qconfig import RECURRENT_OPS, TABLE_OPS, QConfig, QConfigMap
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
        self.is_fp16, self.limit, self.steps = bits == 16, FP16_MAX, 2**bits - 1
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


class TrainedLayer(LayerSettings):
    """A layer's settings, and the rounding of its weight and of a dynamic input."""

    def __init__(self, op: str, qconfig: QConfig, axis: int, input: nn.Module, weight: nn.Module) -> None:
        super().__init__(op, qconfig)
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


def _as_stated(path: str, role: str, made: Any, qconfig: QConfig, is_dynamic: bool = False) -> FakeQuantize:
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
    made.quantize_backward |= qconfig.quantize_backward
    return made


def _activation_quantizer(path: str, qconfig: QConfig, bounds: tuple[float, float] | None) -> FakeQuantize:
    made = qconfig.activation() if qconfig.activation else FakeQuantize(eps=MIN_SCALE)
    quantizer = _as_stated(path, "activation", made, qconfig)
    if bounds is None:
        return quantizer
    steps = quantizer.quant_max - quantizer.quant_min
    fixed = FakeQuantizeWithBackward(None, 0, steps, quantize_backward=quantizer.quantize_backward)
    fixed.fix_range(*bounds)
    return fixed


def _weight_quantizer(path: str, op: str, qconfig: QConfig, axis: int) -> nn.Module:
    if qconfig.dtype == torch.float16 or op in TABLE_OPS:
        return StoredRounding(16 if qconfig.dtype == torch.float16 else qconfig.embedding_bits)
    top = greatest_level(qconfig.weight_bits)
    make: Callable[[], nn.Module] = qconfig.weight or FakeQuantize.with_args(
        quant_min=-top,
        quant_max=top,
        is_dynamic=True,
        dtype=torch.int8,
        qscheme=torch.per_channel_symmetric,
        eps=MIN_SCALE,
    )
    # One quantizer serves all the matrices of a recurrent op, so it can keep no range.
    quantizer = _as_stated(path, "weight", make(), qconfig, is_dynamic=op in RECURRENT_OPS)
    if quantizer.is_per_channel:
        quantizer.axis = quantizer.activation_post_process.ch_axis = axis
    return quantizer


def _trained_layer(path: str, op: str, qconfig: QConfig, axis: int, can_round: bool) -> TrainedLayer:
    if qconfig.dtype == torch.float16 and qconfig.activations == "static":
        raise ValueError(f"static fp16, as {path!r} has, cannot be trained. Use float16_dynamic_qconfig.")
    is_covered = op in TABLE_OPS or not qconfig.embeddings_only
    if not (can_round and is_covered) or (op.startswith("conv") and not qconfig.needs_calibration):
        return TrainedLayer(op, qconfig, axis, nn.Identity(), nn.Identity())
    has_rows = qconfig.dtype == torch.int8 and op not in TABLE_OPS and not qconfig.may_be_static(op)
    rows = RowRounding(qconfig.quantize_backward) if has_rows else nn.Identity()
    return TrainedLayer(op, qconfig, axis, rows, _weight_quantizer(path, op, qconfig, axis))


class QuantizerFactory:
    """Answers the prepare pass's requests for quantizers."""

    def __init__(self, qconfigs: QConfigMap) -> None:
        self._qconfigs = qconfigs
        self._prototypes = Prototypes()

    def _qconfig(self, path: str) -> QConfig:
        qconfig = self._qconfigs[path]
        assert qconfig is not None, "the pass asks only where it has placed an observer"
        return qconfig

    def layer(self, path: str, op: str, axis: int, shape: list[int] | None) -> Any:
        qconfig, can_round = self._qconfig(path).for_op(op), shape is not None
        layer = self._prototypes.copy(
            (op, qconfig, can_round), lambda: _trained_layer(path, op, qconfig, axis, can_round)
        )
        # With all buffers at their final sizes, a checkpoint loads into a model that has not run.
        if shape and layer.weight.hasattr("axis"):
            layer.weight.set_channels(shape[axis])
        return layer

    def activation(self, path: str, bounds: tuple[float, float] | None) -> Any:
        qconfig = self._qconfig(path)
        return self._prototypes.copy((qconfig, bounds), lambda: _activation_quantizer(path, qconfig, bounds))
