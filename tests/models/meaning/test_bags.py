"""An included last offset may be short of the indices. torch's kernels differ on what becomes of the rest."""

import pytest
import torch
from torch import nn

import jitquant
from agreement import Parts, assert_same_behaviour, ops, quantized

EVERY_LAYER = {"": jitquant.QConfig(every_layer=True)}


class Bag(Parts):
    def forward(self, indices, offsets, factors: torch.Tensor | None):
        return self.bag(indices, offsets, factors)


class TiedBag(Parts):
    def forward(self, indices, offsets, factors: torch.Tensor | None):
        return self.head(self.bag(indices, offsets, factors))


@pytest.mark.parametrize("kind", [Bag, TiedBag])
@pytest.mark.parametrize("padding", [None, 2])
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_a_short_last_offset(mode, padding, kind):
    bag, head = (
        nn.EmbeddingBag(12, 16, mode=mode, include_last_offset=True, padding_idx=padding),
        nn.Linear(16, 12),
    )
    head.weight = bag.weight
    model, indices = kind(bag=bag, head=head), torch.arange(9)
    converted = quantized(model, (indices, torch.tensor([0, 4, 9]), None), qconfigs=EVERY_LAYER)
    assert any(op.startswith("jitquant::embedding") for op in ops(converted))
    for offsets in ([0, 3, 5], [0, 4, 4], [0, 1], [0, 0], [0, 4, 9]):
        for factors in [None, torch.rand(9), torch.rand(18)[::2]] if mode == "sum" else [None]:
            with torch.no_grad():
                want = model(indices, torch.tensor(offsets), factors)
            got = converted(indices, torch.tensor(offsets), factors)
            assert (got - want).norm() <= 0.03 * want.norm()


def test_indices_that_no_bag_reads_may_be_out_of_range():
    model = Bag(bag=nn.EmbeddingBag(12, 16, mode="sum", include_last_offset=True))
    call = torch.tensor([1, 2, 3, -1, -1]), torch.tensor([0, 1, 3]), None
    assert_same_behaviour(model, quantized(model, call, qconfigs=EVERY_LAYER), *call)
