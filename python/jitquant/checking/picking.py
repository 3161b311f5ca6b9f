"""Picks what to raise from estimates of noise and time alone."""

import bisect
import math
from collections.abc import Callable
from typing import NamedTuple

# Unless a target needs it, a raise must remove this many shares of the noise for each share of the time.
LEAST_RETURN = 2


class Offer(NamedTuple):
    """What raising one group would remove and add."""

    group: int
    noise: float
    time: float


def _by_return(offers: list[Offer]) -> list[Offer]:
    return sorted(offers, key=lambda x: (-x.noise / x.time, x.time))


def within(offers: list[Offer], noise: float, time: float, share: float) -> list[Offer]:
    """The best offers that `share` of a model's `time` buys, given its `noise`."""
    taken, left = [], share * time
    for offer in _by_return(offers):
        if offer.time <= left and offer.noise * time >= LEAST_RETURN * offer.time * noise:
            taken.append(offer)
            noise, left = noise - offer.noise, left - offer.time
    return taken


def cheapest_first(offers: list[Offer], needed: float) -> tuple[list[Offer], int]:
    """All offers in the order to try them, and how many should remove the `needed` noise.

    The best offers are taken in turn, and at each turn the cheapest one that would do the rest is considered.
    """
    ordered = _by_return(offers)
    best, best_time, spent = ordered, math.inf, 0.0
    for count, offer in enumerate(ordered):
        last = min((x for x in ordered[count:] if x.noise >= needed), key=lambda x: x.time, default=None)
        if last and spent + last.time < best_time:
            best, best_time = [*ordered[:count], last], spent + last.time
        needed, spent = needed - offer.noise, spent + offer.time
        if needed <= 0:
            break
    taken = set(best)
    return best + [x for x in ordered if x not in taken], len(best)


def least_count(is_enough: Callable[[int], bool], guess: int, most: int) -> int:
    """None is too few and `most` is enough. Each trial is a conversion, so they start at the guess."""
    low, high, step = 0, most, 1
    while low < guess < high:
        if is_enough(guess):
            high, guess = guess, guess - step
        else:
            low, guess = guess, guess + step
        step *= 3
    return low + 1 + bisect.bisect_left(range(low + 1, high), True, key=is_enough)
