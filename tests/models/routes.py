"""The ways in which a user reaches a model with default settings."""

import pytest

import jitquant
from agreement import quantized, reloaded, sqnr_db


def calibrate(model, x, qconfig=jitquant.default_qconfig):
    return reloaded(quantized(model, *x.split(64), qconfigs={"": qconfig}))


def without_data(model, _x=None):
    return reloaded(jitquant.quantize(model.eval()))


either_route = pytest.mark.parametrize("convert", [calibrate, without_data])


def varying_db(want, got):
    """About the mean of each output, which would hide the error."""
    want, got = want.detach(), got.detach()
    return sqnr_db(want - want.mean(0), got - want.mean(0))
