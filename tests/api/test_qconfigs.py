"""Several precisions in one graph, and the qconfigs of torch.ao."""

import pytest
import torch
import torch.ao.quantization as ao
from torch import nn

import jitquant
from agreement import (
    AUTO,
    DYNAMIC,
    STATIC,
    Parts,
    assert_same_behaviour,
    compiled,
    conv,
    ops,
    quantized,
    schemes,
    sqnr_db,
)

FP16 = jitquant.float16_dynamic_qconfig
MIXED = {"0": STATIC, "1": STATIC, "2": DYNAMIC, "3": DYNAMIC, "4": FP16, "5": None}
MIXED_SCHEMES = ["static", "static", "dynamic", "dynamic", "fp16", "float"]


def layers(count):
    return [nn.Linear(16, 16) for _ in range(count)]


def test_precisions_in_a_row():
    model, x = nn.Sequential(*layers(6)), torch.randn(2, 14, 16)
    converted = quantized(model, x, qconfigs=MIXED)
    assert list(schemes(converted).values()) == MIXED_SCHEMES
    assert_same_behaviour(model, converted, x)


def test_precisions_side_by_side_share_equal_quantizers():
    class SideBySide(nn.ModuleList):
        def forward(self, x):
            return [layer(x) for layer in self]

    model, x = SideBySide(layers(6)), torch.randn(2, 14, 16)
    converted = quantized(model, x, qconfigs=MIXED)
    assert list(schemes(converted).values()) == MIXED_SCHEMES
    assert ops(converted).count("jitquant::quantize") == ops(converted).count("jitquant::quantize_rows") == 1
    assert_same_behaviour(model, converted, x)
    assert sqnr_db(model(x)[4], converted(x)[4]) > 65
    assert torch.equal(model(x)[5], converted(x)[5])


def test_a_dynamic_row_does_not_depend_on_its_batch_mates():
    model = compiled(nn.Sequential(nn.Linear(128, 96), nn.GELU(), nn.Linear(96, 8)))
    converted, x = jitquant.quantize_dynamic_jit(model, {"": DYNAMIC}), torch.randn(9, 128)
    x[1:] *= 1000
    assert torch.equal(converted(x)[:1], converted(x[:1]))


def test_the_default_turns_dynamic_where_static_scales_would_lose_accuracy():
    model, x = nn.Sequential(nn.Linear(128, 16, bias=False)), torch.randn(256, 128)
    x[::16] *= 50
    converted = quantized(model, x, qconfigs={"": AUTO})
    assert schemes(converted) == {"0": "dynamic"}
    assert sqnr_db(model(x[1:16]), converted(x[1:16])) > 35


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:torch.quantize_per_tensor")
def test_fp16_agrees_with_its_debug_model_and_with_torch():
    eager, x = nn.Sequential(nn.Linear(70, 33)).eval(), torch.randn(5, 70)
    eager[0].weight.data[0, :2] = torch.tensor([1e6, -1e6])
    final, debug = (
        jitquant.quantize_dynamic_jit(compiled(eager), {"": FP16}, debug=d) for d in (False, True)
    )
    torch.testing.assert_close(final(x), debug(x))
    torch.testing.assert_close(final(x), ao.quantize_dynamic(eager, dtype=torch.float16)(x))


def test_static_fp16_rounds_activations():
    model, x = nn.Sequential(nn.Linear(16, 8)), torch.randn(5, 16)
    converted = quantized(model, qconfigs={"": jitquant.float16_static_qconfig})
    assert torch.equal(converted(x), converted(x.half().float()))
    assert torch.equal(converted(x), converted(x).half().float())


AO_QCONFIGS = {
    "min/max": (ao.default_qconfig, "static"),
    "histogram and per channel": (ao.get_default_qconfig("fbgemm"), "static"),
    "qnnpack": (ao.get_default_qconfig("qnnpack"), "static"),
    "signed": (ao.default_symmetric_qnnpack_qconfig, "static"),
    "moving average": (
        ao.QConfig(ao.MovingAverageMinMaxObserver, ao.MovingAveragePerChannelMinMaxObserver),
        "static",
    ),
    "ours with observers": (jitquant.QConfig(ao.MinMaxObserver, ao.default_weight_observer), "static"),
    "dynamic": (ao.default_dynamic_qconfig, "dynamic"),
    "dynamic per channel": (ao.per_channel_dynamic_qconfig, "dynamic"),
    "fp16": (ao.float16_dynamic_qconfig, "fp16"),
    "fp16 static": (ao.float16_static_qconfig, "fp16_static"),
}


@pytest.mark.filterwarnings("ignore:Please use quant_min")
@pytest.mark.parametrize("name", AO_QCONFIGS)
def test_torch_qconfigs_are_accepted(name):
    qconfig, scheme = AO_QCONFIGS[name]
    model, x = nn.Sequential(conv(), nn.ReLU(), nn.Linear(8, 8)), torch.randn(8, 4, 8, 8)
    converted = quantized(model, x, qconfigs={"": qconfig})
    assert schemes(converted) == {"0": "static" if scheme == "static" else "float", "2": scheme}
    assert_same_behaviour(model, converted, x)


def test_torch_observers_are_followed():
    class Dense(Parts):
        def forward(self, x):
            return self.layer(x)

    fixed = ao.FixedQParamsObserver.with_args(scale=0.5, zero_point=4)
    coarse = ao.MinMaxObserver.with_args(
        dtype=torch.qint8, qscheme=torch.per_tensor_affine, quant_min=-8, quant_max=7
    )
    model, x = Dense(layer=nn.Linear(16, 8)), 3 * torch.randn(32, 16)
    converted = quantized(model, x, qconfigs={"": ao.QConfig(fixed, coarse)})

    observer = coarse()
    observer(model.layer.weight)
    scale, zero_point = observer.calculate_qparams()
    weight = torch.fake_quantize_per_tensor_affine(model.layer.weight, scale.item(), zero_point.item(), -8, 7)
    want = torch.fake_quantize_per_tensor_affine(x, 0.5, 4, 0, 255) @ weight.T + model.layer.bias
    torch.testing.assert_close(converted(x), want, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["weight_only", "activation_only", "reuse_input", "debug"])
def test_observers_that_choose_no_scales_are_refused(name):
    qconfig = getattr(ao.qconfig, f"default_{name}_qconfig")
    with pytest.raises(ValueError, match="chooses no scales"):
        jitquant.prepare_jit(compiled(nn.Sequential(*layers(1))), {"": qconfig})


def with_weight_axis(axis):
    return {
        "": ao.QConfig(ao.default_observer, ao.default_per_channel_weight_observer.with_args(ch_axis=axis))
    }


@pytest.mark.parametrize("axis", [1, -1])
def test_a_weight_observer_on_the_input_axis_is_refused(axis):
    model = compiled(nn.Sequential(nn.Linear(16, 16)))
    with pytest.raises(ValueError, match=f"layer '0' has scales along axis {axis}"):
        quantized(model, torch.randn(8, 16), qconfigs=with_weight_axis(axis))
    with pytest.raises(ValueError, match=f"layer '0' has scales along axis {axis}"):
        jitquant.prepare_qat_jit(model, with_weight_axis(axis))


@pytest.mark.parametrize("axis", [0, 1, -3])
def test_the_outputs_of_a_transposed_convolution_may_be_named_either_way(axis):
    model, x = nn.Sequential(nn.ConvTranspose2d(4, 6, 2)), torch.randn(8, 4, 5, 5)
    model[0].weight.data *= torch.logspace(-2, 0, 6)[:, None, None]
    converted = quantized(model, x, qconfigs=with_weight_axis(axis))
    assert_same_behaviour(model, converted, x)
