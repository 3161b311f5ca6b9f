"""Helpers that hold a converted model against its float original."""

import io
import math
import re

import torch
from torch import Tensor, nn

import jitquant

STATIC = jitquant.QConfig(activations="static")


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
    """Qualified names of the operators in a method, in order."""
    return re.findall(r"= ((?:aten|jitquant)::\w+)", str(getattr(model, method).inlined_graph))


def schemes(model):
    return {layer["path"]: layer["scheme"] for layer in model._jitquant_layers}


def reasons(model):
    return {layer["path"]: layer["reason"] for layer in model._jitquant_layers}


def sqnr_db(want, got):
    noise = (want.double() - got.double()).norm().item()
    return 20 * math.log10(want.double().norm().item() / noise) if noise else math.inf


def significant_strides(x):
    return [stride for stride, size in zip(x.stride(), x.shape, strict=True) if size > 1 and x.numel()]


def assert_agrees(want, got, min_db=25):
    """The same structure, dtypes, shapes and strides, and nearly the same numbers."""
    assert type(got).__name__ == type(want).__name__ or (isinstance(got, Tensor) and isinstance(want, Tensor))
    if isinstance(want, dict):
        assert list(got) == list(want)
        assert_agrees(list(want.values()), list(got.values()), min_db)
    elif isinstance(want, list | tuple):
        for wanted, given in zip(want, got, strict=True):
            assert_agrees(wanted, given, min_db)
    elif isinstance(want, Tensor):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        assert significant_strides(got) == significant_strides(want)
        if want.is_floating_point() and not torch.equal(got, want):
            assert sqnr_db(want, got) >= min_db
        else:
            assert torch.equal(got, want)
    else:
        assert got == want


@torch.no_grad()
def assert_same_behaviour(model, converted, *inputs, min_db=25):
    """Compares results, and the inputs as each call left them."""
    ours, theirs = cloned(inputs), cloned(inputs)
    assert_agrees((model(*theirs), theirs), (converted(*ours), ours), min_db)
