"""A gradient through a converted model is right or refused. It never follows only the float paths."""

from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd import forward_ad

import jitquant
from agreement import Parts, assert_agrees, batch_norm, conv, quantized, reloaded

DYNAMIC = jitquant.QConfig(every_layer=True)
STATIC = jitquant.QConfig(activations="static", every_layer=True)
FP16 = jitquant.QConfig(dtype=torch.float16, every_layer=True)


def refused():
    return pytest.raises(RuntimeError, match="converted model has no gradients")


def converted_with_layer(kind, *call, **parts):
    return quantized(kind(layer=nn.Linear(8, 8), **parts), call, qconfigs={"": DYNAMIC})


class Gated(Parts):
    def forward(self, x):
        return x * self.inner(x)


class Recurrent(Parts):
    def forward(self, x):
        return self.lstm(x)[0]


def convs():
    middle = nn.ReLU(), nn.MaxPool2d(2), nn.Upsample(scale_factor=2), batch_norm(), nn.SiLU()
    return nn.Sequential(conv(), *middle, conv(), nn.GroupNorm(2, 4))


MODELS = {
    "convs": (convs, (2, 4, 6, 6), STATIC),
    "static": (lambda: nn.Linear(8, 8), (3, 8), STATIC),
    "dynamic": (lambda: nn.Linear(8, 8), (3, 8), DYNAMIC),
    "fp16": (lambda: nn.Linear(8, 8), (3, 8), FP16),
    "recurrent": (lambda: Recurrent(lstm=nn.LSTM(8, 8)), (5, 2, 8), DYNAMIC),
    "transformer": (lambda: nn.TransformerEncoderLayer(8, 2, 16), (50, 2, 8), DYNAMIC),
}


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_forward_runs_and_backward_raises(name, debug):
    make, shape, qconfig = MODELS[name]
    x = torch.randn(shape)
    converted = reloaded(quantized(Gated(inner=make()), x, qconfigs={"": qconfig}, debug=debug))
    want = converted(x)
    assert not want.requires_grad
    # The executor optimizes the graph after its first calls.
    for _ in range(4):
        leaf = x.clone().requires_grad_()
        got = converted(leaf)
        assert_agrees(want, got, min_db=40)
        with refused():
            torch.autograd.grad((got.mul_(2) + leaf).sum(), leaf)
    with torch.no_grad():
        assert not converted(leaf).requires_grad


class Pair(NamedTuple):
    scores: Tensor
    classes: Tensor


class Nested(Parts):
    def forward(self, inputs: dict[str, list[Tensor]]):
        y = self.layer(inputs["x"][0])
        return Pair(y, y.argmax(1)), {"y": [y + 1]}


def test_containers_keep_their_form():
    x = torch.randn(3, 8, requires_grad=True)
    pair, others = converted_with_layer(Nested, {"x": [x.detach()]})({"x": [x]})
    assert torch.equal(pair.classes, pair.scores.argmax(1))
    for result in (pair.scores, others["y"][0]):
        with refused():
            result.sum().backward()


class Collects(Parts):
    def forward(self, x):
        steps = [x]
        for i in range(x.size(0)):
            steps.append(self.layer(steps[i]))
        return torch.stack(steps)


class Updates(Parts):
    def forward(self, x):
        x[1:] += self.layer(x[1:])
        return x.size(0)


def test_results_that_leave_through_a_list_or_a_write():
    x = torch.randn(3, 8, requires_grad=True)
    with refused():
        converted_with_layer(Collects, x.detach())(x).sum().backward()
    y = x * 1
    converted_with_layer(Updates, x.detach())(y)
    with refused():
        y.sum().backward()


class Remembers(Parts):
    def forward(self, x):
        y = self.layer(self.state)
        self.state = self.layer(x)
        return y


def test_state_carries_the_refusal_to_the_next_call():
    x = torch.randn(3, 8, requires_grad=True)
    converted = converted_with_layer(Remembers, x.detach(), state=torch.zeros(3, 8))
    converted(x)
    with refused():
        (converted(x.detach()) + x).sum().backward()


class TwoResults(Parts):
    def forward(self, x):
        return self.layer(x), F.softplus(x)


def test_a_result_that_no_quantized_layer_touches_keeps_its_gradient():
    x = torch.randn(3, 8, requires_grad=True)
    converted_with_layer(TwoResults, x.detach())(x)[1].sum().backward()
    torch.testing.assert_close(x.grad, x.sigmoid())


def test_a_head_can_be_trained_on_a_converted_model():
    x, head = torch.randn(3, 8), nn.Linear(8, 1)
    features = converted_with_layer(TwoResults, x)(x)[0]
    head(features).sum().backward()
    torch.testing.assert_close(head.weight.grad[0], features.sum(0))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_forward_mode_is_refused():
    x = torch.randn(3, 8)
    converted = quantized(Gated(inner=nn.Linear(8, 8)), x, qconfigs={"": DYNAMIC})
    with forward_ad.dual_level(), refused():
        converted(forward_ad.make_dual(x, torch.ones_like(x)))
