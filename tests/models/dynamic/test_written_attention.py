"""Attention as models write it themselves."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import jitquant
from agreement import (
    DYNAMIC,
    Parts,
    assert_agrees,
    assert_same_behaviour,
    compiled,
    ops,
    quantized,
    reloaded,
    schemes,
)

QCONFIGS = {"": DYNAMIC}
WIDTH = 32


class Attention(Parts):
    def __init__(self, mix):
        super().__init__(mix=mix, **{name: nn.Linear(WIDTH, WIDTH, bias=name != "k") for name in "qkvo"})

    def heads(self, x):
        return x.view(x.size(0), x.size(1), 4, 8).transpose(1, 2)

    def forward(self, x, keep):
        y = self.mix(self.heads(self.q(x)), self.heads(self.k(x)), self.heads(self.v(x)), keep)
        return self.o(y.transpose(1, 2).contiguous().view(x.size(0), x.size(1), -1))


def fused(q, k, v, keep):
    return F.scaled_dot_product_attention(q, k, v, keep)


def filled(q, k, v, keep):
    return (q @ k.transpose(-1, -2) / math.sqrt(8)).masked_fill(~keep, -math.inf).softmax(-1) @ v


def filled_in_place(q, k, v, keep):
    return (q @ k.transpose(-1, -2)).masked_fill_(~keep, -1e9).softmax(-1) @ v


def added(q, k, v, keep):
    return F.softmax(~keep * torch.finfo(torch.float32).min + q @ k.mT * 0.3, -1, dtype=torch.float32) @ v


def chosen(q, k, v, keep):
    return torch.where(keep, q @ k.transpose(2, 3), -1e30).softmax(3) @ v


def batched(q, k, v, keep):
    mask = torch.where(keep, 0.0, -math.inf).expand(-1, 4, -1, -1).flatten(0, 1)
    scores = torch.baddbmm(mask, q.flatten(0, 1), k.flatten(0, 1).transpose(1, 2), alpha=0.3)
    return torch.bmm(scores.softmax(-1), v.flatten(0, 1)).view(q.shape)


def inputs(batch=3, tokens=7):
    keep = torch.rand(batch, 1, tokens, tokens) > 0.3
    return torch.randn(batch, tokens, WIDTH), keep | torch.eye(tokens, dtype=torch.bool)


@pytest.mark.parametrize("mix", [fused, filled, filled_in_place, added, chosen, batched])
def test_each_form_is_fused_and_treats_blind_queries_as_float_does(mix):
    model = jitquant.trace(Attention(mix).eval(), inputs())
    converted = reloaded(jitquant.quantize_dynamic_jit(model, QCONFIGS))
    assert ops(converted).count("jitquant::attention") == 1
    assert ops(converted).count("jitquant::linear_dynamic") == 2
    assert not {"aten::softmax", "aten::matmul"} & set(ops(converted)) or mix in (chosen, batched)
    for tokens in (5, 50):
        x, keep = inputs(2, tokens)
        keep[0, 0, 3] = False
        want, got = model(x, keep), converted(x, keep)
        assert torch.equal(want.isnan(), got.isnan())
        assert_agrees(want.nan_to_num(), got.nan_to_num(), 30)


def test_many_faint_keys_beside_a_strong_one_still_count():
    def with_sink(q, k, v, keep):
        return F.scaled_dot_product_attention(q, k, v, 8.0 * (torch.arange(q.size(2)) == 0)[None])

    model = jitquant.trace(Attention(with_sink).eval(), inputs())
    assert_same_behaviour(model, jitquant.quantize_dynamic_jit(model, QCONFIGS), *inputs(1, 1500), min_db=35)


def test_merged_layers_keep_their_notes_and_the_debug_model_agrees():
    model = jitquant.trace(Attention(fused).eval(), inputs())
    batch = inputs()
    final, debug = (quantized(model, batch, debug=debug) for debug in (False, True))
    assert schemes(final) == dict.fromkeys("qkvo", "static")
    assert ops(final).count("jitquant::linear") == ops(debug).count("aten::linear") == 2
    assert "jitquant::attention" not in ops(debug)
    assert_same_behaviour(debug, final, *inputs(), min_db=50)


def test_layers_with_other_settings_are_not_merged():
    model = jitquant.trace(Attention(fused).eval(), inputs())
    converted = jitquant.quantize_dynamic_jit(
        model, {**QCONFIGS, "k": None, "v": jitquant.float16_dynamic_qconfig}
    )
    assert schemes(converted) == {"q": "dynamic", "k": "float", "v": "fp16", "o": "dynamic"}
    assert_same_behaviour(model, converted, *inputs())


def test_a_part_without_a_qconfig_is_exact():
    class Stack(Parts):
        def forward(self, x, keep):
            y = self.first(x)
            z = self.norm(self.attention(y, keep))
            return y, z, self.last(z)

    parts = {"attention": Attention(filled), "norm": nn.LayerNorm(WIDTH)}
    model = Stack(first=nn.Linear(WIDTH, WIDTH), last=nn.Linear(WIDTH, 4), **parts).eval()
    converted = jitquant.quantize_dynamic_jit(
        jitquant.trace(model, inputs()), QCONFIGS | dict.fromkeys(parts)
    )
    x, keep = inputs()
    y, z, _ = converted(x, keep)
    with torch.no_grad():
        assert torch.equal(z, model.norm(model.attention(y, keep)))


@pytest.mark.parametrize(("shape", "mask"), [((2, 5), (5,)), ((5,), (3, 5, 5)), ((2, 3, 1, 5), ())])
def test_attention_of_unknown_rank_and_masks_that_widen_it(shape, mask):
    class Single(Parts):
        def forward(self, x, mask):
            return (self.q(x) @ self.k(x).transpose(-1, -2) + mask).softmax(-1) @ self.v(x)

    model = compiled(Single(**{name: nn.Linear(WIDTH, WIDTH) for name in "qkv"}))
    converted = jitquant.quantize_dynamic_jit(model, QCONFIGS)
    assert "jitquant::attention" in ops(converted)
    assert_same_behaviour(model, converted, torch.randn(*shape, WIDTH), torch.randn(mask))


def test_the_views_around_attention_are_fused():
    model = jitquant.trace(Attention(fused).eval(), inputs())
    converted = reloaded(jitquant.quantize_dynamic_jit(model, QCONFIGS))
    assert ops(converted).count("jitquant::split_heads") == 3
    assert not {"aten::reshape", "aten::transpose"} & set(ops(converted))
    assert_same_behaviour(model, converted, *inputs(2, 11))


def test_returned_keys_keep_their_strides():
    class Caching(Attention):
        def forward(self, x, keep):
            q, k, v = self.heads(self.q(x)), self.heads(self.k(x)), self.heads(self.v(x))
            return self.mix(q, k, v, keep), k, v

    for mix in (fused, filled):
        model = jitquant.trace(Caching(mix).eval(), inputs())
        assert_same_behaviour(model, jitquant.quantize_dynamic_jit(model, QCONFIGS), *inputs())


@pytest.mark.parametrize("token", [0, 2, -1, slice(1, 3), slice(-2, None)])
def test_a_classifier_runs_its_last_block_on_the_tokens_that_it_reads(token):
    class Classifier(Parts):
        def forward(self, x, keep):
            x = self.norm(x + self.attention(x, keep))
            return self.head((x + self.down(F.gelu(self.up(x))))[:, token])

    model = Classifier(
        attention=Attention(fused),
        norm=nn.LayerNorm(WIDTH),
        up=nn.Linear(WIDTH, 64),
        down=nn.Linear(64, WIDTH),
        head=nn.Linear(WIDTH, 9),
    )
    model = jitquant.trace(model.eval(), inputs())
    converted = reloaded(jitquant.quantize_dynamic_jit(model, QCONFIGS))
    assert_same_behaviour(model, converted, *inputs(4, 9), min_db=30)
    with torch.profiler.profile(record_shapes=True) as profile:
        converted(*inputs(4, 9))
    tokens = {
        x.name: x.input_shapes[0][-2]
        for x in profile.events()
        if x.name in ("jitquant::attention", "jitquant::feed_forward")
    }
    assert len(tokens) == 2
    assert max(tokens.values()) <= 3
