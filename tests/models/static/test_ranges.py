"""By default a calibrated scale is only a first guess, so no input is out of range."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import jitquant
from agreement import (
    AUTO,
    STATIC,
    Parts,
    assert_same_behaviour,
    calibrated,
    compiled,
    conv,
    ops,
    quantized,
    refits,
    reloaded,
    schemes,
    sqnr_db,
)
from models.routes import either_route
from models.static.test_ops import CASES, CHANNELS, SIZE, Between

GUESSING = {"": AUTO}
CHANGES = {
    "louder": lambda x: 1.5 * x,
    "loud": lambda x: 255 * x,
    "quiet": lambda x: x / 100,
    "offset": lambda x: x - 0.5,
}


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


def chain(*layers):
    """Small biases do not hide what happens to a quiet input."""
    model = nn.Sequential(*layers).eval()
    for layer in model:
        if getattr(layer, "bias", None) is not None:
            layer.bias *= 0.01
    return model


def three_convs():
    return chain(conv(3, 64), nn.ReLU(), conv(64, 64), nn.ReLU(), conv(64, 16, 1))


def guessing(model, *batches):
    converted = reloaded(quantized(model, *batches, qconfigs=GUESSING))
    assert "float" not in schemes(converted).values()
    return converted


class SmallBesideLarge(nn.Module):
    def __init__(self):
        super().__init__()
        self.small = chain(conv(3, 16), nn.ReLU(), conv(16, 16, groups=16), nn.ReLU(), conv(16, 8, 1))
        self.large = conv(3, 1024, 5)

    def forward(self, x):
        return self.small(x), self.large(x)


def test_the_smallest_convolutions_give_a_far_sample_16_bit_weights():
    model, x = SmallBesideLarge().eval(), 8 * torch.rand(2, 3, 16, 16)
    converted = guessing(model, torch.rand(32, 3, 16, 16))
    small, large = (sqnr_db(want, got) for want, got in zip(model(x), converted(x), strict=True))
    assert small > 70 > large > 35


@pytest.mark.parametrize("change", CHANGES)
def test_an_unusual_sample_is_right_and_leaves_its_batch_mates_alone(change):
    model, x = three_convs(), torch.rand(6, 3, 16, 16)
    converted = guessing(model, torch.rand(32, 3, 16, 16))
    usual = converted(x)
    assert refits(converted, x) == (0, 6)
    x[2] = CHANGES[change](x[2])
    together = converted(x)
    assert refits(converted, x) == (1, 6)
    assert sqnr_db(model(x)[2], together[2]) > 30
    assert torch.equal(together[[0, 1, 3, 4, 5]], usual[[0, 1, 3, 4, 5]])
    assert torch.equal(together[2], converted(x[2:3])[0])
    assert torch.equal(together[2], converted(x[2]))


@pytest.mark.parametrize("batch", [0, 5])
def test_an_outlier_in_calibration_does_not_slow_usual_samples(batch):
    model, batches, x = three_convs(), torch.rand(8, 8, 3, 16, 16), torch.rand(8, 3, 16, 16)
    batches[batch, 0, 0, 8, 8] = 255
    converted = guessing(model, *batches)
    assert refits(converted, x) == (0, 8)
    assert sqnr_db(model(x), converted(x)) > 35


@pytest.mark.parametrize("levels", [(1, 0.01), (0.01, 1)])
def test_sorted_calibration_data_serves_both_its_kinds(levels):
    model = three_convs()
    batches = [level * torch.rand(4, 3, 12, 12) for level in levels for _ in range(10)]
    converted = guessing(model, *batches)
    assert all(sqnr_db(model(x), converted(x)) > 30 for x in (batches[0], batches[-1]))


def test_a_usual_sample_has_the_calibrated_scales_which_stay_fixed_on_request():
    model, data, x = three_convs(), torch.rand(32, 3, 16, 16), torch.rand(4, 3, 16, 16)
    prepared = calibrated(model, data, qconfigs=GUESSING)
    assert sqnr_db(jitquant.convert_jit(prepared, debug=True)(x), jitquant.convert_jit(prepared)(x)) > 60
    assert sqnr_db(model(10 * x), quantized(model, data, qconfigs={"": STATIC})(10 * x)) < 10


@pytest.mark.parametrize("factor", [5, 300, 1e4])
def test_a_loud_patch_spoils_neither_itself_nor_the_rest(factor):
    model, x = three_convs(), torch.rand(1, 3, 32, 32)
    converted = guessing(model, torch.rand(16, 3, 32, 32))
    x[..., :2, :2] *= factor
    want, got = model(x), converted(x)
    assert sqnr_db(want[..., :4, :4], got[..., :4, :4]) > 28
    assert sqnr_db(want[..., 8:, 8:], got[..., 8:, 8:]) > (22 if factor < 1e3 else 3)


@pytest.mark.parametrize(
    "between", [nn.ReLU(), nn.Sequential(nn.ReLU(), nn.PReLU())], ids=["bytes", "floats"]
)
def test_a_quiet_sample_keeps_its_detail_behind_large_biases(between):
    model, x = (
        nn.Sequential(conv(3, 32, padding=0), between, conv(32, 32, padding=0)).eval(),
        torch.randn(2, 3, 16, 16) / 50,
    )
    model[0].bias.uniform_(1, 3)
    converted = guessing(model, torch.randn(32, 3, 16, 16))
    want, got = (y - y.mean((2, 3), keepdim=True) for y in (model(x), converted(x)))
    assert sqnr_db(want, got) > 30


def listener():
    layers = nn.Conv1d(1, 32, 10, 5, bias=False), nn.GELU(), nn.Conv1d(32, 32, 3, 2, bias=False)
    return nn.Sequential(*layers).eval()


@pytest.mark.parametrize(("length", "level"), [(4, 2.9), (64, 1.5)])
def test_a_short_burst_in_a_long_sample_is_not_clipped(length, level):
    model, x = listener(), 2 * torch.rand(1, 1, 160000) - 1
    converted = guessing(model, 2 * torch.rand(4, 1, 4000) - 1)
    x[..., 500 : 500 + length] = level
    assert sqnr_db(model(x)[..., 48:57], converted(x)[..., 48:57]) > 28


@pytest.mark.parametrize("factor", [0.1, 0.01])
@either_route
def test_a_quiet_passage_keeps_its_detail(convert, factor):
    model, x = listener(), torch.randn(1, 1, 16000)
    converted = convert(model, torch.randn(8, 1, 4000))
    x[..., 12000:] *= factor
    assert sqnr_db(model(x)[..., 1210:], converted(x)[..., 1210:]) > 28


def test_a_quiet_patch_of_an_image_keeps_its_detail():
    model, x = three_convs(), torch.rand(1, 3, 48, 48)
    converted = guessing(model, torch.rand(8, 3, 24, 24))
    x[..., :24, :24] /= 100
    assert sqnr_db(model(x)[..., :20, :20], converted(x)[..., :20, :20]) > 28


def test_single_pixels_in_batches_of_one_are_not_constant_data():
    converted = guessing(chain(conv(32, 32, 1)), *torch.randn(40, 1, 32, 1, 1))
    assert schemes(converted) == {"0": "static"}


def test_an_input_within_range_may_still_be_loud_inside():
    """A tone that matches a filter, where calibration had only noise."""
    model = chain(nn.Conv1d(1, 16, 256), nn.ReLU(), nn.Conv1d(16, 16, 1))
    tone = torch.sin(torch.arange(256) * 0.3)
    model[0].weight[0, 0] = tone / 16
    converted = guessing(model, 2 * torch.rand(16, 1, 4096) - 1)
    x = 2 * torch.rand(1, 1, 4096) - 1
    x[0, 0, 1000:1256] = tone
    assert sqnr_db(model(x), converted(x)) > 28


@pytest.mark.parametrize("factor", [30, 1 / 30])
@pytest.mark.parametrize(("op", "runs_as", "inputs", "dims"), CASES)
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_each_op_between_layers_takes_any_range(op, runs_as, inputs, dims, factor):
    x = torch.randn(8, CHANNELS, *[SIZE] * dims)
    model = jitquant.trace(Between(op, inputs, dims).eval(), x)
    converted = quantized(model, x, qconfigs=GUESSING)
    usual = converted(x)
    x[-1] *= factor
    assert_same_behaviour(model, converted, x, min_db=15)
    together = converted(x)
    assert sqnr_db(model(x)[-1], together[-1]) > 15
    assert torch.equal(together[:-1], usual[:-1])
    # torch's float ops round the last elements of a tensor differently.
    assert sqnr_db(together[-1:], converted(x[-1:])) > 100


class Branches(Parts):
    def forward(self, x):
        y = F.relu6(self.stem(x))
        return self.head(F.relu(self.left(y) + y)) + self.side(x).mean((2, 3), keepdim=True)


def test_residuals_and_shared_inputs_take_any_range():
    model, x = Branches(stem=conv(), left=conv(), head=conv(), side=conv()).eval(), torch.randn(8, 4, 8, 8)
    converted = guessing(model, torch.randn(32, 4, 8, 8))
    assert "jitquant::quantize" in ops(converted)
    usual = converted(x)
    x[0] *= 20
    assert sqnr_db(model(x)[0], converted(x)[0]) > 28
    assert torch.equal(converted(x)[1:], usual[1:])


def test_a_quiet_channel_that_was_equalized_is_not_cut_off_by_relu6():
    model = chain(conv(8, 32, 1), nn.ReLU6(), conv(32, 32, groups=32))
    sizes = torch.where(torch.arange(32) % 2 == 0, 8, 1)
    model[0].weight *= sizes[:, None, None, None]
    model[0].weight[1::2, 4:] = 0
    model[2].weight /= sizes[:, None, None, None] ** 2

    def images(count, first_four):
        return torch.randn(count, 8, 16, 16) * torch.where(torch.arange(8) < 4, first_four, 1)[:, None, None]

    converted = guessing(model, images(32, 0.25))
    assert "equalization" in jitquant.report(converted).layers[1].methods
    assert refits(converted, images(8, 0.25)) == (0, 8)
    x = images(2, 0.9)
    assert refits(converted, x) == (2, 2) and sqnr_db(model(x), converted(x)) > 30


@pytest.mark.parametrize("after", [nn.ReLU(), nn.Identity()], ids=str)
def test_values_that_a_max_pool_drops_do_not_slow_usual_samples(after):
    model = chain(conv(4, 32), nn.MaxPool2d(2), after, conv(32, 8))
    converted = guessing(model, torch.randn(64, 4, 16, 16))
    assert refits(converted, torch.randn(16, 4, 16, 16)) == (0, 16)
    assert "jitquant::max_pool2d" in ops(converted)


class Joined(Parts):
    def forward(self, x):
        return self.head(torch.cat([self.loud(x), self.faint(x)], 1))


def test_a_faint_part_of_a_cat_does_not_slow_usual_samples():
    model = Joined(loud=conv(), faint=conv(bias=False), head=conv(8, 4)).eval()
    model.faint.weight /= 10
    assert refits(guessing(model, torch.randn(64, 4, 16, 16)), torch.randn(16, 4, 16, 16)) == (0, 16)


@pytest.mark.parametrize("qconfigs", [GUESSING, {"": STATIC}], ids=["default", "static"])
def test_a_uint8_input_is_refused_as_in_float(qconfigs):
    converted = quantized(chain(conv()), torch.randn(8, 4, 8, 8), qconfigs=qconfigs)
    with pytest.raises(RuntimeError, match="must be float32, but it is uint8"):
        converted(torch.ones(1, 4, 8, 8, dtype=torch.uint8))


@pytest.mark.parametrize("factor", [1e-3, 1, 1e3])
def test_without_data_convolutions_are_int8(factor):
    model, x = three_convs(), factor * torch.rand(4, 3, 16, 16)
    converted = reloaded(jitquant.quantize(model))
    assert ops(converted).count("jitquant::conv2d") == 3 and set(schemes(converted).values()) == {"dynamic"}
    assert_same_behaviour(model, converted, x, min_db=35)
    assert torch.equal(converted(x)[1], converted(x[1]))
    assert set(schemes(jitquant.quantize_dynamic_jit(compiled(model), GUESSING)).values()) == {"float"}


@pytest.mark.parametrize(
    "layer", [conv(32, 32), conv(32, 32, groups=4), nn.ConvTranspose2d(32, 32, 2, 2)], ids=str
)
@either_route
def test_channels_may_be_in_different_units(layer, convert):
    model, units = chain(conv(3, 32, bias=False), nn.ReLU(), copy.deepcopy(layer)), torch.logspace(-2, 2, 32)
    model[0].weight *= units[:, None, None, None]
    if layer.transposed:
        model[2].weight /= units[:, None, None, None]
    else:
        model[2].weight /= units.view(layer.groups, -1).repeat_interleave(32 // layer.groups, 0)[
            ..., None, None
        ]
    converted = convert(model, torch.randn(16, 3, 12, 12))
    assert schemes(converted)["2"] != "float"
    assert_same_behaviour(model, converted, torch.randn(2, 3, 12, 12), min_db=30)


def test_normalized_blank_images_are_no_calibration():
    model, blank = three_convs(), torch.tensor([-2.1, -2.0, -1.8])[:, None, None].expand(8, 3, 16, 16)
    with pytest.warns(UserWarning, match="calibration data is constant"):
        converted = guessing(model, blank)
    assert_same_behaviour(model, converted, torch.randn(4, 3, 16, 16), min_db=35)


def test_compare_shows_the_share_of_samples_on_the_slower_path():
    model, x = three_convs(), torch.rand(8, 3, 16, 16)
    converted = guessing(model, torch.rand(32, 3, 16, 16))
    x[:2] *= 9
    result = jitquant.compare(model, converted, x.split(4))
    assert result.refitted == 0.25 and "slower path: 25.0%" in repr(result)
    assert all(
        layer.sqnr_db > 30 for layer in jitquant.compare(model, jitquant.quantize(model), [x[2:]]).layers
    )


def test_results_do_not_depend_on_the_number_of_threads():
    model, x = three_convs(), torch.rand(8, 3, 48, 48) * torch.logspace(-2, 1, 8)[:, None, None, None]
    converted, threads = guessing(model, torch.rand(8, 3, 48, 48)), torch.get_num_threads()
    results = []
    for count in (1, 3, threads):
        torch.set_num_threads(count)
        with torch.inference_mode():
            results.append(converted(x))
    assert torch.equal(results[0], results[1])
