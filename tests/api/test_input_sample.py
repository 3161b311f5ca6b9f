"""The inputs that a prepared model keeps."""

import copy
import math
from typing import NamedTuple

import pytest
import torch
from torch import Tensor, nn

import jitquant
from agreement import STATIC, Parts, calibrated, compiled, reloaded, saved
from jitquant.intake.input_sample import kept_examples
from touchy import EVERY_LAYER, raised, with_touchy_branch


def prepared(model, *batches):
    return calibrated(model, *batches, qconfigs=EVERY_LAYER)


def kept(model):
    return [example.call.args for example in kept_examples(model)]


class Span(NamedTuple):
    start: int
    weights: Tensor


class Varied(Parts):
    def forward(
        self,
        x: Tensor,
        spans: list[Span],
        named: dict[str, tuple[Tensor, float]],
        mask: Tensor | None = None,
        mode: str = "é",
        flag: bool = True,
    ):
        return self.layer(x.mul_(2))


def test_arguments_of_every_plain_type_are_kept_as_they_were_given():
    x, spans = torch.randn(4, 8), [Span(2**60 + 1, torch.ones(2))]
    named = {"a": (torch.arange(3), 0.1), "b": (torch.zeros(0), -math.inf)}
    model = prepared(Varied(layer=nn.Linear(8, 8)), (x, spans, named), (x, [], {}, x > 0, "", False))
    for each in (model, copy.deepcopy(model), reloaded(model)):
        first, second = kept(each)
        torch.testing.assert_close(first[:4], (x, spans, named, None), rtol=0, atol=0)
        torch.testing.assert_close(second[:4], (x, [], {}, x > 0), rtol=0, atol=0)
        assert (first[4:], second[4:]) == (("é", True), ("", False))


def test_a_method_that_takes_another_type_converts_unchecked():
    class OnDevice(Parts):
        def forward(self, x: Tensor, device: torch.device):
            return self.layer(x.to(device))

    model, batch = OnDevice(layer=nn.Linear(8, 8)).eval(), (torch.randn(4, 8), torch.device("cpu"))
    with pytest.warns(UserWarning, match="none of its calls could be kept"):
        assert jitquant.report(jitquant.convert_jit(prepared(model, batch))).check is None
    assert jitquant.report(jitquant.quantize(model, [batch], qconfig_dict=EVERY_LAYER)).check.sqnr_db > 30


def test_the_sample_is_bounded_and_spread_over_all_calls():
    model = prepared(nn.Sequential(nn.Linear(8, 8)), *(torch.full((1, 8), float(i)) for i in range(640)))
    found = torch.tensor([x[0, 0] for (x,) in kept(model)])
    assert len(found) == 64 and found.diff().min() > 0 and found.diff().max() < 25


def test_large_calls_are_bounded_by_their_bytes():
    class Corner(Parts):
        def forward(self, x):
            return self.layer(x[:, :8])

    for megabytes, count in ((7, 4), (20, 2)):
        model = prepared(Corner(layer=nn.Linear(8, 8)), *[torch.ones(1, megabytes << 18)] * 6)
        assert len(kept(model)) == count


def test_a_call_that_raises_is_not_kept():
    model = prepared(nn.Sequential(nn.Linear(8, 8)), torch.ones(2, 8))
    with pytest.raises(RuntimeError):
        model(torch.ones(2, 5))
    model(torch.ones(3, 8))
    assert [x.shape for (x,) in kept(model)] == [(2, 8), (3, 8)]


def test_the_sample_is_saved_with_the_prepared_model_and_not_with_the_converted_one():
    x = torch.randn(64, 32)
    model = prepared(with_touchy_branch(), x)
    converted = jitquant.convert_jit(reloaded(model))
    assert raised(converted) == {"touchy.layer"}
    assert x[0].numpy().tobytes() in saved(model) and x[0].numpy().tobytes() not in saved(converted)
    assert not hasattr(converted, "_jitquant_inputs")


def test_nothing_is_kept_if_convert_could_not_act_on_it():
    model, x = compiled(with_touchy_branch()), torch.randn(4, 32)
    dynamic = jitquant.prepare_dynamic_jit(model, EVERY_LAYER)
    dynamic(x)
    assert kept(dynamic) == kept(calibrated(model, x, qconfigs={"": STATIC})) == []
