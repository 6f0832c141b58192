"""Grouping embeddings into individuals."""

import numpy as np

from resight.labels import LabelEncoder
from resight.metrics.geometry import unit_rows
from resight.metrics.inputs import Bonus, Vectors, as_rows
from resight.metrics.nearest import nearest


def cluster(embeddings: Vectors, threshold: float, bonus: Bonus = None) -> np.ndarray:
    """A group number for each row, by average linkage: two groups join while the mean cosine
    between their rows is above the threshold. No array of all pairs is held.

    A `bonus` is added to those cosines: a symmetric SciPy sparse array, with nothing negative.

    >>> cluster([[1, 0], [0, 1], [1, 0.1]], threshold=0.8).tolist()
    [0, 1, 0]
    """
    units = unit_rows(as_rows(embeddings, "embeddings"))
    # Equal rows would tie, and join one pair a round.
    kinds = units.view(f"V{units.shape[1] * 4}")[:, 0]
    _, first, groups, sizes = np.unique(kinds, True, True, True)
    means, parent, alive = units[first], np.arange(len(first)), np.arange(len(first))
    rival, score = np.zeros(len(first), int), np.zeros(len(first), np.float32)
    stale, links = alive, None if bonus is None else _merged(bonus, groups)
    while len(alive) > 1:
        # The mean cosine between two groups is the product of their means.
        two = alive[nearest(means[stale], means[alive], 2)]
        scores = np.einsum("ij,ikj->ik", means[stale], means[two])
        scores[two == stale[:, None]] = -np.inf
        rival[stale], score[stale] = two[np.arange(len(two)), scores.argmax(1)], scores.max(1)
        if links is not None:
            _weigh_links(links, stale, alive, means, sizes, rival, score)
        # Joining never brings a group nearer to a third. So one with none in reach is finished,
        # mutual nearest can all join at once, and only their neighbours need look again.
        if not len(alive := alive[score[alive] > threshold]):
            break
        left = alive[(rival[rival[alive]] == alive) & (alive < rival[alive])]
        left = left if len(left) else alive[[score[alive].argmax()]]  # a ring, from rounding
        right = rival[left]
        share = (sizes[right] / (sizes[left] + sizes[right]))[:, None]
        means[left] += share * (means[right] - means[left])
        sizes[left] += sizes[right]
        parent[right], alive = left, np.setdiff1d(alive, right)
        links = None if links is None else _merged(links, parent)
        stale = alive[np.isin(rival[alive], [left, right]) | ~np.isin(rival[alive], alive)]
    while not np.array_equal(parent, parent[parent]):
        parent = parent[parent]
    return LabelEncoder().encode(parent[groups])


def _merged(links: Bonus, into: np.ndarray) -> Bonus:
    """The sums between groups, once each has become the one that `into` names."""
    from scipy.sparse import coo_array

    pairs = links.tocoo()
    return coo_array((pairs.data, (into[pairs.row], into[pairs.col])), links.shape).tocsr()


def _weigh_links(
    links: Bonus,
    stale: np.ndarray,
    alive: np.ndarray,
    means: np.ndarray,
    sizes: np.ndarray,
    rival: np.ndarray,
    score: np.ndarray,
) -> None:
    """A linked group may be nearer than the one with the nearest mean, and then takes its place."""
    is_alive = np.isin(np.arange(len(means)), alive)
    for group in stale:
        own = slice(*links.indptr[group : group + 2])
        others = links.indices[own]
        scores = means[others] @ means[group] + links.data[own] / sizes[others] / sizes[group]
        scores[~is_alive[others] | (others == group)] = -np.inf
        if scores.max(initial=-np.inf) > score[group]:
            rival[group], score[group] = others[scores.argmax()], scores.max()


def bcubed(groups: np.ndarray, identities: np.ndarray) -> tuple[float, float]:
    """Precision and recall: for the average row, the share of its group that is its identity, and
    the share of its identity that is in its group.
    """
    _, cell, counts = np.unique(groups * (identities.max() + 1) + identities, False, True, True)
    shares = (counts[cell] / np.bincount(codes)[codes] for codes in (groups, identities))
    precision, recall = (float(share.mean()) for share in shares)
    return precision, recall


def best_threshold(cosines: np.ndarray, identities: np.ndarray) -> float:
    """For `cluster`, from the cosines of some labelled rows: the middle of the best range."""
    from scipy.cluster.hierarchy import fcluster, linkage
    from scipy.spatial.distance import squareform

    tree = linkage(squareform((1 - cosines).clip(0), checks=False), "average")
    cuts = np.linspace(0, tree[-1, 2], 100)
    precision, recall = np.array(
        [bcubed(fcluster(tree, cut, "distance"), identities) for cut in cuts]
    ).T
    balance = precision * recall / (precision + recall)
    return float(1 - np.median(cuts[balance >= 0.99 * balance.max()]))
