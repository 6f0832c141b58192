import numpy as np
import pytest
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import adjusted_rand_score

from resight import InputError
from resight.metrics import Calibration, cluster
from resight.metrics.clustering import bcubed
from resight.metrics.geometry import unit_rows


def people(identities, each, seed, dim=24, noise=0.5):
    rng, labels = np.random.default_rng(seed), np.arange(identities).repeat(each)
    rows = rng.normal(size=(identities, dim))[labels] + noise * rng.normal(size=(len(labels), dim))
    return unit_rows(rows.astype("float32")), labels


@pytest.fixture(scope="module")
def calibration():
    return Calibration.of(*people(300, 8, seed=0))


@pytest.mark.parametrize("far", [0.01, 0.05])
@pytest.mark.parametrize(("identities", "each"), [(5, 1), (30, 3), (300, 8), (40, 40), (900, 1)])
def test_strangers_pass_at_the_rate_asked_for(calibration, identities, each, far):
    gallery, strangers = people(identities, each, seed=1)[0], people(8000, 1, seed=2)[0]
    threshold = calibration.threshold(far, identities, len(gallery))
    assert threshold.supported
    assert far / 2 < np.mean((strangers @ gallery.T).max(1) > threshold.score) < 2 * far


def test_a_few_held_out_identities_give_a_cautious_threshold():
    gallery, strangers = people(100, 8, seed=1)[0], people(4000, 1, seed=2)[0]
    thresholds = [
        Calibration.of(*people(8, 8, seed)).threshold(0.05, 100, 800) for seed in range(9)
    ]
    rates = [np.mean((strangers @ gallery.T).max(1) > each.score) for each in thresholds]
    assert not any(each.supported for each in thresholds)
    assert np.median(rates) < 0.05


def test_a_rate_that_the_data_cannot_show_is_flagged(calibration):
    assert calibration.threshold(1e-4).supported
    beyond = calibration.threshold(1e-4, identities=1000, items=1000)
    assert not beyond.supported
    assert calibration.threshold(beyond.lowest_far, 1000, 1000).supported
    scores = [calibration.threshold(0.01, n, n).score for n in (1, 10, 1000, 10**5, 10**7)]
    assert scores == sorted(set(scores))
    with pytest.raises(InputError, match="between 0 and 1"):
        calibration.threshold(5)


@pytest.mark.parametrize("threshold", [-1, 0.1, 0.4, 0.7, 1])
@pytest.mark.parametrize("seed", range(3))
def test_clusters_are_those_of_average_linkage(threshold, seed):
    rows = people(40, 6, seed, dim=8)[0]
    rows = np.vstack([rows, rows[[0] * 20]])
    oracle = AgglomerativeClustering(
        None, metric="cosine", linkage="average", distance_threshold=1.00001 - threshold
    )
    assert adjusted_rand_score(cluster(rows, threshold), oracle.fit_predict(rows)) == 1


def test_the_calibrated_linkage_finds_new_individuals(calibration):
    rows, labels = people(500, 6, seed=3)
    assert min(bcubed(cluster(rows, calibration.linkage), labels)) > 0.95
    assert bcubed(np.array([0, 0, 0, 1]), np.array([0, 0, 1, 1])) == pytest.approx((2 / 3, 3 / 4))
