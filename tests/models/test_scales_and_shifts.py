"""Arithmetic with a constant for each channel becomes part of the layer before it."""

import pytest
import torch
from torch import nn

import jitquant
from agreement import (
    AUTO,
    DYNAMIC,
    Parts,
    assert_agrees,
    assert_same_behaviour,
    conv,
    ops,
    quantized,
    schemes,
)

either_capture = pytest.mark.parametrize(
    "capture", [lambda model, _: jitquant.script(model), jitquant.trace], ids=["scripted", "traced"]
)


class FrozenNorm(Parts):
    def __init__(self):
        gains = torch.tensor([1.0, -0.7, 0.0, 1.3])
        super().__init__(
            gains=gains, shifts=torch.randn(4), mean=torch.randn(4), variance=torch.rand(4) + 0.5
        )

    def forward(self, x):
        scale = self.gains.reshape(1, -1, 1, 1) * (self.variance.reshape(1, -1, 1, 1) + 1e-5).rsqrt()
        return x * scale + (self.shifts.reshape(1, -1, 1, 1) - self.mean.reshape(1, -1, 1, 1) * scale)


class Backbone(Parts):
    def forward(self, x):
        y = self.stem(x)
        return torch.relu(self.body(y) + y)


def backbone():
    stem = nn.Sequential(conv(bias=False), FrozenNorm(), nn.ReLU(inplace=True), nn.MaxPool2d(2))
    up = nn.ConvTranspose2d(4, 4, 3, padding=1)
    return Backbone(stem=stem, body=nn.Sequential(conv(), FrozenNorm(), nn.ReLU(), up, FrozenNorm())).eval()


@either_capture
def test_frozen_norms_leave_no_float_ops(capture):
    model, x = backbone(), torch.randn(16, 4, 8, 8)
    converted = quantized(capture(model, x), x, qconfigs={"": AUTO})
    assert not {"aten::mul", "aten::add", "aten::relu", "jitquant::mul", "jitquant::add"} & set(
        ops(converted)
    )
    assert converted._jitquant_layers[0]["folded"] == "mul add"
    assert_same_behaviour(model, converted, x)


def test_a_frozen_norm_still_adds_the_batch_dimension():
    model, x = backbone(), torch.randn(16, 4, 8, 8)
    assert_same_behaviour(model, quantized(model, x), x[0])


class Scaled(Parts):
    def forward(self, x):
        return x + self.layer(x) * self.gains


def scaled(kind=Scaled):
    return kind(layer=nn.Linear(32, 32), gains=torch.logspace(-6, 0, 32)).eval(), torch.randn(8, 5, 32)


@either_capture
def test_layer_scale_leaves_the_sum_to_the_layer(capture):
    model, x = scaled()
    converted = quantized(capture(model, x), x, qconfigs={"": DYNAMIC})
    assert not {"aten::mul", "aten::add"} & set(ops(converted))
    assert_same_behaviour(model, converted, x, min_db=45)


class Decaying(Scaled):
    def forward(self, x):
        self.gains.view(-1).mul_(0.5)
        return x + self.layer(x) * self.gains


def test_gains_that_the_model_writes_stay_live():
    model, x = scaled(Decaying)
    converted = quantized(model, x, qconfigs={"": DYNAMIC})
    assert schemes(converted) == {"layer": "dynamic"}
    for _ in range(2):
        assert_same_behaviour(model, converted, x, min_db=45)


def test_so_do_gains_that_a_trace_took_for_a_constant():
    model, x = Decaying(layer=nn.Linear(32, 32)).eval(), torch.randn(8, 32)
    model.gains = torch.ones(32)
    converted = jitquant.quantize_dynamic_jit(jitquant.trace(model, x, check_trace=False), {"": DYNAMIC})
    first, second = converted(x) - x, converted(x) - x
    assert_agrees(first / 2, second)


def test_preserved_gains_stay_live():
    model, x = scaled()
    converted = quantized(model, x, qconfigs={"": DYNAMIC}, preserved_attrs=["gains"])
    converted.gains = torch.zeros(32)
    assert schemes(converted) == {"layer": "dynamic"}
    assert torch.equal(converted(x), x)


class TwoMethods(Parts):
    @torch.jit.export
    def encode(self, x):
        return self.layer(x)

    def forward(self, x):
        return self.encode(x) + self.shifts


@pytest.mark.parametrize("bias", [True, False])
def test_a_shift_in_one_method_does_not_reach_another(bias):
    model, x = TwoMethods(layer=nn.Linear(32, 32, bias), shifts=torch.randn(32)), torch.randn(64, 32)
    converted = quantized(model, x)
    assert_agrees((model(x), model.encode(x)), (converted(x), converted.encode(x)))


class Softened(Parts):
    def forward(self, x):
        return self.last(nn.functional.softplus(self.first(x) * 2))


def test_a_number_before_a_table_stays_part_of_it():
    model, x = Softened(first=conv(), last=conv()), torch.randn(16, 4, 8, 8)
    converted = quantized(model, x)
    assert "jitquant::apply_table" in ops(converted)
    assert_same_behaviour(model, converted, x)


class Mapped(Parts):
    def forward(self, x):
        return self.second(self.first(x) * self.gain + self.shift)


@pytest.mark.parametrize(
    ("offset", "gain", "shift", "is_int8"), [(60, 0.02, 0.0, False), (0, 1.0, 30.0, True)]
)
@pytest.mark.parametrize("kind", ["linear", "convolution"])
def test_only_a_layers_own_bias_hints_at_offsets(kind, offset, gain, shift, is_int8):
    first, second = (nn.Linear(256, 256) if kind == "linear" else nn.Conv2d(32, 32, 3) for _ in range(2))
    x = offset + torch.randn((64, 256) if kind == "linear" else (4, 32, 8, 8))
    first.bias.data -= offset * first.weight.data.flatten(1).sum(1)
    second.bias = None
    model = Mapped(first=first, second=second, gain=gain, shift=shift).eval()
    converted = jitquant.quantize(model)
    assert "aten::mul" not in ops(converted) or not is_int8
    assert (schemes(converted)["first"] == "dynamic") == is_int8
    assert_agrees(model(x), converted(x), min_db=33)


def test_small_gains_stay_out_of_fp16_weights_before_a_sum():
    class Sum(Parts):
        def forward(self, x):
            return self.a(x) * 1e-7 + self.b(x.relu()) * 1e-7

    model, x = Sum(a=nn.Linear(64, 64, False), b=nn.Linear(64, 64, False)).eval(), torch.randn(8, 64)
    converted = jitquant.quantize(model, qconfig_dict={"": jitquant.float16_dynamic_qconfig})
    assert_agrees(model(x), converted(x), min_db=60)


def test_a_gain_adds_dimensions_behind_a_product_with_a_vector():
    class Pooled(Parts):
        def forward(self, x):
            return self.layer(nn.functional.linear(x, self.vector)) * self.gain

    model = Pooled(layer=nn.Linear(64, 64), vector=torch.randn(8), gain=torch.rand(1, 1, 64) + 0.5).eval()
    assert_same_behaviour(model, jitquant.quantize(model), torch.randn(64, 64, 8))
