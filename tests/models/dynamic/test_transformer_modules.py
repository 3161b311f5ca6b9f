"""torch.nn's attention and transformer modules, on their fused and their general paths."""

import pytest
import torch
from torch import nn

import jitquant
from agreement import AUTO, DYNAMIC, Parts, assert_same_behaviour, compiled, ops, quantized, reloaded, schemes

pytestmark = pytest.mark.filterwarnings("ignore:.*nested.tensor", "ignore::torch.jit.TracerWarning")

QCONFIGS = {"": DYNAMIC}
DENSE = {"aten::linear", "aten::_native_multi_head_attention", "aten::_transformer_encoder_layer_fwd"}
WIDTH = 64


class SelfAttention(Parts):
    def forward(self, x, memory, padding):
        return self.inner(x, x, x, key_padding_mask=padding)


class CrossAttention(Parts):
    def forward(self, x, memory, padding):
        return self.inner(x, memory, memory, key_padding_mask=padding, need_weights=False)[0]


class Encoder(Parts):
    def forward(self, x, memory, padding):
        return self.inner(x, src_key_padding_mask=padding)


class CausalEncoder(Parts):
    def forward(self, x, memory, padding):
        return self.inner(x, torch.ones(x.size(1), x.size(1), dtype=torch.bool).triu(1), padding)


class Decoder(Parts):
    def forward(self, x, memory, padding):
        return self.inner(x, memory, memory_key_padding_mask=padding)


def layer(kind=nn.TransformerEncoderLayer, **options):
    return kind(WIDTH, 4, 96, batch_first=True, **options)


MODELS = {
    "self": lambda: SelfAttention(inner=nn.MultiheadAttention(WIDTH, 4, batch_first=True)),
    "cross": lambda: CrossAttention(inner=nn.MultiheadAttention(WIDTH, 4, batch_first=True)),
    "layer": lambda: CausalEncoder(inner=layer(norm_first=True, activation="gelu")),
    "nested": lambda: Encoder(inner=nn.TransformerEncoder(layer(), 1)),
    "decoder": lambda: Decoder(inner=layer(nn.TransformerDecoderLayer)),
}


def inputs(lengths=(6, 2, 4)):
    x, memory = torch.randn(2, len(lengths), 6, WIDTH)
    return x, memory, torch.arange(6) >= torch.tensor(lengths)[:, None]


def stored_weights(model):
    packed = [getattr(model, f"_packed_weight_{i}", None) for i in range(20)]
    return sum(torch.ops.jitquant.linear_unpack(x)[0].numel() for x in packed if x is not None)


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_no_layer_stays_float_and_each_weight_is_stored_once(name, traced):
    original = MODELS[name]().eval()
    model = jitquant.trace(original, inputs()) if traced else compiled(original)
    converted = reloaded(quantized(model, inputs(), inputs(), qconfigs={"": AUTO}))
    assert not DENSE & set(ops(converted))
    assert stored_weights(converted) == sum(x.numel() for x in original.parameters() if x.dim() == 2)
    assert_same_behaviour(model, converted, *inputs((5, 1)))


def test_scripted_attention_takes_every_path_of_the_original():
    model = compiled(nn.MultiheadAttention(WIDTH, 4, batch_first=True))
    converted = reloaded(jitquant.quantize_dynamic_jit(model, QCONFIGS))
    x, memory, _ = inputs()
    with torch.no_grad():
        for arguments in ((x, x, x), (x, memory, memory), (x, memory, x), (x[0], memory[0], memory[0])):
            for want, got in zip(model(*arguments), converted(*arguments), strict=True):
                assert got.stride() == want.stride()
                assert (got - want).norm() < 0.03 * want.norm()


@torch.no_grad()
def test_parts_of_a_fused_layer_follow_their_own_qconfigs():
    model = jitquant.trace(MODELS["layer"]().eval(), inputs())
    converted = jitquant.quantize_dynamic_jit(model, {"inner.linear1": jitquant.float16_dynamic_qconfig})
    assert schemes(converted) == {
        "inner.self_attn": "float",
        "inner.self_attn.out_proj": "float",
        "inner.linear1": "fp16",
        "inner.linear2": "float",
    }
    assert_same_behaviour(model, converted, *inputs(), min_db=60)
    assert_same_behaviour(model, jitquant.quantize_dynamic_jit(model, {"": None}), *inputs(), min_db=1000)
