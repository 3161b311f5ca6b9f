"""How near a quantized model's outputs are to the float model's."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor


def energy(x: Tensor) -> float:
    return float(torch.linalg.vector_norm(x, dtype=torch.float64)) ** 2


def decibels(signal: float, noise: float) -> float:
    if noise == 0:
        return math.inf
    return 10 * math.log10(signal / noise) if signal > 0 and math.isfinite(noise) else -math.inf


def _tensors(value: Any, name: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _tensors(item, f"{name}[{key!r}]")
    elif isinstance(value, tuple | list):
        for index, item in enumerate(value):
            yield from _tensors(item, f"{name}[{index}]")


@dataclasses.dataclass
class OutputFidelity:
    signal: float = 0
    noise: float = 0
    rows: int = 0
    agreeing_rows: int = 0

    @property
    def sqnr_db(self) -> float:
        return decibels(self.signal, self.noise)

    def add(self, want: Tensor, got: Tensor) -> None:
        want, got = want.double(), got.double()
        # Masked scores are infinite in both.
        self.signal += energy(want.nan_to_num(0, 0, 0))
        self.noise += energy((want - got).where((want != got) & ~(want.isnan() & got.isnan()), 0))
        if want.dim() == 2 and want.size(1) > 1:
            self.rows += len(want)
            self.agreeing_rows += int((want.argmax(1) == got.argmax(1)).sum())


class Fidelity:
    """Sums over batches, for each floating-point tensor in the outputs."""

    def __init__(self) -> None:
        self.outputs: dict[str, OutputFidelity] = {}

    def add(self, want: Any, got: Any) -> None:
        for (name, wanted), (_, given) in zip(
            _tensors(want, "output"), _tensors(got, "output"), strict=False
        ):
            # Where shapes depend on the data, as after a threshold, elements do not correspond.
            if wanted.is_floating_point() and wanted.shape == given.shape:
                self.outputs.setdefault(name, OutputFidelity()).add(wanted, given)

    @property
    def worst_db(self) -> float:
        return min((output.sqnr_db for output in self.outputs.values()), default=math.inf)
