"""Switches for the phases of quantization-aware training. They are buffers, so a checkpoint keeps them."""

from torch import nn


def _set(model: nn.Module, switch: str, on: bool) -> None:
    flags = [buffer for name, buffer in model.named_buffers() if name.rpartition(".")[2] == switch]
    if not flags:
        raise ValueError(f"the model has no {switch} switch. Pass the result of prepare_qat_jit.")
    for flag in flags:
        flag.fill_(on)


def enable_observers(model: nn.Module, enabled: bool = True) -> None:
    """Let the ranges of a model's fake quantizers follow their inputs in training mode, or hold them."""
    _set(model, "observer_enabled", enabled)


def enable_fake_quant(model: nn.Module, enabled: bool = True) -> None:
    """Switch the rounding of a model's values and gradients on or off. Ranges are observed either way."""
    _set(model, "fake_quant_enabled", enabled)


def freeze_batch_norm(model: nn.Module, frozen: bool = True) -> None:
    """Make a prepared model's batch norms use their running statistics in any mode, and keep them."""
    _set(model, "batch_norm_frozen", frozen)
