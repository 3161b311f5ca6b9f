"""Finds the layers of a calibrated model that need more precision. Estimates propose, and trials decide."""

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch

from .. import _C
from ..fidelity import decibels
from ..intake.input_sample import Example
from ..post_training.choices import Tuned
from ..progress import Show
from ..torchscript import ScriptModule, wrap
from . import picking
from .costs import Costs
from .effects import layer_effects
from .examples import count_samples, reference, run_once
from .ladder import FLOAT, HIGHER, Ladder, Raised, is_open
from .outputs import Scores, scores
from .picking import Offer
from .target import MAX_CHANGED, Check, Target

# A model below GOOD_DB spends up to SPARE_TIME of its time on precision, if that buys WORTHWHILE_DB.
GOOD_DB, SPARE_TIME, WORTHWHILE_DB = 30, 0.1, 3
# While it stays below, it may do so this many times over, at the same rate.
MAX_ROUNDS = 3
# A model that passes by less than this on a few samples may owe that to luck.
HEADROOM_DB = 3
# Where a target is out of reach, a model may stay this far below the best.
NEAR_BEST_DB = 1
# Estimates can mislead, so a search tries to do without each of this many of the dearest groups.
DOUBTED = 3
# An estimate of noise counts as no more than this many times the signal.
MAX_NOISE = 1e12

BROKEN = Scores(-math.inf, -math.inf, {}, {})


class Trial(NamedTuple):
    scores: Scores
    check: Check
    margin: float
    is_float: bool


def is_all_float(converted: ScriptModule) -> bool:
    return all(layer["scheme"] == "float" for layer in converted._jitquant_layers)


def _may_spend_on(layer: _C.Layer) -> bool:
    return is_open(layer) and not layer.settings.every_layer


class Search:
    def __init__(
        self,
        ladder: Ladder,
        fresh_model: Callable[[], ScriptModule],
        examples: list[Example],
        target: Target,
        show: Show,
    ) -> None:
        """`fresh_model` gives the float model in its initial state."""
        self.ladder, self._target, self._show = ladder, target, show
        show("Running the float model")
        self._examples, self._wanted, self._few = reference(ladder.plan, fresh_model, examples)
        self._float_metric = float(target.metric(fresh_model())) if target.metric else math.nan
        if target.metric and not math.isfinite(self._float_metric):
            raise ValueError(
                f"metric must give a finite score, but the float model's is {self._float_metric}"
            )
        self.trials: dict[Hashable, Trial] = {}
        self._first_noises: dict[int, float] = {}

    def _scores(self, model: ScriptModule) -> Scores:
        try:
            given = run_once(model, self._examples)
        except (RuntimeError, ValueError, torch.jit.Error) as error:
            # Rounding may bring NaN to a layer that refuses it, or trip one of the model's own assertions.
            if "NaN" in str(error) or isinstance(error, torch.jit.Error):
                return BROKEN
            raise
        return scores(self._examples, self._wanted, given)

    def trial(self, raised: Raised, tuned: Tuned | None = None) -> Trial:
        key = frozenset(raised.items()), frozenset((tuned or {}).items())
        if key not in self.trials:
            count = len(self.ladder.by_layer(raised))
            self._show(
                f"Checking, with {len(tuned)} layers tuned"
                if tuned
                else f"Checking, with {count} layers raised"
            )
            model, metric = wrap(self.ladder.lower(raised, tuned)), self._target.metric
            found, drop = self._scores(model), None
            if metric:
                # Lowered afresh, since a run may have changed its state.
                drop = (
                    math.inf
                    if found is BROKEN
                    else self._float_metric - float(metric(wrap(self.ladder.lower(raised, tuned))))
                )
            check = self._target.check(count_samples(self._examples), found, drop)
            self.trials[key] = Trial(found, check, self._target.margin(found, drop), is_all_float(model))
        return self.trials[key]

    @functools.cached_property
    def costs(self) -> Costs:
        return Costs(self.ladder.plan, self._examples[0])

    def _measured_noises(
        self, raised: Raised, examples: list[Example], tuned: Tuned | None = None
    ) -> dict[int, float]:
        """What each layer adds to the outputs. Where no gradient tells, its own error stands in."""
        self._show("Measuring each layer's effect")
        found = next(iter(self.trials.values())).scores
        powers = found.powers or scores(self._examples, self._wanted, self._wanted).powers
        classified = {name for name, share in found.changes.items() if share > MAX_CHANGED}
        effects = layer_effects(
            self.ladder.plan, self.ladder.choices(raised, tuned), examples, powers, classified
        )
        noises = {
            i: x.own if x.on_outputs is None else x.on_outputs + x.of_attention for i, x in effects.items()
        }
        return {i: noise if noise < MAX_NOISE else MAX_NOISE for i, noise in noises.items()}

    def layer_noises(self, raised: Raised, tuned: Tuned) -> dict[int, float]:
        """Rough figures, from a few of the samples."""
        return self._measured_noises(raised, self._few, tuned)

    def _noises(self, raised: Raised, examples: list[Example]) -> dict[int, float]:
        """Of the layers that are not raised. Each is measured alone, so the others do not change it."""
        self._first_noises = self._first_noises or self._measured_noises({}, examples)
        moved = self.ladder.by_layer(raised)
        return {i: noise for i, noise in self._first_noises.items() if i not in moved}

    def _added_times(self, low: Raised, high: Raised) -> dict[int, float]:
        old, new = self.ladder.choices(low), self.ladder.choices(high)
        return {
            group: max(self.costs.added_time(self.ladder.groups[group], old, new), 1)
            for group in high
            if high[group] != low.get(group)
        }

    def _offers(self, noises: dict[int, float], times: dict[int, float]) -> list[Offer]:
        return [Offer(g, sum(noises.get(i, 0) for i in self.ladder.groups[g]), t) for g, t in times.items()]

    def _cheapest(self, low: Raised, high: Raised, noises: dict[int, float], goal: float) -> Raised:
        """Between `low`, whose margin misses the `goal`, and `high`, which it gives if no less will do."""

        def taking(offers: list[Offer]) -> Raised:
            return {**low, **{x.group: high[x.group] for x in offers}}

        def fewest(offers: list[Offer], guess: int) -> list[Offer]:
            def is_enough(count: int) -> bool:
                return self.trial(taking(offers[:count])).margin >= goal

            return offers[: picking.least_count(is_enough, min(guess, len(offers) - 1), len(offers))]

        offers = self._offers(noises, self._added_times(low, high))
        may_stay = 10 ** (max(self.trial(low).margin - goal, -40) / 10)
        taken = fewest(*picking.cheapest_first(offers, (1 - may_stay) * sum(x.noise for x in offers)))
        # The last one may have made the slight ones before it needless.
        taken = fewest(sorted(taken, key=lambda x: -x.noise), len(taken))
        if self.trial(taking(taken)).margin >= goal:
            for offer in sorted(taken, key=lambda x: -x.time)[:DOUBTED]:
                rest = [x for x in taken if x is not offer]
                taken = rest if self.trial(taking(rest)).margin >= goal else taken
        return taking(taken)

    def _with_headroom(self, raised: Raised) -> Raised:
        """A narrow pass also takes the raises that are estimated to give much for little time."""
        margin = self.trial(raised).margin
        if margin >= HEADROOM_DB:
            return raised
        noises, time = self._noises(raised, self._examples), self.costs.time(self.ladder.choices(raised))
        offers = self._offers(noises, self._added_times(raised, self.ladder.all_raised(raised, HIGHER)))
        taken = picking.within(offers, sum(noises.values()), time, SPARE_TIME)
        proposed = {**raised, **{x.group: HIGHER for x in taken}}
        return proposed if self.trial(proposed).margin >= 0 else raised

    def reaching_target(self, raised: Raised) -> Raised:
        """Or, if raising cannot reach it, coming near the best that it can."""
        if self.trial(raised).margin >= 0:
            return raised
        noises, higher = self._noises(raised, self._examples), self.ladder.all_raised(raised, HIGHER)
        found = self._cheapest(raised, higher, noises, 0)
        if self.trial(found).margin >= 0:
            return self._with_headroom(found)
        floats = self.ladder.all_raised(higher, FLOAT)
        best = self.trial(floats).margin
        goal = 0 if best >= 0 else best - NEAR_BEST_DB
        if self.trial(raised).margin >= goal:
            return raised
        if self.trial(higher).margin < goal:
            higher = self._cheapest(higher, floats, self._measured_noises(higher, self._examples), goal)
        return self._cheapest(raised, higher, noises, goal)

    def _is_worthwhile(self, raised: Raised, proposed: Raised, gain_db: float) -> bool:
        before, after = (self.costs.time(self.ladder.choices(x)) for x in (raised, proposed))
        return gain_db >= WORTHWHILE_DB * max(math.log(after / before, 1 + SPARE_TIME), 1)

    def spending_spare_time(self, raised: Raised) -> Raised:
        before = self.trial(raised)
        if before.scores.sqnr_db is None or not -math.inf < before.scores.sqnr_db < GOOD_DB:
            return raised
        time, best = self.costs.time(self.ladder.choices(raised)), raised
        shares = [(1 + SPARE_TIME) ** rounds - 1 for rounds in range(1, MAX_ROUNDS + 1)]
        times = {
            group: added
            for group, added in self._added_times(raised, self.ladder.all_raised(raised, HIGHER)).items()
            if added <= shares[-1] * time
            and all(_may_spend_on(self.ladder.layers[i]) for i in self.ladder.groups[group])
        }
        noises = self._noises(raised, self._few) if times else {}
        noise = sum(noises.values())
        for share in shares:
            taken = picking.within(self._offers(noises, times), noise, time, share)
            proposed = {**raised, **{x.group: HIGHER for x in taken}}
            estimate = decibels(noise, max(noise - sum(x.noise for x in taken), 0))
            # An estimate that comes half way earns a trial.
            if not taken or not self._is_worthwhile(raised, proposed, 2 * estimate):
                continue
            after = self.trial(proposed)
            reached = after.scores.sqnr_db or 0
            keeps_target = after.margin >= min(before.margin, 0)
            if keeps_target and self._is_worthwhile(raised, proposed, reached - before.scores.sqnr_db):
                best = proposed
                if reached >= GOOD_DB:
                    break
        return best

    def result(self, raised: Raised, tuned: Tuned, debug: bool = False) -> Any:
        """With the record of its check. It is lowered afresh, since a trial may have changed its state."""
        self._show("Converting")
        converted, check = self.ladder.lower(raised, tuned, debug), self.trial(raised, tuned).check
        if tuned:
            cpus = ", ".join(sorted({self.ladder.int8.cpus[twin].name for twin in tuned}))
            check = dataclasses.replace(check, tuned_for=cpus, untuned_db=self.trial(raised).check.sqnr_db)
        if check.has_figures():
            check.save_in(converted)
        return converted
