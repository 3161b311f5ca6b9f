"""Helpers that hold a converted model against its float original."""

import io
import math
import re

import torch
from torch import Tensor, nn

import jitquant

STATIC = jitquant.QConfig(activations="static")
# The default qconfigs, but that they quantize the tiny layers of tests too.
AUTO = jitquant.QConfig(every_layer=True)
DYNAMIC = jitquant.QConfig(activations="dynamic", every_layer=True)
# The default, but that it gives up no accuracy for the CPU at hand.
UNTUNED = jitquant.QConfig(tune_for="portable")


class Parts(nn.Module):
    """Holds its keyword arguments, so that a test only has to write forward."""

    def __init__(self, **parts):
        super().__init__()
        for name, part in parts.items():
            if type(part) is Tensor:
                self.register_buffer(name, part)
            else:
                setattr(self, name, part)


def conv(inputs=4, outputs=4, kernel=3, **options):
    return nn.Conv2d(inputs, outputs, kernel, **{"padding": kernel // 2, **options})


def batch_norm(channels=4, kind=nn.BatchNorm2d):
    norm = kind(channels)
    for tensor, centre in ((norm.weight, 1), (norm.bias, 0), (norm.running_mean, 0), (norm.running_var, 1)):
        nn.init.uniform_(tensor, centre - 0.4, centre + 0.4)
    return norm


def compiled(model):
    return model if isinstance(model, torch.jit.ScriptModule) else jitquant.script(model.eval())


def cloned(inputs):
    return [x.clone() if isinstance(x, Tensor) else x for x in inputs]


def calibrated(model, *batches, qconfigs=None):
    """Each batch is a tensor or a tuple of arguments."""
    prepared = jitquant.prepare_jit(compiled(model), qconfigs or {"": STATIC})
    for batch in batches:
        prepared(*cloned(batch if isinstance(batch, tuple) else [batch]))
    return prepared


def quantized(model, *batches, qconfigs=None, **options):
    return jitquant.convert_jit(calibrated(model, *batches, qconfigs=qconfigs), **options)


def saved(model):
    file = io.BytesIO()
    jitquant.save(model, file)
    return file.getvalue()


def reloaded(model):
    return jitquant.load(io.BytesIO(saved(model)))


def ops(model, method="forward"):
    """Qualified names of the operators in a method, in order, but for refuse_gradients."""
    names = re.findall(r"= ((?:aten|jitquant)::\w+)", str(getattr(model, method).inlined_graph))
    return [name for name in names if name != "jitquant::refuse_gradients"]


def schemes(model):
    return {layer["path"]: layer["scheme"] for layer in model._jitquant_layers}


def reasons(model):
    return {layer["path"]: layer["reason"] for layer in model._jitquant_layers}


def refits(model, *inputs):
    """How many samples take the slower path, and out of how many."""
    torch.ops.jitquant.count_refits()
    model(*inputs)
    return torch.ops.jitquant.count_refits()


def sqnr_db(want, got):
    noise = (want.double() - got.double()).norm().item()
    return 20 * math.log10(want.double().norm().item() / noise) if noise else math.inf


def significant_strides(x):
    return [stride for stride, size in zip(x.stride(), x.shape, strict=True) if size > 1 and x.numel()]


class LowSqnr(AssertionError):
    """The numbers are finite but too far apart, and all else agrees."""


def _sqnrs(want, got):
    """Of each float tensor that differs. All else must be equal."""
    assert type(got).__name__ == type(want).__name__ or (isinstance(got, Tensor) and isinstance(want, Tensor))
    if isinstance(want, dict):
        assert list(got) == list(want)
        yield from _sqnrs(list(want.values()), list(got.values()))
    elif isinstance(want, list | tuple):
        for wanted, given in zip(want, got, strict=True):
            yield from _sqnrs(wanted, given)
    elif isinstance(want, Tensor):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        assert significant_strides(got) == significant_strides(want)
        if want.is_floating_point() and not torch.equal(got, want):
            yield sqnr_db(want, got)
        else:
            assert torch.equal(got, want)
    else:
        assert got == want


def assert_agrees(want, got, min_db=25):
    """The same structure, dtypes, shapes and strides, and nearly the same numbers."""
    sqnrs = list(_sqnrs(want, got))
    assert all(sqnr > -math.inf for sqnr in sqnrs), f"a result is not finite: {sqnrs}"
    if min(sqnrs, default=math.inf) < min_db:
        raise LowSqnr(f"{min(sqnrs):.1f} dB is less than {min_db}")


@torch.no_grad()
def assert_same_behaviour(model, converted, *inputs, min_db=25):
    """Compares results, and the inputs as each call left them."""
    ours, theirs = cloned(inputs), cloned(inputs)
    assert_agrees((model(*theirs), theirs), (converted(*ours), ours), min_db)
