import pytest
import torch
from torch import nn
from torch.ao.quantization import default_qconfig as torch_qconfig

import jitquant
from agreement import (
    AUTO,
    STATIC,
    Parts,
    assert_same_behaviour,
    calibrated,
    conv,
    ops,
    quantized,
    reloaded,
    sqnr_db,
)
from jitquant.numerics import winograd

DEFAULT = {"": AUTO}


class Block(Parts):
    def forward(self, x):
        x = self.stem(x).relu()
        return (self.second(self.first(x).relu()) + x).relu()


def block():
    return Block(stem=conv(3, 128), first=conv(128, 128), second=conv(128, 128, bias=False))


def images(count=4, channels=3):
    return nn.functional.interpolate(torch.randn(count, channels, 4, 4), (13, 14), mode="bilinear")


def winograd_paths(model):
    return [layer.path for layer in jitquant.report(model).layers if "winograd" in layer.methods]


@pytest.fixture
def no_budget(monkeypatch):
    monkeypatch.setattr(winograd, "NOISE_BUDGET", 1e9)


def test_wide_layers_take_the_form_and_behave_as_before(no_budget):
    model, seen = block(), images(16)
    prepared, direct = calibrated(model, seen, qconfigs=DEFAULT), quantized(model, seen)
    converted = jitquant.convert_jit(prepared)
    # A debug model's scales are fixed, so it is held against a model whose scales are too.
    prepared = calibrated(model, seen, qconfigs={"": jitquant.QConfig(activations="static", winograd=True)})
    fixed, debug = jitquant.convert_jit(prepared), jitquant.convert_jit(prepared, debug=True)
    assert winograd_paths(converted) == ["first", "second"]
    assert ops(debug).count("jitquant::conv2d_winograd_simulate") == 2
    for x in (images(), images()[0], images()[:0], images()[..., :1, :5]):
        assert_same_behaviour(model, converted, x, min_db=sqnr_db(model(x), direct(x)) - 2)
        assert_same_behaviour(reloaded(debug), fixed, x, min_db=45)
        assert torch.equal(reloaded(converted)(x), converted(x))


def test_an_activation_is_fused_into_it(no_budget):
    model = nn.Sequential(conv(3, 128), nn.SiLU(), conv(128, 128), nn.SiLU(), conv(128, 128, groups=128))
    x = images(16)
    converted = quantized(model, x, qconfigs=DEFAULT)
    assert winograd_paths(converted) == ["2"]
    assert "silu" in jitquant.report(converted).layers[1].fused_ops
    assert_same_behaviour(model, converted, x, min_db=30)


def test_signed_input_and_uneven_padding(no_budget):
    model, x = nn.Sequential(conv(128, 100, padding=(0, 2))), images(16, 128)
    converted = quantized(model, x, qconfigs={"": jitquant.QConfig(activations="static", winograd=True)})
    assert winograd_paths(converted) == ["0"]
    assert_same_behaviour(model, converted, x, min_db=30)


@pytest.mark.parametrize(
    "qconfig", [jitquant.QConfig(winograd=False, every_layer=True), STATIC, torch_qconfig]
)
def test_other_qconfigs_leave_it_off(qconfig, no_budget):
    assert winograd_paths(quantized(block(), images(), qconfigs={"": qconfig})) == []


@pytest.mark.parametrize("options", [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"kernel": 1}])
def test_other_geometries_stay_direct(options, no_budget):
    model = nn.Sequential(conv(256, 256, **options))
    assert winograd_paths(quantized(model, images(2, 256), qconfigs=DEFAULT)) == []


def test_it_saves_nothing_on_few_channels_or_pixels():
    assert winograd.time_saved(16, 16, 56 * 56) == winograd.time_saved(512, 512, 9) == 0
    assert winograd.time_saved(512, 512, 49) > 0


def test_the_budget_goes_to_the_layers_that_save_most_for_their_noise():
    offers = {0: winograd.Offer(1, 0.6), 3: winograd.Offer(9, 0.7), 5: winograd.Offer(0.1, 0.2)}
    assert winograd.within_budget(offers, 1 / winograd.NOISE_BUDGET) == [3, 5]
    assert winograd.within_budget(offers, 0) == []


def test_compare_measures_the_error_that_the_layer_makes(no_budget):
    model, x = jitquant.script(nn.Sequential(conv(128, 128)).eval()), images(8, 128)
    converted = quantized(model, x, qconfigs=DEFAULT)
    assert winograd_paths(converted) == ["0"]
    (layer,) = jitquant.compare(model, converted, [x]).layers
    assert layer.sqnr_db == pytest.approx(sqnr_db(model(x), converted(x)), abs=1.5)
