"""The faster and coarser forms that an int8 layer can take on one kind of CPU."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _C
from ..fidelity import energy
from ..numerics.shared_sums import SharedSums
from ..numerics.weights import symmetric_scales


class Grade(NamedTuple):
    # What the report calls it.
    method: str
    # The time of its multiply tile, as a share of the untuned tile's.
    time: float
    # The noise that it adds to a typical layer, as a share of what the CPU's last grade adds.
    noise: float
    # How many steps share a 16-bit sum, or 0.
    shared_steps: int = 0
    # Of the weights, and of the rows of a dynamic layer.
    bits: int = 8


class Cpu(NamedTuple):
    name: str
    # From the finest to the fastest.
    grades: tuple[Grade, ...]
    # The nanoseconds that the untuned tile takes for a product.
    product_time: float
    # It gains nothing in calls with fewer rows.
    fewest_rows: int
    # The most SQNR that its gain is worth, unless the user names a target.
    most_db: float


AVX2 = Cpu(
    "avx2",
    (
        Grade("16-bit sums of 1 step", 0.88, 0.16, shared_steps=1),
        Grade("16-bit sums of 2 steps", 0.67, 0.44, shared_steps=2),
        Grade("16-bit sums of 4 steps", 0.59, 1, shared_steps=4),
    ),
    1 / 100,
    0,
    math.inf,
)
AVX512_VNNI = Cpu("avx512_vnni", (Grade("paired steps of 7 bits", 0.8, 1, bits=7),), 1 / 480, 32, 6)

# Without data, a grade may add this share of a weight's energy to its error, or half of its 8-bit error.
# Either costs a trained layer about 1.5 dB.
SAFE_NOISE = 8e-5

# Narrower groups of a convolution have kernels of their own.
FEWEST_GROUP_CHANNELS = 17
# kernels/paired_steps.h takes no smaller weight.
FEWEST_PAIRED_OUTPUTS, FEWEST_PAIRED_INPUTS = 64, 128


def _host() -> Cpu | None:
    ops = torch.ops.jitquant
    if ops.isa() == AVX512_VNNI.name:
        return AVX512_VNNI if ops.adds_beside_multiplies() else None
    return AVX2 if ops.isa() == AVX2.name else None


def _wanted_cpu(settings: _C.Settings) -> Cpu | None:
    if settings.weight_bits != 8 or settings.weight_observer:
        return None
    if settings.tune_for == _C.TuneFor.HOST:
        return _host() if settings.leaves_choice and not settings.every_layer else None
    return {_C.TuneFor.AVX2: AVX2, _C.TuneFor.AVX512_VNNI: AVX512_VNNI}.get(settings.tune_for)


def cpu_for(layer: _C.Layer, can_pair: Callable[[], bool]) -> Cpu | None:
    """The CPU whose grades an int8 layer may take, if there is one."""
    cpu = _wanted_cpu(layer.settings)
    if cpu is AVX512_VNNI:
        outputs, inputs = len(layer.weight), layer.weight[0].numel()
        return (
            cpu
            if outputs >= FEWEST_PAIRED_OUTPUTS and inputs >= FEWEST_PAIRED_INPUTS and can_pair()
            else None
        )
    has_narrow_groups = layer.groups > 1 and layer.weight.size(1) < FEWEST_GROUP_CHANNELS
    is_transposed = layer.kind == _C.LayerKind.CONVOLUTION and not layer.observer.sample.window
    return None if has_narrow_groups or is_transposed else cpu


def shared_sums(layer: _C.Layer, grade: Grade | None, is_winograd: bool = False) -> SharedSums | None:
    """In the order in which the layer's weight is packed."""
    if not (grade and grade.shared_steps):
        return None
    kernel = layer.weight.shape[2:]
    if is_winograd or not kernel:
        return SharedSums(grade.shared_steps)
    *_, dilation = layer.observer.sample.window
    is_row_contiguous = layer.groups == 1 and dilation[-1] == 1
    return SharedSums(grade.shared_steps, kernel.numel(), kernel[-1] if is_row_contiguous else 1)


def safe_grade(layer: _C.Layer, matrix_to_round: Callable[[], Tensor], cpu: Cpu) -> Grade | None:
    """The fastest that the weight shows to cost little. It cannot show that of fewer bits for its input."""
    safe = None
    for grade in cpu.grades:
        if not (sums := shared_sums(layer, grade)):
            break
        matrix = matrix_to_round()
        own, tuned = (
            energy(x) * matrix.size(1) / 12 for x in (symmetric_scales(matrix), sums.scales(matrix))
        )
        if tuned - own > max(own / 2, SAFE_NOISE * energy(matrix)):
            break
        safe = grade
    return safe
