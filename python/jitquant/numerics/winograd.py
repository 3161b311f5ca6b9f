"""3x3 convolutions in Winograd's form F(2x2, 3x3), which needs 16 multiplies in place of 36.

A weight in this form has a row for each position of a 4x4 tile and each output channel. Tiles are
[n, channels, 4, 4]. See docs/kernels.md.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import _C
from ..fidelity import energy
from .fitting import TRIAL_ROWS, Fit, Rounding, round_for_sample
from .weights import QuantizedWeight, WeightGrid, round_to_nearest

# The noise that all of a model's Winograd layers may add, as a share of what its convolutions have anyway.
NOISE_BUDGET = 1.0
# The share of a layer's time that the form must save, which covers the errors of the estimate.
REQUIRED_SAVING = 0.15
MAX_CHANNELS = 32768

# Times are in multiply-adds. These are for transforming 64 inputs, and one output, of one tile.
INPUT_TIME = 16000
OUTPUT_TIME = 350
# A multiply with fewer rows than this waits for its weights.
LEAST_ROWS = 10

_G = torch.tensor([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], dtype=torch.float32)
_B = torch.tensor([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]], dtype=torch.float32)


def _transformed(x: Tensor, by: Tensor) -> Tensor:
    """[n, channels, size, size] as [16, n, channels]."""
    return (torch.kron(by, by) @ x.flatten(0, 1).flatten(1).T).view(16, *x.shape[:2])


def plain_kernel(weight: Tensor) -> Tensor:
    """The 3x3 kernel whose Winograd form is nearest to `weight`, by least squares."""
    inverse = torch.linalg.pinv(_G)
    return (weight.reshape(16, -1).T @ torch.kron(inverse, inverse).T).view(-1, weight.size(1), 3, 3)


def suits(window: list[list[int]]) -> bool:
    """Whether the kernel is 3x3, with a stride and a dilation of 1."""
    return bool(window) and window[0] == [3, 3] and window[1] == window[3] == [1, 1]


def time_saved(inputs: int, outputs: int, pixels: float) -> float:
    """For an output of this many pixels. Zero unless the saving is sure."""
    outputs += -outputs % 16
    tiles = math.ceil(math.sqrt(pixels) / 2) ** 2
    direct = max(pixels, LEAST_ROWS) * 9 * inputs * outputs
    transforms = math.ceil(inputs / 64) * INPUT_TIME + outputs * OUTPUT_TIME
    saved = direct - max(tiles, LEAST_ROWS) * 16 * inputs * outputs - tiles * transforms
    return saved if saved >= REQUIRED_SAVING * direct and inputs <= MAX_CHANNELS else 0


def convolve_tiles(tiles: Tensor, params: _C.QParams, weight: QuantizedWeight) -> Tensor:
    """As the kernel does it. The result is [n, outputs, 2, 2]."""
    ops = torch.ops.jitquant
    result: Tensor = ops.conv2d(tiles, params.scale, params.zero_point, ops.conv2d_winograd_prepack(*weight))
    return result


def trial_error(kernel: Tensor, tiles: Tensor, params: _C.QParams) -> float:
    """Comparable with `Trials.error` on the tiles' first patches."""
    tiles = tiles[:: max(1, len(tiles) // TRIAL_ROWS)]
    weight = round_to_nearest(_transformed(kernel, _G).flatten(0, 1))
    errors = (
        convolve_tiles(tiles, params, weight)[..., 0, 0] - tiles[..., :3, :3].flatten(1) @ kernel.flatten(1).T
    )
    return energy(errors - errors.mean(0))


def fit_winograd(
    kernel: Tensor, tiles: Tensor, params: _C.QParams, grid: WeightGrid, cancels_mean: bool
) -> Fit:
    """As `fit`. Each position is a group."""
    rounding = Rounding(params)
    inputs = _transformed(rounding.of_input(tiles), _B).transpose(0, 1).flatten(1)
    weight, has_feedback = round_for_sample(
        _transformed(kernel, _G).flatten(0, 1), inputs, grid, cancels_mean
    )
    exact = F.conv2d(tiles.mean(0, keepdim=True), kernel)
    correction = exact.mean((0, 2, 3)) - convolve_tiles(tiles, params, weight).mean((0, 2, 3))
    return Fit(rounding, weight, correction, has_feedback)


class Offer(NamedTuple):
    """What the form would do for one layer. Noise is relative to the layer's output."""

    time_saved: float
    noise_added: float


def within_budget(offers: Mapping[int, Offer], noise: float) -> list[int]:
    """The keys of the offers that save the most for their noise, given the model's `noise` so far."""
    left, taken = NOISE_BUDGET * noise, []
    for index, offer in sorted(offers.items(), key=lambda x: x[1].noise_added / x[1].time_saved):
        if offer.noise_added <= left:
            left -= max(offer.noise_added, 0)
            taken.append(index)
    return taken
