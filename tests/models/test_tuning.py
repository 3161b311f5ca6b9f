"""Conversion gives up some accuracy for the faster tiles of one kind of CPU."""

import dataclasses

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import jitquant
from agreement import AUTO, Parts, conv, quantized, reloaded, sqnr_db
from jitquant.numerics import weights
from jitquant.numerics.shared_sums import SharedSums
from touchy import Sum, Touchy, centred_db


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


def tuned_for(name, **settings):
    return {"": dataclasses.replace(AUTO, tune_for=name, **settings)}


def grades(model):
    """The last method of each layer that is tuned."""
    layers = jitquant.report(model).layers
    return {x.path: x.methods[-1] for x in layers if x.methods and " step" in x.methods[-1]}


def tiles(model):
    return {
        packed.tile()
        for layer in jitquant.reports.inspection.converted_layers(model)
        for packed in layer.packed.values()
    }


def mlp():
    layers = nn.LayerNorm(256), nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 256), nn.Linear(256, 256)
    return nn.Sequential(*layers).eval(), torch.randn(2, 256, 256)


class Recurrent(Parts):
    def forward(self, x):
        return self.lstm(x)[0]


def rand_images(channels):
    return torch.rand(2, 16, channels, 20, 20)


KINDS = {
    "linear": mlp,
    "stem": lambda: (conv(3, 64, 7, stride=2), rand_images(3)),
    "odd channels": lambda: (conv(22, 40), rand_images(22)),
    "dilated": lambda: (conv(22, 40, dilation=2), rand_images(22)),
    "grouped": lambda: (conv(44, 40, groups=2), rand_images(44)),
    "1d": lambda: (nn.Conv1d(30, 64, 5), torch.rand(2, 16, 30, 200)),
    "3d": lambda: (nn.Conv3d(6, 32, (2, 3, 3)), torch.rand(2, 8, 6, 6, 12, 12)),
    "winograd": lambda: (nn.Sequential(conv(3, 64, 1), nn.ReLU(), conv(64, 64)), rand_images(3)),
    "recurrent": lambda: (Recurrent(lstm=nn.LSTM(70, 90)), torch.randn(2, 20, 16, 70)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_weight_is_rounded_as_its_packed_form_needs(kind, monkeypatch):
    monkeypatch.setattr(jitquant.numerics.winograd, "NOISE_BUDGET", 1e9)
    model, (calibration, x) = KINDS[kind]()
    converted = jitquant.quantize(model.eval(), [calibration], qconfig_dict=tuned_for("avx2"), min_sqnr_db=15)
    assert set(grades(converted).values()) == {"16-bit sums of 4 steps"}
    assert sqnr_db(model(x), converted(x)) > 26
    if jitquant.isa() == "avx2":
        assert tiles(reloaded(converted)) == {"bounded4"}


@given(
    st.sampled_from([1, 2, 4]),
    st.integers(1, 40),
    st.floats(0, 3),
    st.sampled_from(["nearest", "balanced", "feedback"]),
)
def test_no_sum_passes_its_bound(steps, groups, tail, method):
    matrix = torch.randn(6, 4 * steps * groups) * (tail * torch.randn(4 * steps * groups)).exp()
    matrix[0], matrix[1], matrix[2, 1:] = 0, 1, 0
    sums = SharedSums(steps)
    rounded = {
        "nearest": lambda: weights.round_to_nearest(matrix, 8, sums),
        "balanced": lambda: weights.round_balanced(matrix, 1, 8, sums),
        "feedback": lambda: weights.round_with_feedback(matrix, torch.rand(1, 64, matrix.size(1)), 8, sums),
    }[method]()
    levels = rounded.values.int().view(6, groups, steps, 2, 2)
    assert max(x.clamp_min(0).sum((2, 4)).max() for x in (levels, -levels)) <= 128
    assert sqnr_db(matrix, rounded.dequantize()) > 20


def test_a_model_keeps_29_db_and_its_report_says_what_it_spent():
    model, (calibration, x) = mlp()
    untuned, converted = (
        quantized(model, calibration, qconfigs=tuned_for(name)) for name in ("portable", "avx2")
    )
    before, check = jitquant.report(untuned).check, jitquant.report(reloaded(converted)).check
    assert not grades(untuned) and (before.tuned_for, before.untuned_db) == (None, None)
    assert (check.tuned_for, check.untuned_db) == ("avx2", before.sqnr_db)
    assert 29 <= check.sqnr_db < before.sqnr_db - 2
    assert centred_db(model, converted, x) > 28.3
    assert "before tuning for avx2" in str(check) and "avx2" in str(jitquant.report(converted))


def test_a_poor_model_spends_little_and_not_on_the_layer_that_does_the_harm():
    model = Sum(sound=nn.Linear(256, 256), touchy=Touchy(0.07, 256, 256)).eval()
    converted = quantized(model, torch.randn(256, 256), qconfigs=tuned_for("avx2"))
    check = jitquant.report(converted).check
    assert check.untuned_db < 29 and check.sqnr_db >= check.untuned_db - 1.6
    assert "sound" in grades(converted) and "4 steps" not in grades(converted).get("touchy.layer", "")


def test_a_target_says_how_much_may_be_spent():
    model, (calibration, _) = mlp()

    def check(**target):
        converted = jitquant.quantize(model, [calibration], qconfig_dict=tuned_for("avx2"), **target)
        return jitquant.report(converted).check

    low = check(min_sqnr_db=10)
    high = check(min_sqnr_db=low.untuned_db - 3)
    assert high.tuned_for and high.sqnr_db >= low.untuned_db - 3 > low.sqnr_db


def test_a_metric_limits_what_is_spent():
    model, (calibration, x) = mlp()
    options = {"metric": lambda m: -float((m(x) - model(x)).norm()), "qconfig_dict": tuned_for("avx2")}
    free = jitquant.report(jitquant.quantize(model, [calibration], max_drop=1e9, **options)).check
    held = jitquant.quantize(model, [calibration], max_drop=0.8 * free.metric_drop, **options)
    check = jitquant.report(held).check
    assert free.tuned_for and check.tuned_for and check.metric_drop <= 0.8 * free.metric_drop


@pytest.mark.parametrize("rows", [96, 200])
def test_a_few_rows_of_calibration_do_not_flatter_a_tuned_model(rows):
    layers = [part for _ in range(4) for part in (nn.Linear(256, 256), nn.ReLU())]
    model, batches = nn.Sequential(*layers[:-1]).eval(), torch.randn(rows, 256).chunk(4)
    converted = jitquant.quantize(model, batches, qconfig_dict=tuned_for("avx2"), min_sqnr_db=30)
    assert grades(converted) and centred_db(model, converted, torch.randn(2048, 256)) > 29.7


@pytest.mark.parametrize("kind", ["linear", "odd channels"])
def test_without_data_little_is_spent(kind):
    model, (_, x) = KINDS[kind]()
    untuned, converted = (
        jitquant.quantize(model.eval(), qconfig_dict=tuned_for(name)) for name in ("portable", "avx2")
    )
    assert grades(converted)
    assert sqnr_db(model(x), converted(x)) > min(sqnr_db(model(x), untuned(x)) - 3, 42)
    assert not grades(jitquant.quantize(model, qconfig_dict=tuned_for("avx512_vnni")))


def test_seven_bits_go_to_layers_with_many_rows():
    model, (calibration, x) = mlp()
    options = {"qconfig_dict": tuned_for("avx512_vnni"), "min_sqnr_db": 20}
    converted = reloaded(jitquant.quantize(model, calibration.split(128), **options))
    assert list(grades(converted).values()) == 3 * ["paired steps of 7 bits"]
    assert sqnr_db(model(x), converted(x)) > 27
    # One row alone takes the plain tile.
    assert torch.equal(converted(x)[5], converted(x[5]))
    if jitquant.isa() == "avx512_vnni" and torch.ops.jitquant.adds_beside_multiplies():
        assert tiles(converted) == {"paired"}
    assert not grades(jitquant.quantize(model, calibration.split(4), **options))
    assert all(30 < layer.sqnr_db < 40 for layer in jitquant.compare(model, converted, [x]).layers)


def test_a_convolution_takes_seven_bits_only_if_its_levels_are_seldom_wide():
    model, x = conv(128, 128, 1).eval(), torch.randn(8, 128, 16, 16)
    options = {"qconfig_dict": tuned_for("avx512_vnni"), "min_sqnr_db": 20}
    assert not grades(jitquant.quantize(model, [x], **options))
    x = x.relu() ** 3
    converted = reloaded(jitquant.quantize(model, [x], **options))
    assert grades(converted) and sqnr_db(model(x), converted(x)) > 28
    if jitquant.isa() == "avx512_vnni" and torch.ops.jitquant.adds_beside_multiplies():
        assert tiles(converted) == {"paired"}


def test_a_table_still_shares_the_weight_of_a_tuned_layer():
    model = nn.Sequential(nn.Embedding(512, 256), nn.LayerNorm(256), nn.Linear(256, 512)).eval()
    model[2].weight = model[0].weight
    converted = quantized(model, torch.randint(512, (8, 64)), qconfigs=tuned_for("avx2"))
    assert "2" in grades(converted) and not hasattr(converted, "_packed_weight_1")


def test_the_default_tunes_for_this_cpu_but_follows_a_qconfig_that_leaves_no_choice():
    model, (calibration, _) = mlp()
    isa = jitquant.isa()
    has_tiles = isa == "avx2" or (isa == "avx512_vnni" and torch.ops.jitquant.adds_beside_multiplies())
    check = jitquant.report(jitquant.quantize(model, [calibration], min_sqnr_db=20)).check
    assert check.tuned_for == (isa if has_tiles else None)
    for qconfig in (jitquant.QConfig(activations="static"), jitquant.QConfig(weight_bits=7)):
        assert not grades(quantized(model, calibration, qconfigs={"": qconfig}))


def test_an_unknown_set_is_named():
    with pytest.raises(ValueError, match=r"tune_for must be one of .*'avx2'.*, not 'sse'"):
        jitquant.QConfig(tune_for="sse")


def test_a_model_whose_calls_cannot_be_replayed_is_tuned_as_without_data():
    class NeedsStart(Parts):
        is_started: bool

        @torch.jit.export
        def start(self):
            self.is_started = True

        def forward(self, x):
            assert self.is_started
            return self.layer(x)

    model = jitquant.script(NeedsStart(layer=nn.Linear(256, 256), is_started=False).eval())
    prepared = jitquant.prepare_jit(model, tuned_for("avx2"))
    prepared.start()
    prepared(torch.randn(64, 256))
    with pytest.warns(UserWarning, match="could not be checked"):
        converted = jitquant.convert_jit(prepared)
    assert grades(converted) == {"layer": "16-bit sums of 1 step"}
