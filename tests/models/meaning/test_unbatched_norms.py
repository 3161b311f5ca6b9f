"""After a convolution without a batch, dimension 1 is not that of the channels."""

import pytest
import torch
from torch import nn

import jitquant
from agreement import (
    assert_same_behaviour,
    batch_norm,
    calibrated,
    compiled,
    conv,
    ops,
    quantized,
    reloaded,
)

EVERY_LAYER = {"": jitquant.QConfig(every_layer=True)}


def block(features=8, bias=True, first=None):
    first = first or nn.Conv1d(8, 8, 1, bias=bias)
    return nn.Sequential(first, batch_norm(features, nn.BatchNorm1d), nn.ReLU(inplace=True)).eval()


def through_a_file(model, x):
    return jitquant.convert_jit(reloaded(calibrated(model, x, qconfigs=EVERY_LAYER)))


ROUTES = {
    "calibrated": lambda model, x: quantized(model, x, qconfigs=EVERY_LAYER),
    "through_a_file": through_a_file,
    "traced": lambda model, x: quantized(jitquant.trace(model, x), x, qconfigs=EVERY_LAYER),
    "without_data": lambda model, _: jitquant.quantize(model),
    "only_folded": lambda model, _: jitquant.fuse_conv_bn_jit(compiled(model)),
}


@pytest.mark.filterwarnings("ignore:no layer was quantized")
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (block, (8, 8)),
        (lambda: block(bias=False), (8, 8)),
        (lambda: block(5), (8, 5)),
        (lambda: block(1), (8, 1)),
        (lambda: block(first=conv(8, 8)), (8, 8, 5)),
        (lambda: block(first=nn.ConvTranspose1d(3, 8, 2, 2)), (3, 4)),
    ],
)
def test_the_norm_runs_along_dimension_1(make, shape, route):
    model, x = make(), torch.randn(shape)
    assert_same_behaviour(model, reloaded(ROUTES[route](model, x)), x)


@pytest.mark.parametrize("route", ["calibrated", "through_a_file", "traced"])
@pytest.mark.parametrize("bias", [True, False])
def test_a_batched_model_keeps_the_fold_and_its_uint8_values(bias, route):
    model, x = nn.Sequential(block(bias=bias), block(bias=bias)).eval(), torch.randn(4, 8, 9)
    converted = ROUTES[route](model, x)
    assert_same_behaviour(model, converted, x)
    assert ops(converted).count("jitquant::conv1d") == 2
    assert not [op for op in ops(converted) if "batch_norm" in op or "relu" in op or "quantize" in op]


def test_a_model_that_was_calibrated_on_both_forms_takes_both():
    model, inputs = block(), [torch.randn(4, 8, 8), torch.randn(8, 8)]
    converted = quantized(model, *inputs, qconfigs=EVERY_LAYER)
    for x in inputs:
        assert_same_behaviour(model, converted, x)


def test_a_model_that_was_calibrated_on_batches_refuses_to_give_a_wrong_result():
    converted = quantized(block(), torch.randn(4, 8, 8), qconfigs=EVERY_LAYER)
    with pytest.raises(torch.jit.Error, match="convolution '0' got an input without a batch dimension"):
        converted(torch.randn(8, 8))


def test_a_norm_after_two_convolutions():
    model, x = nn.Sequential(nn.Conv1d(8, 8, 1), nn.Conv1d(8, 8, 1), nn.ReLU(), block()), torch.randn(8, 8)
    converted = quantized(model, x, qconfigs=EVERY_LAYER)
    for _ in range(3):
        assert_same_behaviour(model, converted, x)


def test_a_fold_that_cannot_be_undone_is_refused():
    model = block()
    model[1].weight.data[3] = 0
    folded = jitquant.fuse_conv_bn_jit(compiled(model))
    assert_same_behaviour(model, folded, torch.randn(2, 8, 8), min_db=100)
    with pytest.raises(torch.jit.Error, match="too small to undo"):
        folded(torch.randn(8, 8))


@pytest.mark.parametrize("affine", [True, False])
def test_a_convolution_without_bias_is_folded_before_calibration(affine):
    model = nn.Sequential(conv(bias=False), nn.BatchNorm2d(4, affine=affine), nn.ReLU(), conv())
    assert "aten::batch_norm" not in ops(jitquant.prepare_jit(compiled(model), EVERY_LAYER))
