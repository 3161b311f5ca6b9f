"""Calibration leaves a linear layer no more brittle than it is without data."""

import pytest
import torch
from torch import nn

import jitquant
from agreement import UNTUNED, assert_same_behaviour, schemes, sqnr_db
from models.routes import calibrate, varying_db, without_data

WIDTH = 256
ONE, RAMP = (torch.arange(WIDTH) == 3).float(), torch.linspace(-1, 1, WIDTH)
# What becomes of plain noise in calibration, and afterwards.
CHANGES = {
    "an offset goes missing": (lambda x: x + 1000 * ONE, lambda x: x),
    "one offset of many goes missing": (lambda x: x + 50, lambda x: (x + 50) * (1 - ONE)),
    "a loud feature goes missing": (lambda x: x * (1 + 1000 * ONE), lambda x: x * (1 - ONE)),
    "silent features wake": (lambda x: x * (RAMP > 0), lambda x: x),
    "quiet": (lambda x: x + 5 * RAMP, lambda x: 1e-3 * (x + 5 * RAMP)),
    "quiet with large offsets": (lambda x: x + 100 * RAMP, lambda x: 1e-3 * (x + 100 * RAMP)),
    "loud": (torch.abs, lambda x: 1000 * x.abs()),
    "shifted": (lambda x: x, lambda x: x + 5),
    "shifted back": (lambda x: x + 5, lambda x: x - 5),
    "uncorrelated": (lambda x: x[:, :16].repeat(1, 16), lambda x: x),
}


def mlp(bias=False):
    return nn.Sequential(nn.Linear(WIDTH, WIDTH, bias), nn.ReLU(), nn.Linear(WIDTH, WIDTH, bias))


@pytest.mark.parametrize("change", CHANGES)
def test_a_model_holds_on_inputs_unlike_its_calibration(change):
    model, (before, after) = mlp(), CHANGES[change]
    converted = calibrate(model, before(torch.randn(512, WIDTH)), UNTUNED)
    usual, odd = before(torch.randn(128, WIDTH)), after(torch.randn(128, WIDTH))
    assert set(schemes(converted).values()) == {"dynamic"}
    assert varying_db(model(usual), converted(usual)) > 30
    assert sqnr_db(model(odd), converted(odd)) > min(sqnr_db(model(odd), without_data(model)(odd)), 41) - 6


@pytest.mark.parametrize("tune_for", ["avx2", "avx512_vnni"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_tuned_model_stays_near_its_floor_on_them(change, tune_for):
    model, (before, after) = mlp(), CHANGES[change]
    converted = calibrate(model, before(torch.randn(512, WIDTH)), jitquant.QConfig(tune_for=tune_for))
    odd = after(torch.randn(128, WIDTH))
    assert sqnr_db(model(odd), converted(odd)) > 26


def test_the_correction_of_a_bias_stays_small_beside_it():
    model, silence = mlp(bias=True), torch.zeros(1, WIDTH)
    converted = calibrate(model, 100 * torch.rand(512, WIDTH), UNTUNED)
    assert sqnr_db(model(silence), converted(silence)) > 30


def test_a_baseline_keeps_shapes_strides_and_batch_mates():
    model, x = mlp(bias=True), torch.randn(8, 64, WIDTH) + 100
    converted = calibrate(model, x)
    for rows in (x, x.transpose(0, 1), x[0, 0], x[:0]):
        assert_same_behaviour(model, converted, rows)
    assert torch.equal(converted(x)[2, 5], converted(x[2, 5]))
