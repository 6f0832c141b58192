from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from resight import InputError, PKSampler


def labels_of(sizes):
    return np.repeat(np.arange(len(sizes)), sizes)


def test_an_epoch_shows_every_image_once():
    batches = list(PKSampler(labels_of([4] * 100), p=4, k=4))
    assert len(batches) == 25
    assert sorted(row for batch in batches for row in batch) == list(range(400))


@pytest.mark.parametrize("seed", range(40))
def test_batches_are_well_formed_for_any_sizes(seed):
    rng = np.random.default_rng(seed)
    sizes = (
        [100, *[4] * 7] if seed == 0 else rng.geometric(rng.uniform(0.05, 0.6), rng.integers(2, 30))
    )
    p, k = (4, 4) if seed == 0 else (int(rng.integers(1, len(sizes) + 1)), int(rng.integers(1, 7)))
    labels = rng.permutation(labels_of(sizes))
    sampler = PKSampler(labels, p, k, seed)
    for _ in range(3):
        batches = list(sampler)
        assert len(batches) == len(sampler)
        for batch in batches:
            assert list(Counter(labels[batch]).values()) == [k] * p
            for label in set(labels[batch]):
                assert len({row for row in batch if labels[row] == label}) == min(k, sizes[label])
        shown = np.bincount(np.concatenate(batches), minlength=len(labels))
        for label, size in enumerate(sizes):
            assert np.ptp(shown[labels == label]) <= 1
            assert shown[labels == label].all() or size > k * len(sampler)


def test_identities_meet_many_others_within_an_epoch():
    labels = labels_of([40] * 100)
    met = {
        label for batch in PKSampler(labels, 4, 4) if 0 in labels[batch] for label in labels[batch]
    }
    assert len(met) > 15


def test_too_few_identities_fail_at_once():
    with pytest.raises(InputError, match="p=4 needs 4 identities, but the labels hold 3"):
        PKSampler(labels_of([5, 5, 5]), p=4)


@pytest.mark.parametrize("sizes", [[4] * 8, [100, *[4] * 7]])
def test_each_rank_gets_its_half_of_every_batch(sizes):
    whole = PKSampler(labels_of(sizes), 4, 4)
    halves = [PKSampler(labels_of(sizes), 4, 4, rank=rank, world_size=2) for rank in range(2)]
    assert [len(half) for half in halves] == [len(whole)] * 2
    assert [(batch[:8], batch[8:]) for batch in whole] == list(zip(*halves, strict=True))


def test_epochs_differ_and_set_epoch_replays_them():
    sampler = PKSampler(labels_of([6] * 20), 4, 2, seed=3)
    first, second = list(sampler), list(sampler)
    assert first != second
    assert first != list(PKSampler(labels_of([6] * 20), 4, 2, seed=4))
    sampler.set_epoch(1)
    assert list(sampler) == list(sampler) == second


@pytest.mark.parametrize(
    "labels", [["007", "7", 7] * 2, torch.arange(6) % 3, list(torch.arange(6) % 3)]
)
def test_it_serves_a_data_loader_with_any_labels(labels):
    (batch,) = DataLoader(range(6), batch_sampler=PKSampler(labels, 3, 2))
    assert (batch[::2] % 3 == batch[1::2] % 3).all()


@pytest.mark.parametrize("seed", range(5))
def test_mining_seats_look_alikes_together_and_keeps_every_guarantee(seed):
    rng = np.random.default_rng(seed)
    labels = np.arange(200).repeat(rng.integers(1, 20, 200))
    embeddings = rng.normal(size=(40, 16))[labels // 5] + 0.01 * rng.normal(size=(len(labels), 16))
    sampler = PKSampler(labels, p=7, k=4, seed=seed)

    def alike():
        seats = labels[list(sampler)][:, ::4]
        return (seats[:, :-1:2] // 5 == seats[:, 1::2] // 5).mean()

    assert alike() < 0.2
    sampler.mine(embeddings)
    assert alike() > 0.6
    batches = list(sampler)
    assert len(batches) == len(sampler)
    assert {row for batch in batches for row in batch} == set(range(len(labels)))
    assert all(Counter(Counter(labels[batch]).values()) == {4: 7} for batch in batches)
    with pytest.raises(InputError, match="one for each label"):
        sampler.mine(embeddings[1:])
