"""Small text encoders as people write them, and what reads their tokens."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from agreement import Parts

WIDTH, WORDS, LONGEST = 32, 30, 80


def fused(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, mask[:, None, None].to(torch.bool))


def added(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    hiding = (1 - mask[:, None, None].float()) * -3.4e38
    return (q @ k.transpose(-1, -2) / 4 + hiding).softmax(-1) @ v


def biased(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    """With a bias by distance for each head."""
    places = torch.arange(q.size(2))
    bias = (places[:, None] - places).abs() * torch.tensor([-0.1, -0.3]).view(2, 1, 1)
    return (q @ k.transpose(2, 3) / 4 + bias + (1 - mask[:, None, None].float()) * -1e4).softmax(-1) @ v


def filled(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    return (q @ k.mT / 4).masked_fill(mask[:, None, None] == 0, -math.inf).softmax(3) @ v


def rotary(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    angles = torch.arange(mask.size(1))[:, None] * 0.7 ** (torch.arange(16) % 8)
    turned = [x * angles.cos() + torch.cat([-x[..., 8:], x[..., :8]], -1) * angles.sin() for x in (q, k)]
    return fused(turned[0], turned[1], v, mask)


def windowed(q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    places = torch.arange(mask.size(1))
    is_near = (places[:, None] - places).abs() < 3
    return F.scaled_dot_product_attention(q, k, v, is_near & (mask[:, None, None] != 0))


def first(y: Tensor, mask: Tensor) -> Tensor:
    return y[:, 0]


def mean(y: Tensor, mask: Tensor) -> Tensor:
    weights = mask.unsqueeze(-1).expand(y.size()).float()
    return (y * weights).sum(1) / weights.sum(1).clamp(min=1e-9)


def greatest(y: Tensor, mask: Tensor) -> Tensor:
    return y.masked_fill(mask[:, :, None] == 0, -9.0).amax(1)


Attend = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


class Block(Parts):
    def __init__(self, attend: Attend):
        layers = {name: nn.Linear(WIDTH, WIDTH) for name in ("q", "k", "v", "out", "up", "down")}
        super().__init__(attend=attend, norm=nn.LayerNorm(WIDTH), last_norm=nn.LayerNorm(WIDTH), **layers)

    def heads(self, x):
        return x.view(x.size(0), -1, 2, 16).transpose(1, 2)

    def forward(self, x, mask):
        batch, tokens, width = x.size()
        y = self.attend(self.heads(self.q(x)), self.heads(self.k(x)), self.heads(self.v(x)), mask)
        x = self.norm(x + self.out(y.transpose(1, 2).contiguous().view(batch, tokens, width)))
        return self.last_norm(x + self.down(F.gelu(self.up(x))))


class Encoder(Parts):
    def __init__(self, read, *attends: Attend):
        tables = {"words": nn.Embedding(WORDS, WIDTH), "places": nn.Embedding(LONGEST, WIDTH)}
        super().__init__(
            read=read, blocks=nn.ModuleList(map(Block, attends)), head=nn.Linear(WIDTH, 8), **tables
        )

    def forward(self, ids, mask):
        x = self.words(ids) + self.places(torch.arange(ids.size(1)))
        for block in self.blocks:
            x = block(x, mask)
        return self.head(self.read(x, mask))


def sentences(lengths=(9, 3, 6), tokens=9):
    """Ids, and a mask that hides the end of each sample."""
    mask = torch.arange(tokens) < torch.tensor(lengths)[:, None]
    return torch.randint(1, WORDS, mask.shape), mask.long()
