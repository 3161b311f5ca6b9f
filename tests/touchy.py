"""Models in which a layer is accurate by itself, and yet spoils the output."""

import torch
from torch import nn

import jitquant
from agreement import AUTO, Parts, calibrated, sqnr_db

EVERY_LAYER = {"": AUTO}


class Touchy(nn.Module):
    """The difference of two halves of a layer's result, which agree but for `share` of their size."""

    def __init__(self, share, inputs=32, outputs=16, kind=nn.Linear, **options):
        super().__init__()
        self.layer, self.share = kind(inputs, 2 * outputs, bias=False, **options), share
        weight = self.layer.weight.data
        weight[outputs:] = weight[:outputs] + share * weight[outputs:]

    def forward(self, x):
        first, second = self.layer(x).chunk(2, 1)
        return (second - first) / self.share


class Sum(Parts):
    def forward(self, x):
        return self.sound(x) + self.touchy(x)


def with_touchy_branch(share=0.01):
    return Sum(sound=nn.Linear(32, 16), touchy=Touchy(share)).eval()


def in_one_call(model, batches, qconfigs=EVERY_LAYER, **options):
    return jitquant.quantize(model, batches, qconfig_dict=qconfigs, **options)


def in_steps(model, batches, qconfigs=EVERY_LAYER, **options):
    return jitquant.convert_jit(calibrated(model, *batches, qconfigs=qconfigs), **options)


def raised(converted):
    """The paths of the layers that left int8 for the sake of accuracy."""
    return {x.path for x in jitquant.report(converted).layers if "accuracy" in x.reason}


@torch.no_grad()
def centred_db(model, converted, x):
    want = model(x)
    return sqnr_db(want - want.mean(0), converted(x) - want.mean(0))
