"""Writes through ops that return their operand, or a view of it, whether or not their schemas say so."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import jitquant
from agreement import Parts, assert_same_behaviour, ops, quantized, reloaded
from models.random_models import ALIASES, module_from_source

EVERY_LAYER = {"": jitquant.QConfig(every_layer=True)}
# Each takes an alias `t` of a tensor `a`, writes to one, and gives a result that reads the other.
BODIES = {
    "state": ("self.total", "t += self.layer(x)", "self.total * 1"),
    "input": ("x", "t = t.mul_(0.5)", "self.layer(x)"),
    "result": ("self.layer(x)", "t = t.add_(1)", "a.relu() + a"),
    "source": ("self.layer(x)", "a.add_(1)", "t * 2"),
    "constant": ("torch.ones(4, 8)", "t += self.layer(x)", "a * 2"),
}


@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize("alias", ALIASES)
def test_a_write_through_an_alias_is_kept(alias, body, tmp_path):
    source, write, result = BODIES[body]
    # torch's compiler drops the write if nothing reads `t`. This read lasts until the model is frozen.
    lines = [
        f"a = {source}",
        f"t = {alias.format(a='a', b='x')}",
        write,
        f"return t if self.idle else {result}",
    ]
    model, x = module_from_source("x", lines, tmp_path / "aliasing.py"), torch.randn(4, 8)
    model.layer, model.idle = nn.Linear(8, 8), False
    model.register_buffer("total", torch.zeros(4, 8))
    scripted = jitquant.script(copy.deepcopy(model).eval())
    converted = reloaded(quantized(scripted, x, qconfigs=EVERY_LAYER))
    # The executor optimizes the graph after its first calls.
    for _ in range(4):
        assert_same_behaviour(model, converted, x)


class FirstState(Parts):
    def forward(self, x):
        return self.layer(x), (self.start * 2).type_as(self.start), torch.atleast_2d(self.start + 1)


def test_the_caller_may_write_to_a_result_that_could_have_been_a_constant():
    model, x = FirstState(layer=nn.Linear(8, 8), start=torch.ones(2, 8)), torch.randn(4, 8)
    converted = quantized(model, x, qconfigs=EVERY_LAYER)
    for result in converted(x):
        result.zero_()
    assert_same_behaviour(model, converted, x)


class Handover(Parts):
    def forward(self, x):
        self.current = self.spare.type_as(x)
        return self.layer(x) + self.spare

    @torch.jit.export
    def bump(self):
        self.current.add_(1)


def test_an_alias_that_is_stored_and_written_by_another_method():
    model, x = Handover(layer=nn.Linear(8, 8), spare=torch.ones(8), current=torch.ones(8)), torch.randn(4, 8)
    converted = quantized(copy.deepcopy(model), x, qconfigs=EVERY_LAYER)
    for _ in range(2):
        assert_same_behaviour(model, converted, x)
        model.bump()
        converted.bump()


class OnlyReads(Parts):
    def forward(self, x):
        return self.layer(F.dropout(self.layer(x).type_as(x), 0.5, self.idle))


def test_an_alias_that_nothing_writes_to_costs_nothing():
    model = OnlyReads(layer=nn.Linear(8, 8), idle=False)
    assert "aten::__is__" not in ops(quantized(model, torch.randn(4, 8), qconfigs=EVERY_LAYER))
