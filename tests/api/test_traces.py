"""What a traced result takes, and when it is warned of."""

import io
import math
import warnings

import pytest
import torch
from torch import nn

import jitquant
from agreement import AUTO, Parts, schemes, sqnr_db
from jitquant.intake.batches import Call
from jitquant.intake.tracing import Trace


class Configurable(Parts):
    def forward(self, x, mode, shift, gain=1.0, mask=None, axes=(0,), **unused):
        y = self.layer(x + self.offset) * gain + shift
        return (y.relu() if mode == "relu" else y).flip(axes)


def configurable():
    return Configurable(layer=nn.Sequential(nn.Linear(16, 8)), offset=torch.ones(16)).eval()


def reloaded(model):
    file = io.BytesIO()
    jitquant.save(model, file)
    return jitquant.load(io.BytesIO(file.getvalue()))


@pytest.mark.filterwarnings("ignore:.*in other positions")
def test_a_trace_takes_its_keywords():
    tensors = {"shift": torch.randn(32, 8), "x": torch.randn(32, 16)}
    constants = {"mode": "relu", "gain": 0.5, "mask": None, "axes": [1], "verbose": False}
    model, batch = configurable(), constants | tensors | {"idx": torch.arange(32), "files": ["a.jpg"]}
    converted = reloaded(jitquant.quantize(model, [batch], qconfig_dict={"layer": AUTO}))
    assert schemes(converted) == {"layer.0": "dynamic"}
    assert sqnr_db(model(**batch), converted(**batch)) > 30
    assert converted(tensors["x"], tensors["shift"]).equal(converted(**batch))
    for name, value in {
        "mode": "none",
        "gain": 2.0,
        "mask": torch.ones(1),
        "axes": [0],
        "verbose": True,
    }.items():
        with pytest.raises(torch.jit.Error, match=f"{name}.* must be"):
            converted(**batch | {name: value})


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_trace_takes_constants_in_their_positions():
    model, batch = configurable(), (torch.randn(32, 16), "relu", torch.randn(32, 8), 2)
    converted = jitquant.quantize(model, [batch], qconfig_dict={"": AUTO})
    assert sqnr_db(model(*batch), converted(*batch)) > 30
    assert jitquant.compare(model, converted, [batch]).outputs[0].sqnr_db > 30


class Finishing(Parts):
    def forward(self, x, mask, **unused):
        return self.finish(self.layer(x), mask)


def padded(y, mask):
    if (missing := y.size(1) - mask.shape[-1]) > 0:
        mask = nn.functional.pad(mask, (0, missing))
    return y * mask[..., None]


def idle_condition(y, mask):
    negates = y.size(1) < 500 and mask is None
    return -y if negates else y


SOUND = {
    "lengths that are equal": padded,
    "a shortcut for one step": lambda y, mask: y.cumsum(1) if y.size(1) > 1 else y,
    "a condition without effect": idle_condition,
    "a fixed width": lambda y, mask: y / math.sqrt(y.size(2) // 2),
    "a literal": lambda y, mask: y * torch.tensor(2.0),
}
DOUBTFUL = {
    "a value": lambda y, mask: y if mask.all() else -y,
    "a value as a count": lambda y, mask: y[:, : len(range(mask.long().sum(1).max()))],
    "a value added to a size": lambda y, mask: y if y.size(2) + mask.sum() > 0 else -y,
    "numpy": lambda y, mask: y * torch.from_numpy(mask.numpy().copy())[..., None],
    "a special case": lambda y, mask: y if y.size(1) > 1 else -y,
    "a far threshold": lambda y, mask: y if y.size(1) < 500 else -y,
    "a far truncation": lambda y, mask: y[:, :500] if y.size(1) > 500 else y,
    "a far quotient": lambda y, mask: y if y.size(1) // 500 == 0 else -y,
    "a far difference": lambda y, mask: y if y.size(1) - 500 else -y,
    "a value behind a size": lambda y, mask: y if y.size(1) > 1 or mask.all() else -y,
    "parity": lambda y, mask: -y if y.size(1) % 2 else y,
    "lengths that may differ": lambda y, mask: y if y.size(1) == mask.size(1) else -y,
    "a length as a number": lambda y, mask: y / float(y.size(1)),
    "a length in a literal": lambda y, mask: y / torch.tensor([y.size(1)]),
    "len": lambda y, mask: y / len(y),
    "a counted loop": lambda y, mask: sum(y[:, i] for i in range(y.size(1))),
    "a loop over a tensor": lambda y, mask: sum(row for row in y),
}


@pytest.mark.parametrize("name", SOUND | DOUBTFUL)
def test_only_a_doubtful_trace_is_warned_of(name):
    model = Finishing(layer=nn.Linear(16, 8), finish=(SOUND | DOUBTFUL)[name]).eval()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        Trace(model, Call((torch.randn(3, 6, 16), torch.ones(3, 6)), {}), "a test")
    doubts = [str(x.message) for x in caught if "was traced" in str(x.message)]
    assert len(doubts) == (name in DOUBTFUL), doubts
    assert all(__file__ in doubt for doubt in doubts)
