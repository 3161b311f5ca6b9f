import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import jitquant
from agreement import (
    STATIC,
    Parts,
    assert_same_behaviour,
    batch_norm,
    calibrated,
    conv,
    ops,
    quantized,
    reloaded,
    saved,
    schemes,
    sqnr_db,
)


class Block(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv1, self.norm1 = conv(channels, channels), batch_norm(channels)
        self.conv2, self.norm2 = conv(channels, channels), batch_norm(channels)
        self.act = nn.ReLU(inplace=True)
        self.has_skip = True

    def forward(self, x):
        y = self.norm2(self.conv2(self.act(self.norm1(self.conv1(x)))))
        if self.has_skip:
            y += x
        return self.act(y)


def network(channels=8):
    return nn.Sequential(
        conv(3, channels),
        batch_norm(channels),
        nn.ReLU6(),
        nn.MaxPool2d(2),
        Block(channels),
        Block(channels),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Dropout(),
        nn.Linear(channels * 4, 10),
    ).eval()


@pytest.fixture
def images():
    return torch.randn(8, 3, 16, 16)


FORMS = {
    "scripted": lambda model, x: jitquant.script(model),
    "traced": lambda model, x: jitquant.trace(model, x),
    "frozen": lambda model, x: torch.jit._freeze.freeze(jitquant.script(model)),
    "loaded": lambda model, x: reloaded(jitquant.script(model)),
    "traced and loaded": lambda model, x: reloaded(jitquant.trace(model, x)),
    "fused": lambda model, x: jitquant.fuse_conv_bn_jit(jitquant.script(model)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_network_stays_in_int8_from_end_to_end(form, images):
    model = network()
    converted = quantized(FORMS[form](model, images), images)
    assert_same_behaviour(model, converted, images[:3], min_db=30)
    computing = [op for op in ops(converted) if op.startswith("jitquant") and "order" not in op]
    assert [op.removeprefix("jitquant::") for op in computing] == [
        "conv2d",
        "max_pool2d",
        *["conv2d"] * 4,
        "adaptive_avg_pool2d",
        "linear",
    ]


def test_a_saved_model_gives_the_same_bits_from_a_quarter_of_the_bytes(images):
    model = jitquant.script(network(192))
    converted = quantized(model, images)
    assert torch.equal(reloaded(converted)(images), converted(images))
    assert torch.equal(copy.deepcopy(converted)(images), converted(images))
    assert len(saved(converted)) <= 0.27 * len(saved(model))


def test_the_model_and_its_class_are_untouched(images):
    eager = network()
    model, sibling = jitquant.script(eager), jitquant.script(eager)
    want, code = model(images), ops(model)
    quantized(model, images)
    jitquant.quantize_jit(sibling, {"": STATIC}, lambda m: m(images), [], inplace=True)
    for other in (model, jitquant.script(eager)):
        assert ops(other) == code
        assert torch.equal(other(images), want)


@pytest.mark.parametrize("form", ["scripted", "traced"])
def test_inplace_rewrites_a_model_that_has_already_run(form, images):
    model = FORMS[form](network(), images)
    want = quantized(model, images)(images)
    model(images)
    assert jitquant.prepare_jit(model, {"": STATIC}, inplace=True) is model
    model(images)
    assert jitquant.convert_jit(model, inplace=True) is model
    assert torch.equal(model(images), want)
    assert torch.equal(reloaded(model)(images), want)


def test_a_prepared_model_computes_float_and_can_be_copied_or_saved(images):
    model = network()
    prepared = calibrated(model, images)
    assert_same_behaviour(model, prepared, images, min_db=100)
    want = jitquant.convert_jit(prepared)(images)
    for other in (prepared, copy.deepcopy(prepared), reloaded(prepared)):
        assert torch.equal(jitquant.convert_jit(other)(images), want)


def test_a_longer_path_overrides_a_shorter_one(images):
    model = network()
    qconfigs = {"": STATIC, "4": None, "4.conv2": STATIC, "9": None}
    for form in ("scripted", "traced", "loaded", "fused"):
        converted = quantized(FORMS[form](model, images), images, qconfigs=qconfigs)
        assert {path for path, scheme in schemes(converted).items() if scheme == "float"} == {"4.conv1", "9"}
        assert_same_behaviour(model, converted, images)


def test_the_debug_model_is_float_ops_that_simulate_the_final_one(images):
    prepared = calibrated(network(), images)
    debug, final = jitquant.convert_jit(prepared, debug=True), jitquant.convert_jit(prepared)
    assert {"aten::conv2d", "aten::linear", "jitquant::quantize", "jitquant::dequantize"} <= set(ops(debug))
    assert not {"jitquant::conv2d", "jitquant::linear"} & set(ops(debug))
    assert sqnr_db(final(images), debug(images)) > 50
    assert torch.equal(reloaded(debug)(images), debug(images))


class Probed(Parts):
    """The identity layer at the end shows the integers of the op before it."""

    def forward(self, x):
        y = self.first(x)
        return self.probe(self.pool(F.relu(y + y)))


@pytest.mark.parametrize("pool", [nn.Identity(), nn.MaxPool2d(2), nn.AvgPool2d(3, 2, 1, ceil_mode=True)])
def test_debug_and_final_differ_by_at_most_a_step_per_op(pool):
    probe = conv(kernel=1, bias=False)
    nn.init.dirac_(probe.weight)
    x = torch.randn(4, 4, 9, 9)
    prepared = calibrated(Probed(first=conv(), pool=pool, probe=probe), x)
    debug, final = jitquant.convert_jit(prepared, debug=True)(x), jitquant.convert_jit(prepared)(x)
    step = prepared(x).max() / 255
    assert (debug - final).abs().max() <= 1.01 * step


def test_fuse_conv_bn_leaves_a_float_model_without_batch_norm(images):
    model = jitquant.script(network())
    fused = jitquant.fuse_conv_bn_jit(model)
    assert "aten::batch_norm" in ops(model)
    assert not any("batch_norm" in op or "jitquant" in op for op in ops(fused))
    assert_same_behaviour(model, fused, images, min_db=100)


@pytest.mark.parametrize("weight_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("input_format", [torch.contiguous_format, torch.channels_last])
def test_results_have_the_memory_format_of_float(weight_format, input_format):
    model = nn.Sequential(conv(), nn.ReLU(), nn.MaxPool2d(2), Block(4)).to(memory_format=weight_format).eval()
    x = torch.randn(2, 4, 8, 8)
    assert_same_behaviour(model, quantized(model, x), x.contiguous(memory_format=input_format))
