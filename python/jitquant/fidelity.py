"""How near a quantized model's outputs are to the float model's."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

# Masks fill scores with values from this size up.
MASK_SIZE = 1e4
# Two float forms of one model differ by rounding alone.
SAME_DB, SAME_SHARE = 60, 0.99


def energy(x: Tensor) -> float:
    return float(torch.linalg.vector_norm(x, dtype=torch.float64)) ** 2


def decibels(signal: float, noise: float) -> float:
    if noise == 0:
        return math.inf
    return 10 * math.log10(signal / noise) if signal > 0 and math.isfinite(noise) else -math.inf


def named_tensors(value: Any, name: str = "output") -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name, torch.view_as_real(value.resolve_conj()) if value.is_complex() else value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from named_tensors(item, f"{name}[{key!r}]")
    elif isinstance(value, tuple | list):
        for index, item in enumerate(value):
            yield from named_tensors(item, f"{name}[{index}]")


@dataclasses.dataclass
class OutputFidelity:
    is_float: bool
    signal: float = 0
    noise: float = 0
    # The elements of an integer or bool output, or the top classes of the rows of a float matrix.
    answers: int = 0
    same_answers: int = 0

    @property
    def sqnr_db(self) -> float | None:
        return decibels(self.signal, self.noise) if self.is_float else None

    @property
    def agreement(self) -> float | None:
        return self.same_answers / self.answers if self.answers else None

    def add(self, want: Tensor, got: Tensor) -> None:
        if self.is_float:
            want, got = want.double(), got.double()
            is_same = (want == got) | (want.isnan() & got.isnan())
            is_masked = is_same & (want.abs() >= MASK_SIZE)
            self.signal += energy(want.nan_to_num(0, 0, 0).where(~is_masked, 0))
            self.noise += energy((want - got).where(~is_same, 0))
            if want.dim() != 2 or want.size(1) < 2:
                return
            want, got = want.argmax(1), got.argmax(1)
        self.answers += want.numel()
        self.same_answers += int((want == got).sum())


class Fidelity:
    """Sums over batches, for each tensor in the outputs."""

    def __init__(self) -> None:
        self.outputs: dict[str, OutputFidelity] = {}

    def add(self, want: Any, got: Any) -> None:
        for (name, wanted), (_, given) in zip(named_tensors(want), named_tensors(got), strict=False):
            # Where shapes depend on the data, as after a threshold, elements do not correspond.
            if wanted.shape == given.shape and wanted.numel():
                self.outputs.setdefault(name, OutputFidelity(wanted.is_floating_point())).add(wanted, given)

    @property
    def has_floats(self) -> bool:
        return any(output.is_float for output in self.outputs.values())

    @property
    def worst_db(self) -> float:
        return min((x.sqnr_db for x in self.outputs.values() if x.sqnr_db is not None), default=math.inf)

    @property
    def worst_agreement(self) -> float:
        """Of the integer and bool outputs. One change is forgiven: among a few answers it may be a tie."""
        shares = ((x.same_answers + 1) / x.answers for x in self.outputs.values() if not x.is_float)
        return min([1.0, *shares])


def difference(want: Any, got: Any) -> str | None:
    """How the results of two float forms of a model differ, if by more than rounding."""
    wanted, given = ([list(x.shape) for _, x in named_tensors(result)] for result in (want, got))
    if wanted != given:
        return f"it gives the shapes {given} instead of {wanted}"
    fidelity = Fidelity()
    fidelity.add(want, got)
    if fidelity.worst_db < SAME_DB:
        return f"its SQNR is {fidelity.worst_db:.1f} dB"
    return "it gives other integers" if fidelity.worst_agreement < SAME_SHARE else None
