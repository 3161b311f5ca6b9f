"""What a converted model must reach, and the record of what it did reach."""

import dataclasses
import json
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ..torchscript import ScriptModule
from .outputs import Scores

DEFAULT_DB = 20.0
# How far below the target the worst sample may be.
WORST_SAMPLE_DB = 10
# The share of classes and integers that may change. A target below the default allows more.
MAX_CHANGED = 0.1

RECORD = "_jitquant_check"

Metric = Callable[[ScriptModule], float]


@dataclasses.dataclass(frozen=True)
class Check:
    """What a converted model reached. Each figure is that of its worst output, or None if it has no such."""

    samples: int
    # About the output's mean.
    sqnr_db: float | None
    worst_sample_db: float | None
    # The share of classes and integers that stayed.
    agreement: float | None
    target_db: float | None
    # How far the user's metric is below that of the float model.
    metric_drop: float | None
    # The instruction set on which it gave up accuracy for speed, and the `sqnr_db` that it had before.
    tuned_for: str | None = None
    untuned_db: float | None = None

    def has_figures(self) -> bool:
        return bool(str(self))

    def __str__(self) -> str:
        figures = {
            "{:.1f} dB": self.sqnr_db,
            "{:.1f} dB in the worst sample": self.worst_sample_db,
            "{:.1%} agreement": self.agreement,
            "a drop of {:.4g} in the metric": self.metric_drop,
        }
        texts = [text.format(figure) for text, figure in figures.items() if figure is not None]
        if self.untuned_db is not None:
            texts.append(f"{self.untuned_db:.1f} dB before tuning for {self.tuned_for}")
        return ", ".join(texts)

    def save_in(self, model: Any) -> None:
        model._register_attribute(RECORD, torch._C.StringType.get(), json.dumps(dataclasses.asdict(self)))

    @classmethod
    def saved_in(cls, model: ScriptModule) -> "Check | None":
        return cls(**json.loads(getattr(model, RECORD))) if hasattr(model, RECORD) else None


def _ratio_db(allowed: float, found: float) -> float:
    if found <= 0:
        return math.inf
    return 20 * math.log10(allowed / found) if allowed > 0 and math.isfinite(found) else -math.inf


class Target(NamedTuple):
    least_db: float | None = DEFAULT_DB
    metric: Metric | None = None
    max_drop: float = 0

    def margin(self, scores: Scores, drop: float | None) -> float:
        """By how many dB the errors could grow. It is negative if the target is missed."""
        margins = [math.inf if drop is None else _ratio_db(self.max_drop, drop)]
        if self.least_db is not None:
            if scores.sqnr_db is not None and scores.worst_sample_db is not None:
                least = min(scores.sqnr_db, scores.worst_sample_db + WORST_SAMPLE_DB)
                margins.append(math.inf if least == self.least_db else least - self.least_db)
            allowed = max(MAX_CHANGED, 10 ** (-max(self.least_db, 0) / 20))
            margins.append(_ratio_db(allowed, scores.changed or 0))
        return min(margins)

    def check(self, samples: int, scores: Scores, drop: float | None) -> Check:
        """Rounded, so that a saved model does not depend on the order of float sums."""
        sqnr, worst = (None if x is None else round(x, 1) for x in (scores.sqnr_db, scores.worst_sample_db))
        agreement = None if scores.changed is None else round(1 - scores.changed, 3)
        return Check(samples, sqnr, worst, agreement, self.least_db, drop)

    def __str__(self) -> str:
        wanted = [] if self.least_db is None else [f"{self.least_db:g} dB"]
        wanted += [f"a drop of at most {self.max_drop:g} in the metric"] if self.metric else []
        return " and ".join(wanted)
