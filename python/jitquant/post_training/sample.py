"""A bounded, evenly spread sample of the rows that a layer multiplies by its weight."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

SAMPLE_ROWS = 1024


def _narrowed(rows: Tensor) -> Tensor:
    """In half the memory, unless that would blur a feature whose offset is far more than its spread."""
    low, high = torch.aminmax(rows, dim=0)
    is_safe = bool((torch.maximum(-low, high) <= 8 * (high.float() - low.float())).all())
    return rows.to(torch.bfloat16) if is_safe else rows


class RowSample(nn.Module):
    """Rows of a linear layer's input, or patches of a convolution's, in the order of a weight's row.

    Each row that passes gets a rank in [0, 1), and those of least rank stay. Ranks step by the golden
    ratio, so the choice is even and repeatable, and leaves torch's random state alone.

    With `keeps_tiles`, 3x3 patches are kept with the row and column that follow, as Winograd needs.
    """

    window: list[list[int]]
    rows: list[Tensor]
    ranks: list[Tensor]

    def __init__(self, window: list[list[int]], keeps_tiles: bool = False) -> None:
        super().__init__()
        self.window = [[4, 4], *window[1:]] if keeps_tiles else window
        self.keeps_tiles = keeps_tiles
        self.max_rows = SAMPLE_ROWS
        self.rows, self.ranks = [], []
        self.max_rank = 1.0
        self.seen = self.committed_seen = self.committed_chunks = 0

    @torch.jit.export
    def begin(self) -> None:
        self.seen = self.committed_seen
        self.rows, self.ranks = self.rows[: self.committed_chunks], self.ranks[: self.committed_chunks]

    def forward(self, x: Tensor) -> None:
        spatial = len(self.window[0]) if len(self.window) > 0 else 0
        patches = self._patches(x, spatial) if spatial > 0 else x.reshape(-1, x.size(-1))
        positions = patches.shape[: spatial + 1]
        count = 1
        for size in positions:
            count *= size
        ranks = (torch.arange(self.seen, self.seen + count, dtype=torch.float64) * 0.6180339887498949).frac()
        self.seen += count
        # Without this bound a large first batch would be kept whole.
        chosen = (ranks < min(self.max_rank, 2 * self.max_rows / max(self.seen, 1))).nonzero()[:, 0]
        if len(chosen) > 0:
            self.ranks.append(ranks[chosen])
            index: list[Tensor | None] = []
            for size in positions[::-1]:
                index.insert(0, chosen % size)
                chosen = chosen // size
            self.rows.append(_narrowed(torch.ops.aten.index(patches, index).flatten(1)))

    def _patches(self, x: Tensor, spatial: int) -> Tensor:
        """A view of shape [batch, *positions, channels, *taps]."""
        kernel, stride, padding, dilation = self.window
        if x.dim() == spatial + 1:
            x = x.unsqueeze(0)
        sides = [padding[spatial - 1 - i // 2] + i % 2 * int(self.keeps_tiles) for i in range(2 * spatial)]
        if max(sides) > 0:
            x = torch.constant_pad_nd(x, sides)
        for i in range(spatial):
            x = x.unfold(2 + i, dilation[i] * (kernel[i] - 1) + 1, stride[i])[..., :: dilation[i]]
        return x.movedim(1, spatial + 1)

    @torch.jit.export
    def commit(self) -> None:
        if sum([len(ranks) for ranks in self.ranks]) > self.max_rows * 5 // 4:
            ranks, kept = torch.cat(self.ranks).topk(self.max_rows, largest=False)
            self.rows, self.ranks = [_narrowed(torch.cat(self.rows)[kept])], [ranks]
            self.max_rank = float(ranks[-1])
        self.committed_seen, self.committed_chunks = self.seen, len(self.rows)


def _committed(sample: Any, side: int) -> list[Tensor]:
    chunks: list[Tensor] = sample.rows[: sample.committed_chunks]
    if not sample.keeps_tiles:
        return chunks
    return [chunk.unflatten(1, (-1, 4, 4))[..., :side, :side].flatten(1) for chunk in chunks]


def sampled_rows(samples: Iterable[Any]) -> Tensor | None:
    """All that some scripted `RowSample`s hold from calls that succeeded."""
    chunks = [chunk for sample in samples for chunk in _committed(sample, 3)]
    return torch.cat(chunks).float() if chunks else None


def sampled_tiles(sample: Any) -> Tensor:
    """[n, channels, 4, 4], from a sample that keeps tiles and is not empty."""
    return torch.cat(_committed(sample, 4)).float().unflatten(1, (-1, 4, 4))
