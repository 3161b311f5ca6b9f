"""aten's nearest upsampling may pick other pixels of a channels-last tensor than of a contiguous one."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import jitquant
from agreement import Parts, assert_same_behaviour, ops, quantized

EVERY_LAYER = {"": jitquant.QConfig(activations="static", every_layer=True)}
CONVS = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}
FORMATS = {2: torch.channels_last, 3: torch.channels_last_3d}
# Only large images get aten's plain kernel.
SHAPES = {1: [(70,), (90,)], 2: [(70, 70), (90, 40), (7, 9)], 3: [(3, 4, 70), (90, 2, 3)]}


def between_convs(dims, middle, last=None):
    first, second = CONVS[dims](4, 8, 3, padding=1), CONVS[dims](8, 4, 3, padding=1)
    return nn.Sequential(first, middle, last or second).eval()


def check(model, dims, traced=False):
    inputs = [torch.randn(2, 4, *shape) for shape in SHAPES[dims]]
    inputs += [x.contiguous(memory_format=FORMATS[dims]) for x in inputs if dims in FORMATS]
    converted = quantized(
        jitquant.trace(model, inputs[0]) if traced else model, *inputs, qconfigs=EVERY_LAYER
    )
    assert f"jitquant::conv{dims}d" in ops(converted)
    for x in inputs:
        assert_same_behaviour(model, converted, x)


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("dims", [1, 2, 3])
@pytest.mark.parametrize("factor", [1.01, 2.01, 0.6])
def test_odd_factors(factor, dims, mode, traced):
    check(between_convs(dims, nn.Upsample(scale_factor=factor, mode=mode)), dims, traced)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("size", [(123, 95), (141, 41)])
def test_odd_sizes(size, mode):
    check(between_convs(2, nn.Upsample(size, mode=mode)), 2)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_upsampling_that_stays_in_float(mode):
    check(between_convs(2, nn.Upsample(scale_factor=(1.01, 2.01), mode=mode), nn.Identity()), 2)


class ByArgument(Parts):
    def forward(self, x, factor: float):
        return self.last(F.interpolate(self.first(x), scale_factor=factor))


def test_a_factor_that_is_an_argument():
    model, x = ByArgument(first=nn.Conv2d(4, 8, 1), last=nn.Conv2d(8, 4, 1)), torch.randn(1, 4, 70, 70)
    assert_same_behaviour(model, quantized(model, (x, 2.0), qconfigs=EVERY_LAYER), x, 2.01)


@pytest.mark.parametrize(
    "options",
    [{"scale_factor": 2}, {"scale_factor": 1.5}, {"size": 9}, {"scale_factor": 2, "mode": "nearest-exact"}],
)
def test_usual_upsampling_needs_no_change_of_layout(options):
    model = between_convs(2, nn.Upsample(**options))
    converted = quantized(model, torch.randn(2, 4, 6, 6), qconfigs=EVERY_LAYER)
    assert ops(converted).count("jitquant::restore_layout") == 1
