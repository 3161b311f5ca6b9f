"""A product whose sign or small values matter stays in float, and its neighbours do not."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import jitquant
from agreement import STATIC, Parts, quantized, reasons, schemes, sqnr_db
from models.routes import calibrate, either_route

BINS = 128


class Around(Parts):
    def forward(self, x):
        return self.head(self.function(self.layer(x)))


def around(layer, function, x):
    model = Around(layer=layer, head=nn.Linear(64, 64)).eval()
    model.function = function
    return jitquant.trace(model, x)


def filter_bank():
    layer = nn.Linear(BINS, 64, bias=False)
    layer.weight.data = (3 - (torch.arange(BINS) - 2 * torch.arange(64.0)[:, None]).abs()).relu()
    return layer


def spectra():
    return (4 * torch.randn(128, BINS)).exp()


COMPRESSIONS = {
    "log": lambda y: torch.log(y + 1e-6),
    "decibels": lambda y: 10 * y.clamp(min=1e-10).log10(),
    "in place": lambda y: y.clamp_min_(1e-10).log_(),
    "log1p": torch.log1p,
    "through views": lambda y: y.view(-1, 8, 8).transpose(1, 2).log2().flatten(1),
    "relative": lambda y: (y / y.amax(1, keepdim=True)).log(),
    "root": torch.sqrt,
    "cube root": lambda y: y ** (1 / 3),
    "negative power": lambda y: (y + 1e-6) ** -0.5,
    "division": lambda y: 1 / (y + 1e-6),
    "ratio": lambda y: y.flip(1) / torch.maximum(y, torch.tensor(1e-6)),
}


@either_route
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("name", COMPRESSIONS)
def test_a_filter_bank_before_a_steep_function(name, convert):
    x = spectra()
    model = around(filter_bank(), COMPRESSIONS[name], x)
    converted = convert(model, x)
    assert schemes(converted) == {"layer": "float", "head": "dynamic"}
    assert "small results" in reasons(converted)["layer"]
    assert sqnr_db(model(x), converted(x)) > 30


HARMLESS = {
    "layer norm": lambda y: (
        (y - y.mean(1, True)) / ((y - y.mean(1, True)).pow(2).mean(1, True) + 1e-5).sqrt()
    ),
    "rms norm": lambda y: y * (y * y).mean(1, True).rsqrt(),
    "unit length": F.normalize,
    "softsign": lambda y: y / (1 + y.abs()),
    "log of one plus": lambda y: y.relu().log1p(),
    "softplus": lambda y: (1 + y.exp()).log(),
    "numerator": lambda y: y / 8,
    "gelu": lambda y: y * (1 + (0.8 * (y + 0.04 * y**3)).tanh()),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_norms_and_activations_are_no_reason(name):
    x = torch.randn(128, BINS)
    converted = calibrate(around(nn.Linear(BINS, 64), HARMLESS[name], x), x)
    assert set(schemes(converted).values()) == {"dynamic"}


class Spectrogram(Parts):
    def forward(self, x):
        real, imaginary = self.fourier(x).chunk(2, 1)
        magnitudes = torch.stack([real, imaginary], -1).pow(2).sum(-1).sqrt()
        return self.head(torch.log(self.mel(magnitudes) + 1e-6))


def test_convolutions_as_filter_banks():
    model = Spectrogram(
        fourier=nn.Conv1d(1, 2 * BINS, 256, 64, bias=False),
        mel=nn.Conv1d(BINS, 64, 1, bias=False),
        head=nn.Conv1d(64, 64, 3),
    )
    angles = torch.arange(BINS)[:, None] * torch.arange(256) * torch.pi / BINS
    model.fourier.weight.data = (torch.cat([angles.cos(), angles.sin()]) * torch.hann_window(256))[:, None]
    model.mel.weight.data = filter_bank().weight.data[..., None]
    x = torch.sin(torch.arange(1024) * torch.rand(32, 1, 1)) + 1e-3 * torch.randn(32, 1, 1024)
    converted = calibrate(model, x)
    assert schemes(converted) == {"fourier": "float", "mel": "float", "head": "static"}
    assert sqnr_db(model(x), converted(x)) > 30


def test_a_filter_bank_that_the_model_returns_stays_positive():
    x = spectra()
    assert calibrate(nn.Sequential(filter_bank()), x)(x).min() > 0


class Boxes(Parts):
    def forward(self, x):
        return self.decoder(self.scores(x).view(-1, 4, 16, 9).transpose(1, 2).softmax(1))


def test_a_fixed_decoder_after_a_softmax():
    model, x = (
        Boxes(scores=nn.Conv2d(64, 64, 1), decoder=nn.Conv2d(16, 1, 1, bias=False)),
        torch.randn(64, 64, 3, 3),
    )
    model.decoder.weight.data = torch.arange(16.0).view(1, 16, 1, 1)
    converted = calibrate(model, x)
    assert schemes(converted) == {"scores": "static", "decoder": "float"}
    assert "softmax" in reasons(converted)["decoder"]


class TwoUses(Parts):
    def forward(self, x):
        return self.layer(x) + self.layer(2 * x).abs().log()

    @torch.jit.export
    def plain(self, x):
        return self.layer(x)


def test_each_use_of_a_weight_is_judged_apart():
    converted = calibrate(TwoUses(layer=nn.Linear(64, 64)), torch.randn(64, 64))
    assert {layer["scheme"] for layer in converted._jitquant_layers} == {"dynamic", "float"}


def test_a_static_qconfig_is_followed_as_written():
    x = spectra()
    converted = quantized(around(filter_bank(), torch.sqrt, x), x, qconfigs={"": STATIC})
    assert schemes(converted)["layer"] == "static"
