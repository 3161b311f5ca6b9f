"""Where precision goes: each layer's effect, the cost of raising it, and the user's own metric."""

import math

import pytest
import torch
from torch import nn

import jitquant
from agreement import Parts, calibrated, conv, saved, schemes
from jitquant.api import analyze
from jitquant.checking import picking
from jitquant.checking.costs import Costs
from jitquant.checking.effects import output_gains
from jitquant.checking.ladder import HIGHER, Ladder
from jitquant.checking.picking import Offer
from jitquant.intake.input_sample import kept_examples
from jitquant.torchscript import wrap
from touchy import EVERY_LAYER, Sum, Touchy, centred_db, in_one_call, in_steps, raised, with_touchy_branch

DEFAULT = {"": jitquant.default_qconfig}


def with_slow_branch(hidden, share):
    sound = nn.Sequential(nn.Linear(256, hidden), nn.ReLU(), nn.Linear(hidden, 128))
    return Sum(sound=sound, touchy=Touchy(share, 256, 128)).eval()


@pytest.mark.parametrize("convert", [in_one_call, in_steps])
def test_a_model_under_30_db_spends_a_little_time_on_the_layer_that_harms_it(convert):
    model, x = with_slow_branch(8192, 0.15), torch.randn(128, 256)
    converted = convert(model, x.split(64), DEFAULT)
    assert raised(converted) == {"touchy.layer"} and centred_db(model, converted, torch.randn(64, 256)) > 35


@pytest.mark.parametrize(
    ("hidden", "share", "low", "high"),
    [(256, 0.15, 20, 30), (8192, 0.6, 30, 40)],
    ids=["dear", "good enough"],
)
def test_time_is_not_spent_otherwise(hidden, share, low, high):
    converted = in_steps(with_slow_branch(hidden, share), [torch.randn(128, 256)], DEFAULT)
    assert raised(converted) == set() and low < jitquant.report(converted).check.sqnr_db < high


class TwoTouchy(Parts):
    def forward(self, x):
        return self.small(x[:, :32]) + self.large(x) + 2 * self.sound(x)


def test_a_target_is_reached_the_cheapest_way():
    """Either layer would do, and the large one does a little more harm."""
    model = TwoTouchy(small=Touchy(0.03), large=Touchy(0.03, 2048), sound=nn.Linear(2048, 16)).eval()
    data = torch.randn(512, 2048).split(128)
    least = jitquant.report(in_one_call(model, data, min_sqnr_db=0)).check.sqnr_db + 1
    assert raised(in_one_call(model, data, min_sqnr_db=least)) == {"small.layer"}


def test_conversion_is_repeatable():
    prepared = calibrated(with_touchy_branch(), torch.randn(64, 32), qconfigs=EVERY_LAYER)
    first, second = jitquant.convert_jit(prepared), jitquant.convert_jit(prepared)
    assert saved(first) == saved(second) and raised(first)


class Attention(Parts):
    """The values are nearly equal in pairs, and the output is their differences."""

    def forward(self, x):
        scores = self.q(x) @ self.k(x).transpose(1, 2)
        first, second = (scores.softmax(-1) @ self.v(x)).chunk(2, -1)
        return second - first


def test_one_part_of_a_merged_layer_is_raised_alone():
    model = Attention(q=nn.Linear(32, 32), k=nn.Linear(32, 32), v=Touchy(0.01).layer).eval()
    data = torch.randn(32, 8, 32).split(8)
    assert len({x["packed"] for x in in_one_call(model, data, min_sqnr_db=-20)._jitquant_layers}) == 1
    converted = in_steps(model, data)
    assert schemes(converted) == {"q": "dynamic", "k": "dynamic", "v": "fp16"}
    assert centred_db(model, converted, torch.randn(8, 8, 32)) > 20


def uneven_pair():
    """Equalization ties these two."""
    pair = nn.Sequential(conv(4, 16, 1, bias=False), nn.ReLU(), conv(16, 16, groups=16))
    sizes = torch.logspace(-1.2, 0, 16).view(-1, 1, 1, 1)
    pair[0].weight.data *= sizes
    pair[2].weight.data /= sizes
    return pair


def test_tied_layers_move_together_and_other_ties_stay():
    model = Sum(sound=uneven_pair(), touchy=uneven_pair()).eval()
    x = torch.randn(64, 4, 8, 8)
    ladder = Ladder(analyze(calibrated(model, x, qconfigs=EVERY_LAYER)), lambda layer: True)
    assert ladder.groups == {0: [0, 1], 2: [2, 3]}
    assert list(output_gains(ladder.choices({2: HIGHER}))) == [0]
    first, mixed = (centred_db(model, wrap(ladder.lower(rungs)), x) for rungs in ({}, {2: HIGHER}))
    assert mixed > first + 1 > 30


class Sequence(Parts):
    def forward(self, ids):
        return self.head(self.lstm(self.table(ids))[0][:, -1])


def test_effects_are_found_with_integer_inputs_and_a_recurrent_layer():
    model = Sequence(table=nn.Embedding(64, 32), lstm=nn.LSTM(32, 32, batch_first=True), head=Touchy(0.01))
    converted = in_steps(model.eval(), torch.randint(64, (128, 5)).split(32))
    assert raised(converted) == {"head.layer"} and schemes(converted)["lstm"] == "dynamic"


def test_a_model_without_gradients_is_searched_too():
    class Overwrites(Parts):
        def forward(self, x):
            return self.body(x).exp().log_()

    model = Overwrites(body=with_touchy_branch()).eval()
    assert "body.touchy.layer" in raised(in_steps(model, torch.randn(128, 32).split(32)))


def test_costs_follow_the_work_and_not_the_weights():
    model = nn.Sequential(conv(64, 64), nn.AvgPool2d(8), conv(64, 128)).eval()
    prepared = calibrated(model, torch.randn(1, 64, 64, 64), qconfigs=EVERY_LAYER)
    ladder = Ladder(analyze(prepared), lambda layer: True)
    costs, first = Costs(ladder.plan, *kept_examples(prepared)), ladder.choices({})
    early, late = (costs.added_time([i], first, ladder.choices({i: HIGHER})) for i in (0, 1))
    assert early > 5 * late > 0
    assert costs.time(ladder.choices({0: HIGHER})) == pytest.approx(costs.time(first) + early)


def test_picking():
    offers = [Offer(0, 50, 10), Offer(1, 8, 2), Offer(2, 3, 1), Offer(3, 1, 5)]
    ordered, count = picking.cheapest_first(offers, 7)
    assert ordered[:count] == [offers[1]] and sorted(ordered) == offers
    assert picking.within(offers, 62, 50, 0.1) == offers[1:3]
    for guess in range(1, 20):
        assert picking.least_count(lambda count: count >= 7, guess, 20) == 7


def test_a_metric_takes_the_place_of_the_default_target():
    model, x = with_touchy_branch(), torch.randn(512, 32)
    labels = model(x).argmax(1)

    def accuracy(candidate):
        return (candidate(x).argmax(1) == labels).float().mean()

    loose = in_one_call(model, x.split(64), metric=accuracy, max_drop=0.9)
    tight = in_one_call(model, x.split(64), metric=accuracy, max_drop=0.05)
    assert (raised(loose), raised(tight)) == (set(), {"touchy.layer"})
    for converted in (loose, tight):
        check = jitquant.report(converted).check
        assert check.target_db is None and check.metric_drop == pytest.approx(1 - float(accuracy(converted)))
    assert raised(in_one_call(model, x.split(64), metric=accuracy, max_drop=0.9, min_sqnr_db=20))


def test_a_metric_that_cannot_be_kept_or_used():
    model, x = with_touchy_branch(), torch.randn(64, 32)
    with pytest.raises(jitquant.AccuracyError, match="drop of at most 0 in the metric"):
        in_one_call(model, [x], metric=lambda candidate: -(candidate(x) - model(x)).abs().max(), max_drop=0)
    with pytest.raises(ValueError, match="finite score"):
        in_one_call(model, [x], metric=lambda candidate: math.nan)
    with pytest.raises(ValueError, match="metric needs batches"):
        jitquant.quantize(model, metric=lambda candidate: 1)
    with pytest.raises(TypeError, match="metric must be a function"):
        jitquant.quantize(model, [x], metric="accuracy")
    with pytest.raises(ValueError, match="max_drop must be zero or more"):
        jitquant.quantize(model, [x], metric=lambda candidate: 1, max_drop=-1)
