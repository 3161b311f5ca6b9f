"""Padded tokens are skipped where nobody reads them, and only there."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import jitquant
from agreement import (
    AUTO,
    DYNAMIC,
    STATIC,
    Parts,
    assert_agrees,
    assert_same_behaviour,
    compiled,
    conv,
    ops,
    quantized,
    reloaded,
)
from encoders import (
    WIDTH,
    WORDS,
    Encoder,
    added,
    biased,
    filled,
    first,
    fused,
    greatest,
    mean,
    rotary,
    sentences,
    windowed,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*nested.tensor", "ignore::torch.jit.TracerWarning")

FP16 = jitquant.float16_dynamic_qconfig
# fp16 is so near float that one token too few, or one in the wrong place, shows.
EXACT_DB = 55
MASKS = {
    "right": [[1, 1, 1, 0, 0, 0, 0], [1, 1, 1, 1, 1, 1, 1], [1, 0, 0, 0, 0, 0, 0]],
    "left": [[0, 0, 0, 1, 1, 1, 1], [0, 0, 0, 0, 0, 0, 1], [0, 1, 1, 1, 1, 0, 0]],
    "holes": [[1, 0, 0, 1, 1, 0, 0], [0, 1, 0, 1, 0, 1, 0]],
    "empty": [[1, 1, 0, 0, 0], [0, 0, 0, 0, 0], [1, 1, 1, 0, 0]],
    "none": [[1, 1, 1], [1, 1, 1]],
    "alone": [[1, 1, 0, 0]],
    "one token": [[1], [0]],
    "fractions": [[1, 0.5, 1, 0.9999, 0, 0], [1, 1, 0, 0, 1e-3, 0], [0.25, 0.25, 0, 0, 0, 0]],
    "flags": [[True, True, False], [False, True, False]],
}


def calls_of(model, *inputs):
    with torch.no_grad(), torch.profiler.profile(record_shapes=True) as profile:
        model(*inputs)
    return profile.events()


def rows_of_layers(model, *inputs):
    """How many rows each quantized layer gets."""
    layers = [
        x for x in calls_of(model, *inputs) if x.name.startswith(("jitquant::linear", "jitquant::feed"))
    ]
    return [torch.Size(x.input_shapes[0][:-1]).numel() for x in layers]


def assert_skips_padding(converted):
    ids, mask = sentences()
    assert max(rows_of_layers(converted, ids, mask)) == mask.sum()


@torch.no_grad()
def assert_agrees_on_any_mask(model, converted, names=MASKS):
    for name in names:
        mask = torch.tensor(MASKS[name])
        ids = torch.randint(WORDS, mask.shape)
        want, got = model(ids, mask), converted(ids, mask)
        assert torch.equal(want.isnan(), got.isnan()), name
        assert_agrees(want.nan_to_num(), got.nan_to_num(), EXACT_DB)


def in_fp16(model):
    return reloaded(jitquant.quantize_dynamic_jit(model, {"": FP16}))


def traced(model):
    return jitquant.trace(model.eval(), sentences(), check_trace=False)


@pytest.mark.parametrize(
    ("attend", "read"),
    [
        (fused, first),
        (fused, mean),
        (added, first),
        (added, greatest),
        (biased, mean),
        (filled, first),
        (rotary, mean),
    ],
)
def test_only_real_tokens_run_and_any_mask_gives_the_results_of_float(attend, read):
    model = traced(Encoder(read, attend, attend))
    converted = in_fp16(model)
    assert_skips_padding(converted)
    assert_agrees_on_any_mask(model, converted)


@pytest.mark.parametrize("read", [first, mean])
def test_a_scripted_model_may_have_another_mask_in_each_layer(read):
    model = compiled(Encoder(read, windowed, added, fused))
    converted = in_fp16(model)
    assert_skips_padding(converted)
    assert_agrees_on_any_mask(model, converted)


READERS = {
    "returned": lambda y, mask: y,
    "plain mean": lambda y, mask: y.mean(1),
    "last": lambda y, mask: y[:, -1],
    "some": lambda y, mask: y[:, 2:5],
    "by index": lambda y, mask: y[torch.arange(y.size(0)), mask.argmin(1)],
    "weights on the padding": lambda y, mask: (y * (1 - mask[..., None].float())).sum(1),
    "chosen": lambda y, mask: torch.where(mask[..., None] != 0, y, 0.5),
    "not chosen": lambda y, mask: torch.where(mask[..., None] != 0, 0.5, y),
    "also all": lambda y, mask: mean(y, mask) + y.sum(1),
    "mixed samples": lambda y, mask: y.reshape(y.size(1), y.size(0), -1).transpose(0, 1)[:, 0],
    "shifted": lambda y, mask: mean(y.roll(-1, 1), mask),
    "counted": lambda y, mask: mean(y, mask) * y.size(1) + y.numel() / 99,
}


@pytest.mark.parametrize("reader", READERS)
def test_a_padded_token_that_is_read_has_the_value_of_float(reader):
    model = traced(Encoder(READERS[reader], fused))
    assert_agrees_on_any_mask(model, in_fp16(model), ["right", "left", "holes"])


def test_a_layer_that_sees_the_padding_keeps_it_for_the_layers_before_it():
    model = traced(Encoder(mean, fused, lambda q, k, v, mask: (q @ k.mT).softmax(-1) @ v, fused))
    converted, (ids, mask) = in_fp16(model), sentences()
    rows = rows_of_layers(converted, ids, mask)
    assert (rows[0], rows[-2]) == (mask.numel(), mask.sum())
    assert_agrees_on_any_mask(model, converted)


class Stock(Parts):
    def __init__(self, read, batch_first, nests):
        layer = nn.TransformerEncoderLayer(WIDTH, 2, 48, batch_first=batch_first, norm_first=not nests)
        encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=nests)
        super().__init__(
            read=read, words=nn.Embedding(WORDS, WIDTH), encoder=encoder, head=nn.Linear(WIDTH, 8)
        )
        self.token_dim = int(batch_first)

    def forward(self, ids, mask):
        y = self.encoder(self.words(ids).transpose(1, self.token_dim), src_key_padding_mask=mask == 0)
        return self.head(self.read(y.transpose(1, self.token_dim), mask))


@pytest.mark.parametrize(("read", "batch_first"), [(first, False), (mean, False), (mean, True)])
@torch.no_grad()
def test_the_encoder_of_torch(read, batch_first):
    model = traced(Stock(read, batch_first, nests=False))
    converted = in_fp16(model)
    assert_skips_padding(converted)
    assert_agrees_on_any_mask(model, converted)


@pytest.mark.parametrize("compile_", [traced, compiled])
@torch.no_grad()
def test_the_encoder_of_torch_with_nested_tensors(compile_):
    model = compile_(Stock(mean, batch_first=True, nests=True))
    converted = in_fp16(model)
    # The profiler loses shapes beside nested tensors. Packing calls other ops only if it has work to do.
    packings = [x for x in calls_of(converted, *sentences()) if x.name == "jitquant::pack_tokens"]
    assert len(packings) == 2 and all(x.cpu_children for x in packings)
    assert_agrees_on_any_mask(
        model, converted, ["right", "none", "alone"] + ["left"] * (compile_ is compiled)
    )


@functools.cache
def classifier():
    torch.manual_seed(0)
    return traced(Encoder(first, added, fused, fused))


@pytest.mark.parametrize("qconfig", [AUTO, DYNAMIC, STATIC])
@torch.no_grad()
def test_int8_gives_a_sample_the_same_bits_in_any_batch(qconfig):
    converted = quantized(classifier(), sentences([9] * 40), sentences(), qconfigs={"": qconfig})
    assert_skips_padding(converted)
    lengths = [70, 3, 55, 20]
    ids, mask = sentences(lengths, 70)
    assert_same_behaviour(classifier(), converted, ids, mask)
    alone = [converted(ids[None, i, :length], mask[None, i, :length]) for i, length in enumerate(lengths)]
    assert torch.equal(torch.cat(alone), converted(ids, mask))


def test_the_debug_model_computes_all_tokens_and_agrees():
    final, debug = (
        quantized(classifier(), sentences(), qconfigs={"": DYNAMIC}, debug=x) for x in (False, True)
    )
    assert "jitquant::find_tokens" not in ops(debug)
    assert_same_behaviour(debug, final, *sentences(), min_db=40)


def test_compare_times_every_layer():
    converted = jitquant.quantize_dynamic_jit(classifier(), {"": DYNAMIC})
    comparison = jitquant.compare(classifier(), converted, [sentences()])
    assert all(layer.latency_ms > 0 for layer in comparison.layers)
    assert "jitquant::find_tokens" in {x.op for x in comparison.other_ops}


def test_a_trained_model():
    model = compiled(Encoder(mean, fused)).train()
    prepared = jitquant.prepare_qat_jit(model, {"": jitquant.default_qat_qconfig})
    for _ in range(3):
        prepared(*sentences([9, 4] * 20))
    converted = jitquant.convert_jit(prepared.eval())
    assert_skips_padding(converted)
    assert_same_behaviour(prepared, converted, *sentences(), min_db=30)


@pytest.mark.parametrize("branches", [False, True])
def test_a_scripted_model_whose_mask_is_optional(branches):
    class Either(Parts):
        def forward(self, x, keep: torch.Tensor | None):
            y = self.layer(x).unflatten(-1, [2, 16]).transpose(1, 2)
            if not self.branches:
                y = F.scaled_dot_product_attention(y, y, y, keep)
            elif keep is None:
                y = F.scaled_dot_product_attention(y, y, y)
            else:
                y = F.scaled_dot_product_attention(y, y, y, keep)
            return self.last(y.transpose(1, 2).flatten(2))[:, 0]

    model = compiled(Either(branches=branches, layer=nn.Linear(WIDTH, WIDTH), last=nn.Linear(WIDTH, 8)))
    converted, x, keep = in_fp16(model), torch.randn(3, 9, WIDTH), sentences()[1].bool()[:, None, None]
    assert rows_of_layers(converted, x, keep) == [keep.sum()] * 2
    for mask in (keep, None):
        assert_same_behaviour(model, converted, x, mask, min_db=EXACT_DB)


def test_inputs_that_are_no_batch_of_tokens_run_as_in_float():
    class Loose(Parts):
        def forward(self, x, extra, keep, tokens: int):
            y = (self.layer(x) + extra).view(-1, tokens, 2, 16).transpose(1, 2)
            y = F.scaled_dot_product_attention(y, y, y, keep[:, None, None])
            return self.head(y.transpose(1, 2).flatten(2)[:, 0])

    model = compiled(Loose(layer=nn.Linear(WIDTH, WIDTH), head=nn.Linear(WIDTH, 8)))
    converted, keep = in_fp16(model), sentences([4, 2, 1], 4)[1].bool()
    x, extra = torch.randn(3, 4, WIDTH), torch.randn(4, WIDTH)
    assert rows_of_layers(converted, x, extra, keep, 4)[0] == keep.sum()
    for inputs in [
        (x, extra, keep, 4),
        (x, extra[0, 0].double(), keep, 4),
        (x.flatten(0, 1), extra[0], keep, 4),
        (x.view(4, 3, WIDTH), extra[0], keep, 4),
        (x[:1], x, keep, 4),
        (x, extra, keep[1:2], 4),
        (x[:0], extra, keep[:0], 4),
    ]:
        assert_same_behaviour(model, converted, *inputs, min_db=EXACT_DB)


def test_a_mask_that_is_written_to_between_layers_is_read_when_float_reads_it():
    class Rewriting(Encoder):
        def forward(self, ids, mask):
            x, mask = self.words(ids), mask.clone()
            for block in self.blocks:
                x = block(x, mask)
                mask.fill_(1)
            return self.head(x[:, 0])

    model = compiled(Rewriting(first, fused, fused))
    assert_agrees_on_any_mask(model, in_fp16(model), ["right"])


def test_weights_are_those_of_the_time_when_they_were_cast():
    class Casting(Encoder):
        def forward(self, ids, mask):
            source = torch.ones_like(mask)[..., None]
            weights = source.float()
            source.mul_(mask[..., None])
            return self.head((self.blocks[0](self.words(ids), mask) * weights).sum(1))

    model = compiled(Casting(first, fused))
    assert_agrees_on_any_mask(model, in_fp16(model), ["right"])


@pytest.mark.parametrize(("qconfig", "rows"), [(AUTO, 18), (STATIC, 27)])
def test_tokens_from_a_convolution_are_packed_unless_static_layers_judge_each_sample(qconfig, rows):
    class Listening(Encoder):
        def forward(self, x, mask):
            return self.head(mean(self.blocks[0](self.stem(x).relu().flatten(2).transpose(1, 2), mask), mask))

    model, mask = Listening(mean, fused), sentences()[1]
    model.stem, x = conv(4, WIDTH), torch.randn(3, 4, 3, 3)
    converted = quantized(model, (x, mask), qconfigs={"": qconfig, "stem": AUTO})
    assert max(rows_of_layers(converted, x, mask)) == rows
    assert_same_behaviour(model, converted, x, mask)
