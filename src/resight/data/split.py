"""Holding identities out for validation and test."""

from dataclasses import replace

import numpy as np

from resight.config import Config
from resight.data import likeness
from resight.data.protocol import FEWEST, Trial, matchable
from resight.data.samples import SCORED, TEST, TRAIN, VALIDATION, Samples, column
from resight.errors import InputError
from resight.labels import Groups


def split(samples: Samples, config: Config) -> Samples:
    """Keep any given split, and take what it lacks from the training identities."""
    if samples.splits is None:
        samples = replace(samples, splits=column([TRAIN] * len(samples)))
    if not len(samples.rows_in(TRAIN)):
        raise InputError(f"{samples.source} is split, but has no train part to learn from.")
    shares = {TEST: config.test_share, VALIDATION: config.validation_share}
    given = {TEST: samples.rows_in(*SCORED), VALIDATION: samples.rows_in(VALIDATION)}
    shares = {name: share for name, share in shares.items() if not len(given[name])}
    rows, rng = samples.rows_in(TRAIN), np.random.default_rng(config.seed)
    pool = samples[rows]
    assert samples.splits is not None
    splits = samples.splits.copy()
    if shares.keys() == {VALIDATION} and set(pool.labels) <= set(samples.labels[given[TEST]]):
        # A closed set, such as digits: holding a class out would leave it unlearnt.
        splits[rows] = _by_sample(pool, shares[VALIDATION], rng)
    elif shares:
        splits[rows] = _by_identity(pool, shares, rng)
    samples = replace(samples, splits=splits)
    if samples[samples.rows_in(TRAIN)].identities < FEWEST:
        raise InputError(f"Training needs at least {FEWEST} identities.")
    Trial.of(samples, VALIDATION).check("validation split")
    Trial.of(samples, *SCORED).check("test split")
    return samples


def _by_identity(pool: Samples, shares: dict[str, float], rng: np.random.Generator) -> np.ndarray:
    assert pool.copies is not None
    codes, usable = pool.codes, matchable(pool)
    needed = FEWEST * (len(shares) + 1)
    if len(usable) < needed or usable.sum() < needed - FEWEST:
        if len(usable) >= needed:
            Trial.of(pool).check("data")
        across = "" if pool.views is None else " from different cameras or bursts"
        raise InputError(
            f"Scoring on unseen identities needs at least {needed} identities, "
            f"{needed - FEWEST} of them with two or more samples{across}. "
            f"There are {len(usable)}, and {usable.sum()} such."
        )
    # Identities that share a photo stay together, so that no copy straddles the split.
    rows, originals = likeness.equals(pool.copies)
    families = Groups.of(likeness.components(len(usable), [(codes[rows], codes[originals])]))
    sides = column([TRAIN] * len(usable))
    waiting = [families.rows(family) for family in rng.permutation(len(families.sizes))]
    for name, share in shares.items():
        # Those that cannot match are shared out apart from the others, and serve as distractors.
        wanted = max(FEWEST, round(share * usable.sum()))
        room, passed = {True: wanted, False: int(share * (~usable).sum())}, []
        for family in waiting:
            matches = int(usable[family].sum())
            if (size := matches or len(family)) <= room[matches > 0]:
                sides[family] = name
                room[matches > 0] -= size
            else:
                passed.append(family)
        if wanted - room[True] < FEWEST:
            raise InputError(f"Too many identities share photos to hold any out for {name}.")
        waiting = passed
    return sides[codes]


def _by_sample(pool: Samples, share: float, rng: np.random.Generator) -> np.ndarray:
    assert pool.copies is not None
    marks = [pool.copies] if pool.encounters is None else [pool.copies, pool.encounters]
    units = likeness.components(len(pool), [likeness.equals(mark) for mark in marks])
    groups, held = Groups.of(pool.codes), []
    for code in range(len(groups.sizes)):
        own = rng.permutation(np.unique(units[groups.rows(code)]))
        if len(own) > 2:
            held += own[: max(2, round(share * len(own)))].tolist()
    if not held:
        raise InputError(
            "Too few training samples for each identity to spare any: add a val/ folder."
        )
    return np.where(np.isin(units, held), VALIDATION, TRAIN).astype(object)
