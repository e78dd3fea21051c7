"""Says what the pairs show, with a paired t interval for each measure.

Repeats of one task are related, so they are averaged, and the task counts once. With a single task its pairs count,
and the answer then holds for that task alone.
"""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from scipy.special import ndtri, stdtrit  # the quantiles of scipy.stats, which is much slower to import

MEASURES = ("passed", "cost", "tokens", "seconds")
ERROR = 0.05 / len(MEASURES)  # so that all four intervals together hold 95 times in 100
FEWEST_PAIRS = 6  # with fewer, even pairs that all agree are too likely by chance
POWER = 0.8
POINTS, SHARE = 0.1, 0.2  # the change that is worth seeing: in the pass rate, and in the others

Pairs = Sequence[Sequence[tuple[float, float]]]  # for each task, the value before and after in each of its pairs


class Finding(NamedTuple):
    before: float | None = None
    after: float | None = None
    low: float | None = None  # of after minus before
    high: float | None = None
    verdict: str = "unclear"
    more_pairs: int | None = None  # until a change that is worth seeing would probably show. 0 if it is ruled out


def finding(tasks: Pairs, *, is_a_rate: bool) -> Finding:
    tasks = [pairs for pairs in tasks if pairs]
    groups = tasks if tasks[1:] else [[pair] for pairs in tasks for pair in pairs]
    if not groups:
        return Finding()
    before, after = ([fmean(pair[side] for pair in pairs) for pairs in groups] for side in (0, 1))
    means, count = (fmean(before), fmean(after)), sum(map(len, groups))
    if count < FEWEST_PAIRS:
        return Finding(*means)
    differences = [round(new - old, 9) for old, new in zip(before, after, strict=True)]
    if is_a_rate:  # a few rates often agree exactly. As in Agresti and Min's interval, one more pair goes each way
        differences += [sign * len(groups) / count for sign in (1, -1)]
    middle, spread, units = fmean(differences), stdev(differences), len(differences)
    margin = float(stdtrit(units - 1, 1 - ERROR / 2)) * spread / math.sqrt(units)
    change = means[1] - means[0]
    low, high = min(middle - margin, change), max(middle + margin, change)
    low, high = (max(low, -1), min(high, 1)) if is_a_rate else (low, high)
    if round(low, 9) > 0 or round(high, 9) < 0:
        return Finding(*means, low, high, "higher" if low > 0 else "lower")
    worth = POINTS if is_a_rate else SHARE * means[0]
    more = max(_units_to_see(worth, spread) - len(groups), 1) if max(-low, high) > worth else 0
    return Finding(*means, low, high, more_pairs=math.ceil(more * count / len(groups)))


def _units_to_see(change: float, spread: float) -> float:
    """The normal approximation, with Guenther's correction for a t test."""
    level, power = float(ndtri(1 - ERROR / 2)), float(ndtri(POWER))
    return ((level + power) * spread / change) ** 2 + level**2 / 2 if change and spread else 0
