"""Measures a model's outputs against float's, so that no mean, loud sample or large output hides a fault."""

import collections
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..fidelity import MASK_SIZE, decibels, named_tensors
from ..intake.input_sample import Example

# Fewer values than this say too little about a mean, or about the size of one sample.
MIN_VALUES = 16
# An output that varies by less than these shares of its energy is a constant: about its one mean, and about
# the mean of each feature. The latter is so in an untrained network, whose inputs fade away.
CONSTANT_SHARE, CONSTANT_FEATURES_SHARE = 1e-12, 1e-7
# A sample counts as at least this share as loud as the average one.
QUIETEST_SHARE = 1e-4
# This share of the rows of a sequence may be worse than the worst that counts.
STRAY_SHARE = 0.002
# Two classes tie if they are nearer than this share of the usual lead of the top class over the second, or of
# the top class's lead over the middle one.
TIE_OF_USUAL_LEAD, TIE_OF_OWN_RANGE = 0.1, 0.05
MAX_COLOURS = 4
# Up to this many columns of a matrix are separate answers, each perhaps in a unit of its own.
MAX_TARGETS = 32
# Changes are counted among no fewer answers than this.
MIN_ANSWERS = 20


class Scores(NamedTuple):
    # Of the worst float output, if there is one.
    sqnr_db: float | None
    worst_sample_db: float | None
    # By output, the share of classes or integers that changed. One is forgiven: among a few it may be a tie.
    changes: dict[str, float]
    # By the name of each float output: the mean square of its signal.
    powers: dict[str, float]

    @property
    def changed(self) -> float | None:
        return max(self.changes.values(), default=None)


class Pair(NamedTuple):
    """One output of one call. Its first dimension counts samples."""

    want: Tensor
    got: Tensor


def _by_sample(x: Tensor) -> Tensor:
    return x.reshape(len(x), -1).sum(1)


class FloatOutput:
    def __init__(self, pairs: list[Pair]) -> None:
        self._values, self._counted, noises = [], [], []
        self._row_noises: list[Tensor] = []
        self._matrix_noises: list[Tensor] = []
        for want, got in pairs:
            want, got = want.double(), got.double()
            is_same = (want == got) | (want.isnan() & got.isnan())
            is_counted = want.isfinite() & ~(is_same & (want.abs() >= MASK_SIZE))
            self._values.append(want.where(is_counted, 0))
            self._counted.append(is_counted)
            squares = (want - got).where(~is_same, 0).square().nan_to_num(math.inf, math.inf)
            noises.append(_by_sample(squares))
            if want.dim() == 2 and want.size(1) <= MAX_TARGETS:
                self._matrix_noises.append(squares)
            if want.dim() == 3 and want.size(2) >= MIN_VALUES:
                # A row that is louder than the others may err as much more.
                spreads = self._values[-1].var(2)
                loudness = (spreads / spreads.mean()).nan_to_num(1).clamp_min(1)
                self._row_noises.append((squares.mean(2) / loudness).flatten())
        self.noises, self.sizes = torch.cat(noises), torch.cat([_by_sample(x) for x in self._counted])
        self.signals = torch.cat([_by_sample(x.square()) for x in self._values])
        self._centre([None], CONSTANT_SHARE)
        self._centre([1, -1], CONSTANT_FEATURES_SHARE)

    def _centre(self, dims: list[int | None], least_share: float) -> None:
        found = [x for x in map(self._about_means, dims) if x is not None]
        varying = [x for x in found if x.sum() > least_share * self.signals.sum()]
        self.signals = min([self.signals, *varying], key=lambda x: float(x.sum()))

    def _about_means(self, dim: int | None) -> Tensor | None:
        """Each sample's energy about one mean, or about that of each feature along `dim`."""

        def as_rows(x: Tensor) -> Tensor:
            return x.reshape(-1, 1) if dim is None else x.movedim(dim, -1).flatten(0, -2)

        if dim is not None and (
            min(x.dim() for x in self._values) < 2 or len({x.size(dim) for x in self._values}) > 1
        ):
            return None
        counts = torch.stack([as_rows(x).sum(0) for x in self._counted]).sum(0)
        freedom = int((counts - 1).clamp_min(0).sum())
        if freedom < MIN_VALUES // 2:
            return None
        means = torch.stack([as_rows(x).sum(0) for x in self._values]).sum(0) / counts.clamp_min(1)
        energies = [
            ((as_rows(x) - means) * as_rows(is_counted)).square().reshape(len(x), -1).sum(1)
            for x, is_counted in zip(self._values, self._counted, strict=True)
        ]
        return torch.cat(energies) * (int(counts.sum()) / freedom)

    def power(self) -> float:
        return float(self.signals.sum()) / max(int(self.sizes.sum()), 1)

    def sqnr_db(self) -> float:
        return decibels(float(self.signals.sum()), float(self.noises.sum()))

    def worst_row_db(self) -> float:
        """A sample may hold many answers, such as tokens or detections, of which a few go far astray."""
        if not self._row_noises:
            return math.inf
        noises = torch.cat(self._row_noises)
        return decibels(self.power(), float(noises.topk(1 + int(STRAY_SHARE * len(noises))).values[-1]))

    def worst_column_db(self) -> float:
        """Of the columns that vary in most samples."""
        if (
            not self._matrix_noises
            or len(self._matrix_noises) < len(self._values)
            or len({x.size(1) for x in self._values}) > 1
        ):
            return math.inf
        values, noises = torch.cat(self._values), torch.cat(self._matrix_noises).mean(0)
        if len(values) < MIN_VALUES:
            return math.inf
        variances = values.var(0)
        varies = (values != values.median(0).values).double().mean(0) > 0.75
        varies &= variances > CONSTANT_FEATURES_SHARE * values.square().mean(0)
        pairs = zip(variances[varies].tolist(), noises[varies].tolist(), strict=True)
        return min((decibels(*pair) for pair in pairs), default=math.inf)

    def worst_sample_db(self) -> float:
        """A sample that lies near the mean is held to the average signal, unless it is itself quiet."""
        rows = [x.reshape(len(x), -1) for x in self._values]
        own = torch.cat([(x - x.mean(1, keepdim=True)).square().sum(1) for x in rows])
        average = self.power() * self.sizes
        signals = own.clamp(QUIETEST_SHARE * average, torch.maximum(self.signals, average))
        signals = signals.where((self.sizes >= MIN_VALUES) & (own > 0), average)
        worst = (self.noises / signals).where(self.noises > 0, 0).nan_to_num(math.inf, math.inf).argmax()
        return decibels(float(signals[worst]), float(self.noises[worst]))


def as_class_scores(x: Tensor) -> Tensor | None:
    """[answers, classes], if it may hold such. Maps have their classes second, and so have images."""
    if x.dim() > 3:
        return x.movedim(1, -1).flatten(0, -2) if x.size(1) > MAX_COLOURS else None
    return x.flatten(0, -2) if x.dim() > 1 and x.size(-1) > 1 else None


def _changed_classes(pairs: list[Pair]) -> Tensor:
    """A flag for each answer. Ties do not count, so scores that are no classes seldom raise one."""
    losses, ranges, leads = [], [], []
    for pair in pairs:
        want, got = as_class_scores(pair.want), as_class_scores(pair.got)
        if want is not None and got is not None:
            top, second = want.float().topk(2).values.T
            losses.append(top - want.gather(1, got.argmax(1, keepdim=True))[:, 0])
            ranges.append(top - want.where(want > -MASK_SIZE, math.nan).nanmedian(1).values)
            leads.append(top - second)
    if not losses:
        return torch.zeros(0, dtype=torch.bool)
    usual_lead = torch.cat(leads).nanmedian()
    return torch.cat(losses) > torch.fmax(
        TIE_OF_OWN_RANGE * torch.cat(ranges), TIE_OF_USUAL_LEAD * usual_lead
    )


def _changed_integers(pairs: list[Pair]) -> Tensor:
    """A flag for each answer. Where one value is most of them, as in a mask of rare hits, it is no answer."""
    want, got = (torch.cat([x.flatten().long() for x in side]) for side in zip(*pairs, strict=True))
    is_usual = want == want.median()
    if is_usual.double().mean() < 0.75:
        return want != got
    flags = (want != got)[~is_usual | (want != got)]
    return torch.cat([flags, flags.new_zeros(max(min(MIN_ANSWERS, len(want)) - len(flags), 0))])


def scores(examples: list[Example], wanted: list[Any], given: list[Any]) -> Scores:
    outputs = collections.defaultdict(list)
    sizes: dict[str, list[tuple[int, int]]] = collections.defaultdict(list)
    for example, wants, gots in zip(examples, wanted, given, strict=True):
        count, prefix = example.call.samples(), example.output_name
        for (name, want), (_, got) in zip(named_tensors(wants, prefix), named_tensors(gots), strict=False):
            if want.is_nested or want.layout != torch.strided:
                continue
            sizes[name].append((want.numel(), got.numel()))
            # Where shapes depend on the data, as after a threshold, elements do not correspond.
            if want.shape == got.shape and want.numel():
                has_samples = want.dim() > 0 and len(want) == count
                outputs[name].append(Pair(want, got) if has_samples else Pair(want[None], got[None]))

    floats, changes = {}, {}
    for name, pairs in outputs.items():
        if any(pair.want.is_floating_point() for pair in pairs):
            # Zeros, as from a state that no kept call has set, prove nothing.
            if not any(x.any() for pair in pairs for x in pair):
                continue
            floats[name], flags = FloatOutput(pairs), _changed_classes(pairs)
        else:
            flags = _changed_integers(pairs)
        if len(flags):
            changes[name] = max(int(flags.sum()) - 1, 0) / len(flags)
    for name, counts in sizes.items():
        if differences := sum(abs(a - b) for a, b in counts):
            changes[name] = max(changes.get(name, 0), differences / max(sum(map(max, counts)), MIN_ANSWERS))
    return Scores(
        min((x.sqnr_db() for x in floats.values()), default=None),
        min(
            (min(x.worst_sample_db(), x.worst_row_db(), x.worst_column_db()) for x in floats.values()),
            default=None,
        ),
        changes,
        {name: x.power() for name, x in floats.items()},
    )
