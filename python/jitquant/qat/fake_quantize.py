"""Modules that round a tensor as int8 would, and let gradients through."""

import math
from collections.abc import Callable
from typing import Any, Final

import torch
from torch import Tensor, nn
from torch.ao.quantization import observer as observers
from torch.ao.quantization.fake_quantize import FakeQuantizeBase

_PER_CHANNEL = (torch.per_channel_affine, torch.per_channel_symmetric)
_SYMMETRIC = (torch.per_tensor_symmetric, torch.per_channel_symmetric)
# The operator does the work of these. Any other observer is called as a module.
_FUSED_OBSERVERS = (
    observers.MinMaxObserver,
    observers.MovingAverageMinMaxObserver,
    observers.PerChannelMinMaxObserver,
    observers.MovingAveragePerChannelMinMaxObserver,
)


def _symmetric_zero_point(observer: Any) -> int | None:
    if observer.qscheme not in _SYMMETRIC:
        return None
    if observer.dtype not in (torch.quint8, torch.uint8):
        return 0
    return (observer.quant_min + observer.quant_max) // 2 if observer.has_customized_qrange else 128


class FakeQuantize(FakeQuantizeBase):
    """Observes a tensor's range and rounds it to that range's levels, with a straight-through gradient.

    In eval mode the range stays as it is, once there is one. NaN and infinities are not observed.

    Args:
        observer: Makes a `torch.ao` observer. The default is a moving average of the extremes.
        quant_min: The least level, if it is not that of the dtype.
        quant_max: The greatest level.
        is_dynamic: Take the range from each input alone, in any mode, and keep none.
        channels: For a per-channel scheme, sizes the buffers now and not at the first call. A scripted
            module needs that to load a state_dict before it has run.
        observer_kwargs: Such as `dtype`, `qscheme`, `ch_axis` and `averaging_constant`.
    """

    is_dynamic: Final[bool]
    is_fused: Final[bool]
    is_per_channel: Final[bool]
    axis: int | None
    symmetric_zero_point: int | None
    averaging: float | None
    scale: Tensor
    zero_point: Tensor
    has_observed: Tensor

    def __init__(
        self,
        observer: Callable[..., nn.Module] | None = None,
        quant_min: int | None = None,
        quant_max: int | None = None,
        is_dynamic: bool = False,
        *,
        channels: int | None = None,
        **observer_kwargs: Any,
    ) -> None:
        super().__init__()
        if (quant_min is None) != (quant_max is None):
            raise ValueError("FakeQuantize needs both quant_min and quant_max, or neither")
        if quant_min is not None:
            observer_kwargs |= {"quant_min": quant_min, "quant_max": quant_max}
        if observer is None and observer_kwargs.get("qscheme") in _PER_CHANNEL:
            observer = observers.MovingAveragePerChannelMinMaxObserver
        watcher: Any = (observer or observers.MovingAverageMinMaxObserver)(**observer_kwargs)
        self.activation_post_process = watcher
        self.is_fused = type(watcher) in _FUSED_OBSERVERS
        self.is_dynamic = is_dynamic or getattr(watcher, "is_dynamic", False)
        self._check(watcher)

        self.dtype, self.qscheme = watcher.dtype, watcher.qscheme
        self.quant_min, self.quant_max = watcher.quant_min, watcher.quant_max
        self.is_per_channel = watcher.qscheme in _PER_CHANNEL
        self.axis = watcher.ch_axis if self.is_per_channel else None
        self.symmetric_zero_point = _symmetric_zero_point(watcher) if self.is_fused else None
        self.averaging = float(watcher.averaging_constant) if hasattr(watcher, "averaging_constant") else None
        self.eps = float(getattr(watcher, "eps", 0))
        self.quantize_backward = self.is_fixed = False
        self.register_buffer("scale", torch.ones(1))
        self.register_buffer("zero_point", torch.full([1], max(self.quant_min, 0), dtype=torch.int32))
        if not self.is_fused:
            self.register_buffer("has_observed", torch.zeros(1, dtype=torch.uint8))
        if channels is not None:
            self.set_channels(channels)

    def _check(self, watcher: Any) -> None:
        name, qscheme = type(watcher).__name__, getattr(watcher, "qscheme", None)
        if getattr(watcher, "quant_min", None) is None:
            raise ValueError(f"FakeQuantize needs an observer that chooses scales, which a {name} does not")
        if qscheme not in (*_PER_CHANNEL, *_SYMMETRIC, torch.per_tensor_affine):
            raise ValueError(
                f"FakeQuantize needs an affine or symmetric qscheme with integer zero points, but its {name}"
                f" has {qscheme}"
            )
        if self.is_dynamic and not self.is_fused:
            raise ValueError(f"a dynamic FakeQuantize needs a min/max observer, not a {name}")

    @torch.jit.export
    def set_channels(self, channels: int) -> None:
        """Size the buffers of a per-channel quantizer that has observed nothing."""
        if self.is_per_channel and not self.is_dynamic:
            self.scale.resize_([channels]).fill_(1)
            self.zero_point.resize_([channels]).fill_(max(self.quant_min, 0))
            if self.is_fused:
                self.activation_post_process.min_val.resize_([channels]).fill_(math.inf)
                self.activation_post_process.max_val.resize_([channels]).fill_(-math.inf)

    def fix_range(self, low: float, high: float) -> None:
        """Give a new per-tensor quantizer a range that no input changes."""
        self(torch.tensor([low, high]))
        self.is_fixed = True

    @torch.jit.export
    def has_range(self) -> bool:
        if self.is_fused:
            return bool((self.activation_post_process.min_val <= self.activation_post_process.max_val).any())
        else:
            return bool(self.has_observed)

    @torch.jit.export
    def calculate_qparams(self) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        return self.scale.clone(), self.zero_point.clone()

    def forward(self, x: Tensor) -> Tensor:
        return self.round(x)[0]

    @torch.jit.export
    def round(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The result of forward, and the scales and zero points that it used."""
        if not x.is_floating_point():
            return x, self.scale, self.zero_point
        if self.is_fused:
            return self._round_fused(x)
        else:
            return self._round_with_observer(x)

    def _round_fused(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        axis = self.axis
        channels = 1 if axis is None else x.size(axis)
        observes: Tensor | None = None
        if self.is_dynamic:
            low = torch.full([channels], math.inf, dtype=torch.float32, device=x.device)
            high, scale = -low, torch.ones_like(low)
            zero_point = torch.full_like(low, max(self.quant_min, 0), dtype=torch.int32)
        else:
            watcher = self.activation_post_process
            low, high, scale, zero_point = watcher.min_val, watcher.max_val, self.scale, self.zero_point
            observes = self.observer_enabled
            if self.is_per_channel and low.numel() == 0:
                self.set_channels(channels)
        rounded = torch.ops.jitquant.observe_and_fake_quantize(
            x,
            low,
            high,
            scale,
            zero_point,
            axis,
            self.quant_min,
            self.quant_max,
            self.symmetric_zero_point,
            self.averaging,
            self.eps,
            self.is_fixed or not self.training,
            observes,
            self.quantize_backward,
            self.fake_quant_enabled,
        )
        return rounded, scale, zero_point

    def _round_with_observer(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        is_due = (self.training and not self.is_fixed) or not self.has_range()
        if is_due and bool(self.observer_enabled) and x.numel() > 0:
            # Every range holds zero, so a zero in the place of NaN or an infinity widens none.
            self.activation_post_process(x.detach().nan_to_num(0.0, 0.0, 0.0))
            scale, zero_point = self.activation_post_process.calculate_qparams()
            self.scale.resize_(scale.shape).copy_(scale)
            self.zero_point.resize_(zero_point.shape).copy_(zero_point)
            self.has_observed.fill_(1)
        rounded, _ = torch.ops.jitquant.fake_quantize(
            x,
            self.scale,
            self.zero_point,
            self.axis,
            self.quant_min,
            self.quant_max,
            self.quantize_backward,
            self.fake_quant_enabled,
        )
        return rounded, self.scale, self.zero_point

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        for name in ("scale", "zero_point"):
            if self.is_per_channel and prefix + name in state_dict:
                getattr(self, name).resize_(state_dict[prefix + name].shape)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def extra_repr(self) -> str:
        return f"levels {self.quant_min} to {self.quant_max}, {self.qscheme}"


class FakeQuantizeWithBackward(FakeQuantize):
    """A `FakeQuantize` that also rounds each gradient, to 8 bits with a scale of its own.

    NaN and infinities in a gradient pass unchanged, so that a loss scaler still sees them.
    """

    def __init__(self, *args: Any, quantize_backward: bool = True, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.quantize_backward = quantize_backward
