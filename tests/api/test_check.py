"""The check of `quantize` and `convert_jit`: what it sees, and what it records."""

import json
import math
import warnings

import pytest
import torch
from torch import nn
from torch.ao import quantization as ao

import jitquant
from agreement import Parts, calibrated, compiled, reloaded, schemes
from jitquant.checking.outputs import scores
from jitquant.intake.batches import Call
from jitquant.intake.holding_out import calibrate_on_most
from jitquant.intake.input_sample import Example
from jitquant.progress import silent
from touchy import EVERY_LAYER, Touchy, centred_db, in_one_call, in_steps, raised, with_touchy_branch

by_both_routes = pytest.mark.parametrize("convert", [in_one_call, in_steps])


def batches():
    return torch.randn(256, 32).split(32)


def scored(want, got):
    return scores([Example(Call((torch.empty(len(want), 1),), {}))], [want], [got])


@by_both_routes
def test_the_default_target_is_20_db(convert):
    model = with_touchy_branch(0.025)
    assert 12 < centred_db(model, in_one_call(model, batches(), min_sqnr_db=0), torch.randn(256, 32)) < 20
    converted = convert(model, batches())
    assert raised(converted) == {"touchy.layer"} and centred_db(model, converted, torch.randn(256, 32)) > 35


class Shifted(Parts):
    def forward(self, x):
        return self.body(x) + self.offset


@by_both_routes
@pytest.mark.parametrize("offset", [torch.tensor(1000.0), torch.linspace(-300, 300, 16)], ids=["one", "each"])
def test_a_mean_is_not_signal(convert, offset):
    model = Shifted(body=with_touchy_branch(), offset=offset).eval()
    assert raised(convert(model, batches())) == {"body.touchy.layer"}


def test_a_given_target_holds_about_the_mean():
    model = Shifted(body=nn.Linear(32, 16), offset=torch.tensor(100.0)).eval()
    assert centred_db(model, in_one_call(model, batches(), min_sqnr_db=55), torch.randn(256, 32)) > 55


def test_the_means_of_channels_are_not_signal():
    signal, noise = torch.randn(2, 4, 3, 8, 8)
    want = signal + torch.tensor([50.0, -50, 0])[:, None, None]
    assert scored(want, want + 0.1 * noise).sqnr_db == pytest.approx(20, abs=1)


def test_an_output_that_does_not_depend_on_the_input_is_its_own_signal():
    want = torch.randn(64).expand(8, 64)
    assert scored(want, want + 0.01 * torch.randn(8, 64)).sqnr_db == pytest.approx(40, abs=2)


def test_a_quiet_sample_is_not_hidden_by_loud_ones():
    want = torch.randn(32, 256)
    want[5] *= 0.02
    found = scored(want, want + 0.01 * torch.randn(32, 256))
    assert found.sqnr_db > 39 and found.worst_sample_db == pytest.approx(6, abs=1.5)


def test_a_few_stray_tokens_are_not_hidden_by_the_rest():
    want = torch.randn(4, 200, 32)
    got = want + 0.01 * torch.randn(4, 200, 32)
    got[:, 7] += torch.randn(4, 32)
    found = scored(want, got)
    assert found.sqnr_db > 21 and found.worst_sample_db < 3


class RareBranch(Parts):
    def forward(self, x):
        return torch.where(x[:, :1] > 10, self.touchy(x[:, 1:]), self.sound(x[:, 1:]))


@by_both_routes
def test_one_spoilt_sample_among_many_counts(convert):
    model, x = RareBranch(sound=nn.Linear(32, 16), touchy=Touchy(0.01)).eval(), torch.randn(512, 33)
    assert raised(convert(model, x.split(64))) == set()
    x[200, 0] = 20
    assert raised(convert(model, x.split(64))) == {"touchy.layer"}


class Decides(Parts):
    def forward(self, x):
        return self.sound(x), self.touchy(x).argmax(1)


class Classifies(Parts):
    """A loud column that never wins carries nearly all the energy."""

    def forward(self, x):
        return torch.cat([self.touchy(x), -100 * self.sound(x)[:, :1].abs() - 10], 1)


@by_both_routes
@pytest.mark.parametrize("kind", [Decides, Classifies])
def test_changed_answers_count_beside_accurate_floats(convert, kind):
    converted = convert(kind(sound=nn.Linear(32, 16), touchy=Touchy(0.01)).eval(), batches())
    assert raised(converted) == {"touchy.layer"} and jitquant.report(converted).check.agreement > 0.97


def test_ties_among_features_are_not_changed_classes():
    want = torch.randn(256, 512)
    got = want + 0.06 * torch.randn(256, 512)
    assert (want.argmax(1) != got.argmax(1)).float().mean() > 0.08 > 0.03 > scored(want, got).changed


def test_masked_scores_and_nan():
    want = torch.randn(16, 32).masked_fill(torch.arange(32) > 27, -math.inf)
    assert scored(want, want + 0.1 * torch.randn(16, 32)).sqnr_db == pytest.approx(20, abs=1)
    assert scored(want, want.where(want < 2, math.nan)).sqnr_db == -math.inf


@pytest.mark.parametrize("count", [10, 100, 3000])
def test_batches_are_held_out_from_all_of_the_data(count):
    seen = []
    calls = (Call((torch.tensor([[i]]),), {}) for i in range(count))
    held = [
        int(x.args[0])
        for x in calibrate_on_most(None, lambda x: seen.append(int(x)), calls, 0, silent).held_out
    ]
    assert sorted(seen + held) == list(range(count)) and len(held) <= min(64, count / 4)
    assert min(held) < count / 3 and max(held) > count / 2


@pytest.mark.parametrize("split", [32, 64], ids=["two batches", "a lone batch"])
def test_the_final_model_calibrates_on_what_was_held_out(split):
    model, x = nn.Sequential(nn.Linear(32, 16)).eval(), torch.rand(64, 32)
    x[33] *= 1.5
    static = {"": jitquant.QConfig(activations="static", every_layer=True)}
    assert centred_db(model, in_one_call(model, x.split(split), static), x) == pytest.approx(
        centred_db(model, in_steps(model, [x], static), x), abs=1
    )


def test_a_fault_that_shows_only_on_unseen_batches_is_found():
    model = nn.Sequential(nn.Linear(32, 16), nn.Tanh(), nn.Linear(16, 16)).eval()
    static = {
        "": jitquant.QConfig(every_layer=True),
        "0": jitquant.QConfig(activations="static", every_layer=True),
    }
    assert raised(in_one_call(model, [0.2 * torch.randn(64, 32), torch.randn(64, 32)], static)) == {"0"}


@by_both_routes
def test_the_result_records_what_it_reached(convert):
    model, data = with_touchy_branch(0.5), batches()
    converted = convert(model, data)
    report = jitquant.report(reloaded(converted))
    assert (report.check.samples, report.check.target_db) == (256, 20)
    assert report.check.sqnr_db == pytest.approx(centred_db(model, converted, torch.cat(data)), abs=0.3)
    assert report.check.worst_sample_db < report.check.sqnr_db
    assert f"{report.check.sqnr_db:.1f}" in str(report)
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["check"]["samples"] == 256


def test_a_model_that_was_not_checked_has_no_record():
    assert jitquant.report(jitquant.quantize(with_touchy_branch(), qconfig_dict=EVERY_LAYER)).check is None


def test_the_worst_case_of_convert_is_a_float_model_and_a_warning():
    model = nn.Sequential(Touchy(1e-4)).eval()
    with pytest.warns(UserWarning, match="only the float model reaches 20 dB") as caught:
        converted = in_steps(model, batches())
    assert schemes(converted) == {"0.layer": "float"} and caught[0].filename.endswith("touchy.py")
    with pytest.raises(jitquant.AccuracyError, match="20 dB required"):
        in_one_call(model, batches())


FIXED = {
    "static": jitquant.QConfig(activations="static", every_layer=True),
    "few bits": jitquant.QConfig(weight_bits=6, every_layer=True),
    "torch's": ao.QConfig(ao.MinMaxObserver, ao.default_per_channel_weight_observer),
}


@pytest.mark.parametrize("name", FIXED)
def test_convert_follows_fixed_settings(name):
    model = with_touchy_branch()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "the converted model misses")
        assert raised(in_steps(model, batches(), {"": FIXED[name]})) == set()
    with pytest.warns(UserWarning, match="misses the target of 20 dB"):
        assert raised(in_steps(model, batches(), EVERY_LAYER | {"touchy": FIXED[name]})) == set()


def test_a_debug_model_raises_the_same_layers():
    assert raised(in_steps(with_touchy_branch(), batches(), debug=True)) == {"touchy.layer"}


@by_both_routes
def test_inference_mode_and_the_random_state_make_no_difference(convert):
    model, data = compiled(with_touchy_branch()), batches()
    state = torch.get_rng_state()
    plain = convert(model, data)
    with torch.inference_mode():
        other = convert(model, [x.clone() for x in data])
    assert torch.equal(torch.get_rng_state(), state) and torch.equal(plain(data[0]), other(data[0]))


def test_each_method_that_was_calibrated_is_checked():
    class TwoMethods(Parts):
        def forward(self, x):
            return self.sound(x)

        @torch.jit.export
        def other(self, x):
            return self.touchy(x)

    model = TwoMethods(sound=nn.Linear(32, 16), touchy=Touchy(0.01))
    prepared = calibrated(model, *batches(), qconfigs=EVERY_LAYER)
    prepared.other(torch.randn(64, 32))
    assert raised(jitquant.convert_jit(prepared)) == {"touchy.layer"}


def test_a_first_dimension_that_does_not_count_samples():
    class Mixing(Parts):
        def forward(self, x):
            return self.body(x).view(32, 16) * self.weights

    model = Mixing(body=with_touchy_branch(), weights=torch.rand(32, 16)).eval()
    assert raised(in_steps(model, batches())) == {"body.touchy.layer"}


class Finished(Parts):
    def forward(self, x):
        return self.finish(self.touchy(x), self.sound(x))


FINISHES = {
    "small_columns": lambda touchy, sound: torch.cat([1000 * sound[:, :1], touchy[:, :3]], 1),
    "rare_hits": lambda touchy, sound: touchy > 1.4,
    "changed_size": lambda touchy, sound: (touchy[touchy > 1.4], sound),
}


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("name", FINISHES)
@by_both_routes
def test_harm_to_a_small_part_of_the_outputs_is_seen(convert, name):
    model = Finished(touchy=Touchy(0.01), sound=nn.Linear(32, 16), finish=FINISHES[name]).eval()
    assert "touchy.layer" in raised(convert(jitquant.trace(model, batches()[0]), batches()))


def test_convert_says_when_it_could_not_check():
    class Counting(Parts):
        def forward(self, x):
            return float(self.layer(x).sum())

    with pytest.warns(UserWarning, match="could not be checked"):
        in_steps(Counting(layer=nn.Linear(32, 16)), batches())


def test_results_that_are_all_zero_do_not_count_as_a_check():
    class Muted(Parts):
        def forward(self, x):
            return self.layer(x) * self.gain

    with pytest.warns(UserWarning, match="could not be checked"):
        converted = in_steps(Muted(layer=nn.Linear(32, 16), gain=torch.zeros(1)), batches())
    assert jitquant.report(converted).check is None


def test_the_kept_inputs_cannot_be_preserved():
    with pytest.raises(ValueError, match="hold calibration data"):
        in_steps(with_touchy_branch(), batches(), preserved_attrs=["_jitquant_inputs"])
