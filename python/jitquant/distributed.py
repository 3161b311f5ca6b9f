"""Gives every rank of a `torch.distributed` group the same prepared model."""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from . import _C
from .intake.input_sample import sample_of
from .post_training.observers import doubled
from .torchscript import ScriptModule

# Gives, for attributes of a scripted module, each one's values on all ranks in their order.
Gather = Callable[..., list[list[Any]]]


def _merge_range(observer: Any, gather: Gather) -> None:
    lows, highs, limits, histograms = gather(observer, "low", "high", "limit", "counts")
    observer.low, observer.high, observer.limit = min(lows), max(highs), max(limits)
    observer.counts = torch.zeros_like(observer.counts)
    for limit, counts in zip(limits, histograms, strict=True):
        for _ in range(round(math.log2(observer.limit / limit))):
            counts = doubled(counts)
        observer.counts += counts


def _merge_channels(channels: Any, gather: Gather) -> None:
    extremes, images, has_varied = gather(channels, "extremes", "images", "has_varied")
    # Images alternate between the halves across ranks too, so that ranks with one image each fill both.
    ordered = [x.flip(0) if sum(images[:rank]) % 2 else x for rank, x in enumerate(extremes)]
    channels.extremes = torch.stack(torch.broadcast_tensors(*ordered)).amax(0)
    channels.images, channels.has_varied = sum(images), any(has_varied)


def _merge_sample(sample: Any, gather: Gather) -> None:
    sample.begin()  # drops what a call that raised left behind
    rows, ranks, seen = gather(sample, "rows", "ranks", "seen")
    all_rows, all_ranks = ([chunk for chunks in part for chunk in chunks] for part in (rows, ranks))
    if all_rows:
        kept = torch.cat(all_ranks).argsort(stable=True)[: sample.max_rows]
        sample.rows, sample.ranks = [torch.cat(all_rows)[kept]], [torch.cat(all_ranks)[kept]]
    sample.seen = sum(seen)
    sample.commit()


def _merge_layer(layer: Any, gather: Gather) -> None:
    layer.was_reached, layer.was_calibrated = map(any, gather(layer, "was_reached", "was_calibrated"))
    _merge_channels(layer.channels, gather)
    _merge_sample(layer.sample, gather)


def _rebinned(counts: Tensor, own: tuple[Tensor, Tensor], wanted: tuple[Tensor, Tensor]) -> Tensor:
    """A histogram over a wider range, with each bin's count spread evenly over its width."""
    bins, (low, high) = len(counts), map(float, own)
    edges = torch.linspace(float(wanted[0]), float(wanted[1]), bins + 1, dtype=torch.float64)
    places = ((edges - low) / (high - low) * bins).nan_to_num(0).clamp(0, bins)
    places[-1] = bins
    whole = places.long().clamp_max(bins - 1)
    below = (counts.double().cumsum(0) - counts)[whole] + (places - whole) * counts[whole]
    return below.diff().to(counts.dtype)


def _merge_torch_observer(observer: Any, gather: Gather) -> None:
    """Extremes and histograms add up. Moving averages are averaged."""
    if observer.original_name == "FixedQParamsObserver":
        return
    names = sorted(name for name, _ in observer.named_buffers() if name != "eps")
    if names not in (["max_val", "min_val"], ["histogram", "max_val", "min_val"]):
        raise ValueError(
            f"the state of a {observer.original_name} cannot be merged. Use min/max or histogram observers,"
            " or calibrate on one rank."
        )
    states = zip(*gather(observer, *names), strict=True)
    reached = [(low, high, *rest) for *rest, high, low in states if bool((low <= high).any())]
    if not reached:
        return
    lows, highs = (torch.stack([state[end] for state in reached]) for end in (0, 1))
    is_average = hasattr(observer, "averaging_constant")
    low, high = (lows.mean(0), highs.mean(0)) if is_average else (lows.amin(0), highs.amax(0))
    observer.min_val, observer.max_val = low, high
    if "histogram" in names:
        observer.histogram = sum(_rebinned(state[2], state[:2], (low, high)) for state in reached)


def _merge_delegating(observer: Any, gather: Gather) -> None:
    was_reached, is_usable = gather(observer, "was_reached", "is_usable")
    observer.was_reached, observer.is_usable = any(was_reached), all(is_usable)
    _merge_torch_observer(observer.delegate, gather)


def _merge_inputs(sample: Any, gather: Gather) -> None:
    calls, seen = gather(sample, "calls", "seen")
    sample.calls, sample.seen = [], sum(seen)
    # Numbered as if the ranks had run one after another.
    for rank, kept in enumerate(calls):
        for index, *rest in kept:
            sample.offer((index + sum(seen[:rank]), *rest))


_MERGES = {
    "DelegatingObserver": _merge_delegating,
    "LayerObserver": _merge_layer,
    "RangeObserver": _merge_range,
}


def synchronize(prepared: ScriptModule, group: "dist.ProcessGroup | None" = None) -> None:
    """Make a prepared model convert to the same result on every rank. All ranks of `group` must call this.

    After calibration, each rank's observers get what all ranks saw, so call it once. After training, each
    rank gets the ranges and batch norm statistics of the group's first rank.
    """
    holder = getattr(prepared, "_jitquant_observers", None)
    if holder is None:
        raise ValueError("the model is not prepared. Pass the result of prepare_jit or prepare_qat_jit.")

    def everywhere(value: object) -> list[Any]:
        values: list[Any] = [None] * dist.get_world_size(group)
        dist.all_gather_object(values, value, group)
        return values

    def gather(module: Any, *names: str) -> list[list[Any]]:
        by_rank = everywhere([getattr(module, name) for name in names])
        return [list(values) for values in zip(*by_rank, strict=True)]

    outline = [(name, observer.original_name) for name, observer in holder.named_children()]
    sample = sample_of(prepared)
    outline += [("inputs", sample.original_name)] if sample is not None else []
    if any(other != outline for other in everywhere(outline)):
        raise ValueError(
            "the ranks hold different models. Prepare the same model with the same qconfigs on each."
        )
    if _C.is_trainable(prepared._c):
        for buffer in prepared.buffers():
            dist.broadcast(buffer, group=group, group_src=0)
        return
    for observer in holder.children():
        _MERGES[observer.original_name](observer, gather)
    if sample is not None:
        _merge_inputs(sample, gather)
