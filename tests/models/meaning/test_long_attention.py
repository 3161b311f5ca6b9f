"""The int8 attention of a whole model starts at 48 tokens, and must not show."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import jitquant
from agreement import ops, quantized, sqnr_db

EVERY_LAYER = {"": jitquant.QConfig(every_layer=True)}


class Attention(nn.Module):
    def __init__(self, masking="none"):
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(64, 64) for _ in range(4))
        self.masking = masking

    def forward(self, x):
        b, n, d = x.shape
        q = self.q(x).view(b, n, 2, 32).transpose(1, 2)
        k = self.k(x).view(b, n, 2, 32).transpose(1, 2)
        v = self.v(x).view(b, n, 2, 32).transpose(1, 2)
        earlier = torch.ones(n, n, dtype=torch.bool).tril()
        if self.masking == "written":
            mixed = (q @ k.transpose(2, 3) / 6).masked_fill(~earlier, -1e9).softmax(-1) @ v
        elif self.masking == "mask":
            mixed = F.scaled_dot_product_attention(q, k, v, earlier)
        else:
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=self.masking == "flag")
        return self.out(mixed.transpose(1, 2).reshape(b, n, d))


@torch.no_grad()
@pytest.mark.parametrize("change", ["offset_values", "offset_keys", "loud_keys"])
def test_there_is_no_cliff(change):
    model, x = Attention(), 2 * torch.randn(8, 48, 64)
    if change == "offset_values":
        model.v.bias[::16] += 100
        model.out.bias -= 100 * model.out.weight[:, ::16].sum(1)
    elif change == "offset_keys":
        model.k.bias[::16] += 15
    else:
        for layer, gain in ((model.k, 8), (model.q, 1 / 8)):
            layer.weight[::16] *= gain
            layer.bias[::16] *= gain
    converted = quantized(model, 2 * torch.randn(32, 32, 64), qconfigs=EVERY_LAYER)
    assert sqnr_db(model(x), converted(x)) > sqnr_db(model(x[:, :47]), converted(x[:, :47])) - 4


@pytest.mark.parametrize("masking", ["flag", "mask", "written"])
def test_later_tokens_do_not_change_causal_results(masking):
    x = torch.randn(1, 128, 64)
    converted = quantized(Attention(masking), x, qconfigs=EVERY_LAYER)
    assert "jitquant::attention" in ops(converted)
    x[:, 101:] *= 30
    for kept in (30, 101):
        assert torch.equal(converted(x)[:, :kept], converted(x[:, :kept]))
