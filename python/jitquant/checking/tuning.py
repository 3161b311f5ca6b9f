"""Spends some of a checked model's accuracy on speed, in the layers where that buys the most."""

import bisect
import itertools
import math
from typing import NamedTuple

from ..post_training.choices import Tuned
from ..post_training.grades import Grade
from .ladder import Raised
from .search import HEADROOM_DB, Search, Trial

# A model may fall to this, and any model may fall by SPARE_DB.
LEAST_DB, SPARE_DB = 29, 1.5
# Kept above a target of the user's, since the weights were fitted to the samples that check them.
TARGET_HEADROOM_DB = 0.5
# Tuning that saves a smaller share of the model's time is not worth any accuracy.
LEAST_SAVING = 0.05
# Each is a conversion. The search ends sooner once it is within CLOSE_SAVING of the best that it could find.
MAX_TRIALS, CLOSE_SAVING = 4, 0.015


class Step(NamedTuple):
    """What one weight's next grade would add and save. `time` is a share of the model's."""

    twin: int
    grade: Grade
    noise: float
    time: float


def _noise(db: float) -> float:
    return 10 ** (-max(db, -100) / 10)


class Tuning:
    def __init__(self, search: Search, raised: Raised, has_own_target: bool) -> None:
        """With `has_own_target`, the user's target alone says how far the model may fall."""
        self._search, self._raised, self._has_own_target = search, raised, has_own_target
        self._cpus, self._before = search.ladder.int8.cpus, search.trial(raised)

    def _shares(self) -> dict[int, float]:
        """Of the model's time, for the multiplies of each weight that would gain."""
        ladder, costs = self._search.ladder, self._search.costs
        choices = ladder.choices(self._raised)
        times, total = {}, costs.time(choices)
        for twin, ids in ladder.tunable_layers(self._raised).items():
            cpu = self._cpus[twin]
            time, longer = costs.multiplies(ids, choices, cpu.product_time, cpu.fewest_rows)
            times[twin], total = time, total + longer
        return {twin: time / total for twin, time in times.items() if time}

    def _room(self, trial: Trial) -> float:
        """By how many dB its errors could still grow. It is negative for a model that fell too far."""
        before, margin = self._before.scores.sqnr_db, self._before.margin
        if self._has_own_target:
            return trial.margin - min(margin, TARGET_HEADROOM_DB)
        least_margin = max(min(margin - SPARE_DB, HEADROOM_DB), min(margin, 0))
        if before is None or trial.scores.sqnr_db is None:
            return trial.margin - least_margin
        most_db = min(cpu.most_db for cpu in self._cpus.values())
        least_db = max(min(LEAST_DB, before - SPARE_DB), before - most_db)
        return min(trial.margin - least_margin, trial.scores.sqnr_db - least_db)

    def _steps(self, shares: dict[int, float], fastest: Tuned) -> list[Step]:
        """Those that save the most for their noise come first."""
        noises = self._search.layer_noises(self._raised, fastest)
        steps = []
        for twin, ids in self._search.ladder.tunable_layers(self._raised).items():
            noise, last = sum(noises.get(i, 0) for i in ids), Grade("", 1, 0)
            for grade in self._cpus[twin].grades if twin in shares else ():
                added, saved = noise * (grade.noise - last.noise), shares[twin] * (last.time - grade.time)
                steps.append(Step(twin, grade, added, saved))
                last = grade
        return sorted(steps, key=lambda x: x.noise / x.time)

    def _most(self, steps: list[Step], room_of_all: float) -> Tuned:
        """Noise adds up, so each trial is near where a line through the two around it meets the limit."""
        noises = [0.0, *itertools.accumulate(x.noise for x in steps)]
        times = [0.0, *itertools.accumulate(x.time for x in steps)]

        def taking(count: int) -> Tuned:
            return {x.twin: x.grade for x in steps[:count]}

        # As shares of the noise that is allowed.
        low, high = 0, len(steps)
        at_low, at_high = _noise(self._room(self._before)), _noise(room_of_all)
        for _ in range(MAX_TRIALS):
            share = 0.9 * (1 - at_low) / (at_high - at_low)
            count = (
                bisect.bisect_right(noises, noises[low] + share * (noises[high] - noises[low]), low, high) - 1
            )
            if times[count] - times[low] < CLOSE_SAVING:
                break
            found = _noise(self._room(self._search.trial(self._raised, taking(count))))
            if found <= 1:
                low, at_low = count, found
            else:
                high, at_high = count, found
        return taking(low) if times[low] >= LEAST_SAVING else {}

    def grades(self) -> Tuned:
        if not self._cpus or self._before.margin < 0:
            return {}
        if not self._before.check.samples:
            return self._search.ladder.int8.safe_grades()
        shares = self._shares()
        fastest = {twin: self._cpus[twin].grades[-1] for twin in shares}
        if sum(shares[twin] * (1 - grade.time) for twin, grade in fastest.items()) < LEAST_SAVING:
            return {}
        # Classes that stay on a few samples say little of how much room is left.
        if not math.isfinite(self._before.scores.sqnr_db or math.inf):
            fastest = {
                twin: x for twin, x in self._search.ladder.int8.safe_grades().items() if twin in shares
            }
            return fastest if self._search.trial(self._raised, fastest).margin >= self._before.margin else {}
        room = self._room(self._search.trial(self._raised, fastest))
        return fastest if room >= 0 else self._most(self._steps(shares, fastest), room)
