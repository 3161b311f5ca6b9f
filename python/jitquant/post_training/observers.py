"""The modules that a prepared model calls to watch its tensors.

They are scripted into the model, so it can be copied or saved between calibration and convert. What
one sees in a call is kept only if the whole call succeeds: see `ObserverFactory` in the passes.
"""

import copy
import math
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor, nn

from .. import _C
from ..numerics.scales import MIN_SCALE, activation_params
from ..numerics.winograd import suits
from ..qconfig import MakeObserver, QConfigMap
from ..torchscript import script
from .sample import RowSample

HISTOGRAM_BINS = 2048
OUTLIER_RATIO, RECENT_SAMPLES = 4.0, 32
NEVER_REACHED = "calibration never reached it"


def _is_finite(x: Tensor) -> bool:
    low, high = torch.aminmax(x)
    return math.isfinite(float(low)) and math.isfinite(float(high))


def doubled(counts: Tensor) -> Tensor:
    """A histogram about zero, over twice the range."""
    return torch.constant_pad_nd(counts.view(-1, 2).sum(1), [len(counts) // 4, len(counts) // 4])


class RangeObserver(nn.Module):
    """The least and the greatest value of a tensor, and a histogram from -`limit` to `limit`.

    With `skips_outliers` it leaves out a sample that is far louder than most. Such a sample gets scales of
    its own at run time, and would otherwise make the range too coarse for all others.
    """

    def __init__(self, skips_outliers: bool = False) -> None:
        super().__init__()
        self.skips_outliers, self.outlier_ratio = skips_outliers, OUTLIER_RATIO
        self.magnitudes = self.pending_magnitudes = torch.zeros(0)
        self.recent_samples = RECENT_SAMPLES
        self.low = self.pending_low = math.inf
        self.high = self.pending_high = -math.inf
        self.limit = self.pending_limit = MIN_SCALE
        self.counts = self.pending_counts = torch.zeros(HISTOGRAM_BINS, dtype=torch.float64)

    @torch.jit.export
    def begin(self) -> None:
        self.pending_low, self.pending_high = self.low, self.high
        self.pending_limit, self.pending_counts = self.limit, self.counts
        self.pending_magnitudes = self.magnitudes

    def forward(self, x: Tensor) -> Tensor:
        if x.numel() > 0:
            low, high = -math.inf, math.inf  # what cannot be quantized has no finite range
            if x.dtype == torch.float32:
                usual = x.detach() if x.dim() > 1 else x.detach().reshape(1, -1)
                dims = list(range(1, usual.dim()))
                lows, highs = usual.amin(dims), usual.amax(dims)
                if math.isfinite(float(highs.max()) - float(lows.min())):
                    is_usual = self._is_usual(torch.maximum(-lows, highs))
                    if not bool(is_usual.any()):
                        return x
                    low, high = float(lows[is_usual].min()), float(highs[is_usual].max())
                    self._count(usual if bool(is_usual.all()) else usual[is_usual], max(-low, high))
            self.pending_low, self.pending_high = min(self.pending_low, low), max(self.pending_high, high)
        return x

    def _is_usual(self, magnitudes: Tensor) -> Tensor:
        """Once loud samples are a quarter of the recent ones, they count."""
        recent = torch.cat([self.pending_magnitudes, magnitudes])
        self.pending_magnitudes = recent[-self.recent_samples :]
        typical = float(recent.kthvalue((3 * len(recent) + 3) // 4)[0])
        return magnitudes <= (
            self.outlier_ratio * typical if self.skips_outliers and typical > 0 else math.inf
        )

    def _count(self, x: Tensor, magnitude: float) -> None:
        """The limit only doubles, so old bins merge in pairs and nothing is interpolated."""
        bins = len(self.counts)
        while self.pending_limit < magnitude:
            self.pending_limit *= 2
            self.pending_counts = doubled(self.pending_counts)
        # Beyond this the bins' width overflows. Such values go uncounted, and are then never clipped.
        if self.pending_limit < 1e34:
            self.pending_counts = self.pending_counts + x.histc(bins, -self.pending_limit, self.pending_limit)

    @torch.jit.export
    def commit(self) -> None:
        self.low, self.high = self.pending_low, self.pending_high
        self.limit, self.counts = self.pending_limit, self.pending_counts
        self.magnitudes = self.pending_magnitudes


class DelegatingObserver(nn.Module):
    """Hands the tensors of each successful call to a `torch.ao` observer."""

    pending: list[Tensor]

    def __init__(self, delegate: nn.Module) -> None:
        super().__init__()
        self.delegate = delegate
        self.pending = []
        self.was_reached, self.is_usable = False, True

    @torch.jit.export
    def begin(self) -> None:
        self.pending.clear()

    def forward(self, x: Tensor) -> Tensor:
        if x.numel() > 0:
            self.pending.append(x.detach().clone())
        return x

    @torch.jit.export
    def commit(self) -> None:
        for x in self.pending:
            self.was_reached = True
            self.is_usable = self.is_usable and x.dtype == torch.float32 and _is_finite(x)
            if self.is_usable:
                self.delegate(x)
        self.pending.clear()


class ChannelRanges(nn.Module):
    """The extremes of each channel of a convolution's input, as [half, (-low, high), channel].

    Images alternate between two halves, whose difference shows how far the extremes can be trusted.
    """

    spatial_dims: list[int]

    def __init__(self, spatial_dims: int) -> None:
        super().__init__()
        self.spatial_dims = list(range(-spatial_dims, 0))
        self.extremes = self.pending = torch.zeros(2, 2, 1)
        self.images = self.pending_images = 0
        self.has_varied = self.pending_varied = False
        self.last_image = torch.zeros(0)

    @torch.jit.export
    def begin(self) -> None:
        self.pending, self.pending_images, self.pending_varied = self.extremes, self.images, self.has_varied

    def forward(self, x: Tensor) -> Tensor:
        by_image = torch.stack([-x.amin(self.spatial_dims), x.amax(self.spatial_dims)], -2)
        by_image = by_image.reshape(-1, 2, by_image.size(-1))
        half = (torch.arange(len(by_image)) + self.pending_images) % 2
        self.pending_images += len(by_image)
        # With one pixel and one image to a call, only the calls differ.
        is_new = self.last_image.shape == by_image[-1].shape and not torch.equal(
            self.last_image, by_image[-1]
        )
        self.pending_varied = self.pending_varied or is_new or bool((by_image.amax(0).sum(0) > 0).any())
        self.last_image = by_image[-1].clone()
        extremes = torch.stack([(by_image * (half == i)[:, None, None]).amax(0) for i in range(2)])
        # With the wrong number of channels, the layer itself is about to raise.
        if self.pending.size(2) in [1, extremes.size(2)]:
            self.pending = torch.maximum(self.pending, extremes)
        return by_image

    @torch.jit.export
    def commit(self) -> None:
        self.extremes, self.images, self.has_varied = self.pending, self.pending_images, self.pending_varied


class LayerObserver(nn.Module):
    """The range of each of a layer's input channels, and a sample of what it multiplies."""

    def __init__(self, layer: _C.LayerInfo, window: list[list[int]], weight: MakeObserver | None) -> None:
        super().__init__()
        settings = layer.settings
        self.op, self.path = layer.op, ""
        self.needs_calibration = settings.needs_calibration
        has_own_scales = not (settings.activation_observer or settings.weight_observer)
        self.weight_observer = _plain_observer(weight()) if weight else None
        self.takes_sample = has_own_scales and (layer.kind == _C.LayerKind.LINEAR or bool(window))
        self.sample = RowSample(window, settings.allows_winograd and suits(window))
        self.tracks_channels = has_own_scales and bool(window)
        self.channels = ChannelRanges(len(window[0]) if window else 0)
        self.was_reached = self.pending_reached = False
        self.was_calibrated = self.pending_empty = False

    @torch.jit.export
    def begin(self) -> None:
        self.pending_reached, self.pending_empty = self.was_reached, False
        self.channels.begin()
        self.sample.begin()

    def forward(self, x: Tensor) -> Tensor:
        if x.numel() == 0:
            self.pending_empty = True
        else:
            self.pending_reached = True
            if self.needs_calibration and x.dtype == torch.float32:
                self._observe(x.detach())
        return x

    def _observe(self, x: Tensor) -> None:
        extremes = self.channels(x) if self.tracks_channels else x
        if not _is_finite(extremes):
            raise ValueError(
                f"the input of {self.op} layer '{self.path}' holds NaN or inf, so this batch was not used"
                " for calibration. Check the data, or give the layer a dynamic qconfig or None."
            )
        if self.takes_sample:
            self.sample(x)

    @torch.jit.export
    def commit(self) -> None:
        self.was_reached = self.pending_reached
        self.channels.commit()
        # A call that took another branch counts as calibration. An empty batch does not.
        self.was_calibrated = self.was_calibrated or self.was_reached or not self.pending_empty
        self.sample.commit()


def _plain_observer(module: nn.Module) -> nn.Module:
    """A fake quantizer stands for the observer in it."""
    return getattr(module, "activation_post_process", module)


def _refuse_placeholder(factory: MakeObserver | None, role: str, path: str) -> None:
    """These only state a dtype, which is enough for fp16 layers, tables and dynamic inputs."""
    name = type(_plain_observer(factory())).__name__ if factory else None
    if name in ("PlaceholderObserver", "NoopObserver"):
        raise ValueError(
            f"the qconfig of {repr(path) if path else 'the model'} has {name} as its {role} observer, which"
            " chooses no scales, but int8 needs them. Give another observer, or use default_qconfig,"
            " float16_dynamic_qconfig or None."
        )


class Prototypes:
    """Copying a scripted module is far quicker than scripting another."""

    def __init__(self) -> None:
        self._scripted: dict[Hashable, Any] = {}

    def copy(self, key: Hashable, make: Callable[[], nn.Module]) -> Any:
        if key not in self._scripted:
            self._scripted[key] = script(make().eval())._c
        return copy.deepcopy(self._scripted[key])


class ObserverFactory:
    """Answers the prepare pass's requests for observers."""

    def __init__(self, qconfigs: QConfigMap) -> None:
        self._qconfigs = qconfigs
        self._prototypes = Prototypes()

    def layer(self, layer: _C.LayerInfo, window: list[list[int]]) -> Any:
        settings = layer.settings
        weight = self._qconfigs.factory(settings.weight_observer)
        if not (settings.is_fp16 or settings.embeddings_only):
            _refuse_placeholder(weight, "weight", layer.path)
        key = (layer.op, settings, *map(tuple, window))
        observer = self._prototypes.copy(key, lambda: LayerObserver(layer, window, weight))
        observer.setattr("path", layer.path)
        return observer

    def activation(self, path: str, settings: _C.Settings) -> Any:
        factory = self._qconfigs.factory(settings.activation_observer)
        _refuse_placeholder(factory, "activation", path)
        return self._prototypes.copy(
            (settings.activation_observer, settings.fits_scales),
            lambda: (
                DelegatingObserver(_plain_observer(factory()))
                if factory
                else RangeObserver(settings.fits_scales)
            ),
        )


def calibrated_range(observer: Any) -> _C.Range | str:
    """What an activation's observer has settled on, or else why it has nothing."""
    params = activation_params(observer)
    return _C.Range(params) if params else NEVER_REACHED
