"""Before training: do these photos' keypoints tell individuals apart, and where do those lie?"""

from typing import Any, NamedTuple

import numpy as np

from resight.config.automatic import narrow
from resight.config.plan import Plan
from resight.data.keypoints import with_keypoints
from resight.data.samples import TRAIN, VALIDATION, Samples, column
from resight.data.split import a_few_of
from resight.distributed import DistContext
from resight.events import Listener
from resight.matching.correspondence import Correspondence, PairMatcher
from resight.matching.keypoints import Keypoints
from resight.metrics.inputs import Protocol

_IDENTITIES, _RIVALS_EACH = 80, 4
# A pair of one individual is telling if it scores above all but this share of the others.
_BY_CHANCE, _FEWEST_TELLING = 0.03, 30
_BINS, _LEAST_YIELD, _MARGIN = 20, 0.7, 0.1
_LEAST_SIDE, _MOST_AREA = 0.33, 0.7


class _Pair(NamedTuple):
    name: Any
    first: Keypoints
    points: Correspondence


def try_keypoints(plan: Plan, samples: Samples, dist: DistContext, emit: Listener) -> np.ndarray:
    """On some photos outside the test split. It may drop them from the plan, or narrow its region.

    Returns the keypoints that were found on the way, with None for the other samples.
    """
    some = a_few_of(samples, samples.rows_in(TRAIN, VALIDATION), _IDENTITIES, plan.chosen.seed)
    found = column([None] * len(samples))
    if not len(some):
        return found
    tried = with_keypoints(some.samples, emit, dist)
    found[some.rows] = tried.keypoints
    share, telling = _survey(tried)
    asked = plan.asked
    if not asked.keypoints and dist.from_main(lambda: share < 2 * _BY_CHANCE):
        plan.overrule("they agree no better for one individual than for two", keypoints=False)
    elif plan.chosen.fit == "descent" and not (asked.region or asked.size):

        def region_without(names: set[Any]) -> str | None:
            return dist.from_main(lambda: _region([p for p in telling if p.name not in names]))

        if region := region_without(set()):
            narrow(plan, region, "the marks that tell individuals apart lie there")
        stands = plan.stands_without
        plan.stands_without = lambda names: stands(names) and region_without(names) == region
    return found


def _survey(samples: Samples) -> tuple[float, list[_Pair]]:
    """The pairs of one individual that are telling, and first their share of all such pairs."""
    protocol, rng = (
        Protocol.of(samples.labels, query_cameras=samples.views),
        np.random.default_rng(0),
    )
    keypoints, codes = samples.columns()["keypoints"], samples.codes
    same, different = list[_Pair](), []
    for row, own in enumerate(keypoints):
        match, rivals = PairMatcher(own), np.flatnonzero(codes != codes[row])
        same += [
            _Pair(samples.labels[row], own, match(other))
            for other in keypoints[protocol.relatives(row)[1]]
        ]
        different += [
            match(keypoints[other]).scores[0] for other in rng.choice(rivals, _RIVALS_EACH)
        ]
    chance = np.quantile(different, 1 - _BY_CHANCE)
    telling = [pair for pair in same if pair.points.scores[0] > chance]
    return len(telling) / len(same), telling


def _region(pairs: list[_Pair]) -> str | None:
    """None unless it saves many pixels. It must hold the middle, where a cropped subject is, since
    matches round the edge come from a shared background.
    """
    if len(pairs) < _FEWEST_TELLING:
        return None
    (left, right), (top, bottom) = (_span(pairs, axis) for axis in (0, 1))
    width, height = right - left, bottom - top
    is_central = max(left, top) < 0.5 < min(right, bottom)
    if is_central and min(width, height) >= _LEAST_SIDE and width * height <= _MOST_AREA:
        return ",".join(f"{edge:g}" for edge in (left, top, right, bottom))
    return None


def _span(pairs: list[_Pair], axis: int) -> tuple[float, float]:
    """The stretch whose keypoints match most beyond a fair share. Each pair counts alike."""
    gains = np.zeros(_BINS)
    for _, photo, pair in pairs:
        size = photo.image.size
        limits = 0, size[axis] / np.prod(size) ** 0.5
        weights = pair.weights * pair.is_inlier / pair.scores[0]
        gains += np.histogram(pair.first[:, axis], _BINS, limits, weights=weights)[0]
        gains -= _LEAST_YIELD * np.histogram(photo.places[:, axis], _BINS, limits)[0] / len(photo)
    totals = np.append(0, gains.cumsum())
    low, high = divmod(int(np.triu(totals - totals[:, None]).argmax()), _BINS + 1)
    return round(max(0, low / _BINS - _MARGIN), 2), round(min(1, high / _BINS + _MARGIN), 2)
