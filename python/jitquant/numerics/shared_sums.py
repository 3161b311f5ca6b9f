"""The bound that lets AVX2 keep several steps of a multiply in one 16-bit sum. See docs/kernels.md."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .scales import MIN_SCALE

# The most that a sum's positive levels may total, and its negative ones.
BOUND = 128
# A step takes this many weights of a row. The first two go to one sum, and the others to a second.
STEP = 4
# Scales are tried at these shares of the one that fits a row's greatest sum, on this many of its sums.
SHARES, LARGE_SUMS = (1, 0.96, 0.92, 0.88, 0.84, 0.8), 12
# Large weights may meet large inputs that the sample lacks, so shrinking them counts more than rounding.
SHRINKING_COST = 2


class SharedSums(NamedTuple):
    """Which weights of a row share a sum. A row is [channels, taps], and is packed tap by tap."""

    steps: int
    taps: int = 1
    taps_per_segment: int = 1

    def _grouped(self, matrix: Tensor) -> Tensor:
        """[rows, segments, groups, weights], where a group has two sums."""
        by_tap = matrix.unflatten(1, (-1, self.taps)).transpose(1, 2)
        segments = by_tap.reshape(len(matrix), self.taps // self.taps_per_segment, -1)
        width = STEP * self.steps
        return F.pad(segments, (0, -segments.size(2) % width)).unflatten(2, (-1, width))

    def _ungrouped(self, groups: Tensor, columns: int) -> Tensor:
        segments = groups.flatten(2)[..., : columns // groups.size(1)]
        return segments.reshape(len(groups), self.taps, -1).transpose(1, 2).flatten(1)

    def _members(self) -> Tensor:
        """[weights of a group, its two sums]."""
        return torch.eye(2, dtype=torch.float32).repeat_interleave(STEP // 2, 0).repeat(self.steps, 1)

    def scales(self, matrix: Tensor) -> Tensor:
        """For each row, the one that errs least by rounding and by shrinking the sums that pass the bound."""
        groups, members = self._grouped(matrix), self._members()
        size = matrix.abs().amax(1).clamp_min(MIN_SCALE)
        groups = groups / size[:, None, None, None]
        signs = groups.clamp_min(0), groups.clamp_max_(0).neg_()
        totals = torch.cat([(x @ members).flatten(1) for x in signs], 1)
        totals, places = totals.topk(min(LARGE_SUMS, totals.size(1)))
        energies = torch.cat([(x.square_() @ members).flatten(1) for x in signs], 1).gather(1, places)
        limits = totals[:, :1].clamp_min(1) * totals.new_tensor(SHARES)
        shrinking = (1 - limits[..., None] / totals[:, None]).clamp_min(0).square() @ energies[..., None]
        errors = matrix.size(1) * (limits / BOUND).square() / 12 + SHRINKING_COST * shrinking[..., 0]
        # One level is kept spare, since a weight that is alone in its sum must fit a byte.
        return size * limits.gather(1, errors.argmin(1, keepdim=True))[:, 0] / (BOUND - 1)

    def shrunk(self, levels: Tensor) -> Tensor:
        """With the weights of one sign scaled down wherever they pass the bound."""
        groups, members = self._grouped(levels), self._members()
        parts = groups.clamp_min(0), groups.clamp_max(0)
        positive, negative = (x * ((BOUND / (x @ members).abs()).clamp_max(1) @ members.T) for x in parts)
        return self._ungrouped(positive + negative, levels.size(1))
