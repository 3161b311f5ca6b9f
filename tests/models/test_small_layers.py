"""A layer that is too small to gain from int8 stays in float, unless the settings say otherwise."""

import pytest
import torch
from torch import nn
from torch.ao import quantization as ao

import jitquant
from agreement import AUTO, DYNAMIC, STATIC, Parts, compiled, conv, quantized, reasons, schemes
from models.routes import calibrate, either_route


class Tiny(Parts):
    def forward(self, x):
        return self.head(self.body(x).mean([2, 3]) + self.table(x.argmax(1)[:, 0, 0]))


def tiny():
    return Tiny(body=conv(kernel=1), table=nn.Embedding(4, 4), head=nn.Linear(4, 4)), torch.randn(64, 4, 3, 3)


@either_route
def test_only_the_small_linear_layers_stay_in_float(convert):
    model = nn.Sequential(nn.Linear(8, 64), nn.Linear(64, 2048), nn.Linear(2048, 1))
    converted = convert(model, torch.randn(128, 8))
    assert list(schemes(converted).values()) == ["float", "dynamic", "float"]
    assert "too small" in reasons(converted)["0"]


def test_a_tiny_model_is_left_exact():
    model, x = tiny()
    converted = calibrate(model, x)
    assert set(reasons(converted).values()) == {"it is too small to gain from int8"}
    assert torch.equal(converted(x), model(x))


def test_small_convolutions_beside_large_ones_are_quantized():
    model = nn.Sequential(conv(1, 8), nn.ReLU(), conv(8, 8, groups=8), conv(8, 64, 1))
    assert set(schemes(calibrate(model, torch.randn(8, 1, 8, 8))).values()) == {"static"}


@pytest.mark.parametrize(
    ("inputs", "outputs", "scheme"), [(4, 256, "float"), (256, 7, "float"), (8, 128, "dynamic")]
)
def test_a_linear_layer_needs_enough_inputs_and_outputs(inputs, outputs, scheme):
    assert schemes(calibrate(nn.Sequential(nn.Linear(inputs, outputs)), torch.randn(128, inputs))) == {
        "0": scheme
    }


@pytest.mark.parametrize(
    ("channels", "kernel", "groups", "scheme"),
    [
        (32, 1, 1, "float"),
        (64, 1, 1, "static"),
        (32, 3, 32, "float"),
        (32, 7, 32, "static"),
        (32, 1, 4, "float"),
        (32, 3, 16, "static"),
    ],
)
def test_a_lone_convolution_needs_enough_work_for_each_element(channels, kernel, groups, scheme):
    layers, x = (
        [conv(channels, channels, kernel, groups=groups) for _ in range(2)],
        torch.randn(4, channels, 8, 8),
    )
    assert schemes(calibrate(nn.Sequential(layers[0]), x)) == {"0": scheme}
    assert schemes(calibrate(nn.Sequential(*layers), x)) == {"0": "static", "1": "static"}


@pytest.mark.parametrize("qconfig", [AUTO, STATIC, ao.default_qconfig])
def test_settings_that_ask_for_int8_get_it(qconfig):
    assert "float" not in schemes(quantized(*tiny(), qconfigs={"": qconfig})).values()


@pytest.mark.parametrize("qconfig", [DYNAMIC, STATIC, ao.default_dynamic_qconfig, ao.float16_dynamic_qconfig])
def test_they_get_it_without_data_too(qconfig):
    converted = jitquant.quantize_dynamic_jit(compiled(tiny()[0]), {"": qconfig})
    assert "float" not in (schemes(converted)["head"], schemes(converted)["table"])


def test_a_trained_model_keeps_its_rounding():
    model, x = tiny()
    trained = jitquant.prepare_qat_jit(compiled(model), {"": jitquant.default_qat_qconfig}).train()
    trained(x)
    assert "float" not in schemes(jitquant.convert_jit(trained.eval())).values()
