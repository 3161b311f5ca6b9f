"""Each method lowers the error on inputs that calibration did not see."""

import torch
import torch.nn.functional as F
from torch import nn

import jitquant
from agreement import STATIC, calibrated, conv, quantized, saved, sqnr_db
from jitquant.numerics import scales, weights


def methods(model):
    return [layer.methods for layer in jitquant.report(model).layers]


def test_feedback_rounding_beats_rounding_to_nearest_on_correlated_inputs():
    mixing, matrix = torch.randn(20, 300), torch.randn(32, 300)
    seen, unseen = (torch.randn(1000, 20) @ mixing + 0.1 * torch.randn(1000, 300) for _ in range(2))
    nearest, fed_back = weights.round_to_nearest(matrix), weights.round_with_feedback(matrix, seen[None])
    want = unseen @ matrix.T
    assert (
        sqnr_db(want, unseen @ fed_back.dequantize().T) > sqnr_db(want, unseen @ nearest.dequantize().T) + 4
    )


def test_the_bias_takes_up_the_mean_error():
    model, x = nn.Sequential(conv(32, 16)), torch.rand(32, 32, 8, 8) + 2
    errors = (quantized(model, x[:16])(x[16:]) - model(x[16:])).detach()
    assert errors.mean((0, 2, 3)).norm() < 0.15 * errors.std((0, 2, 3)).norm()


def test_clipping_narrows_a_long_tail_and_leaves_an_even_spread():
    def covered_share(x):
        prepared = calibrated(nn.Sequential(nn.Linear(100, 1)), *x.view(10, -1, 100))
        params = scales.activation_params(prepared._jitquant_observers.activation1._c)
        return params.scale * 255 / (x.max() - x.min())

    assert covered_share(torch.empty(4_000_000).exponential_()) < 0.95
    assert covered_share(torch.rand(100_000)) > 0.99


def test_pixels_that_fall_between_two_levels_are_shifted_onto_them():
    model = nn.Sequential(conv(3, 3, 1, bias=False))
    nn.init.dirac_(model[0].weight)
    x = torch.randint(256, (8, 3, 32, 32)) / 127.5 - 1
    assert (quantized(model, x)(x) - x).std() < 0.02 * 2 / 255


def test_quiet_channels_before_a_depthwise_layer_get_scales_of_their_own():
    model = nn.Sequential(conv(4, 8, 1, bias=False), nn.ReLU6(), conv(8, 8, groups=8, bias=False))
    sizes = torch.tensor([1, 0.04] * 4).view(8, 1, 1, 1)
    model[0].weight.data = sizes * F.normalize(model[0].weight.data)
    model[2].weight.data /= sizes
    x = torch.rand(64, 4, 16, 16) * 2 - 1
    converted = quantized(model, x[:32])
    assert "equalization" in methods(converted)[1]
    assert sqnr_db(model(x[32:]), converted(x[32:])) > 33


def test_outlier_features_are_smoothed_and_rotated():
    model, x = nn.Sequential(nn.Linear(256, 64)), torch.randn(1024, 256)
    x[:, ::50] = 20 * x[:, ::50] + 200
    nn.init.normal_(model[0].weight, std=0.04)
    model[0].weight.data[:, ::50] /= 100
    default = quantized(model, x[:512], qconfigs={"": jitquant.default_qconfig})
    assert {"rotation", "smoothing"} <= set(methods(default)[0])
    assert (
        sqnr_db(model(x[512:]), default(x[512:])) > sqnr_db(model(x[512:]), quantized(model, x)(x[512:])) + 15
    )


def test_inputs_somewhat_outside_the_calibrated_range_degrade_gently():
    model, x = (
        nn.Sequential(conv(4, 16), nn.ReLU(), conv(16, 16), nn.ReLU(), conv(16, 4)),
        torch.randn(32, 4, 8, 8),
    )
    assert sqnr_db(model(1.3 * x[16:]), quantized(model, x[:16])(1.3 * x[16:])) > 25


def test_observers_do_not_grow_with_the_data():
    model, x = nn.Sequential(conv(8, 8), nn.Flatten(2), nn.Linear(256, 8)), torch.randn(64, 8, 16, 16)
    few, many = (len(saved(calibrated(model, *[x] * count, qconfigs={"": STATIC}))) for count in (4, 40))
    assert many < 1.3 * few
