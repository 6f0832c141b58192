"""A sparse bonus gives what a dense matrix of the raised cosines would."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse import csr_array
from scipy.spatial.distance import squareform

from resight import InputError, metrics
from resight.labels import LabelEncoder
from resight.metrics.geometry import unit_rows


@pytest.mark.parametrize("seed", range(10))
def test_clusters_are_those_of_average_linkage(seed):
    rng = np.random.default_rng(seed)
    units = unit_rows(rng.normal(size=(60, 8)).astype("f4"))
    bonus = np.triu(rng.random((60, 60)) * (rng.random((60, 60)) < 0.1), 1)
    bonus += bonus.T
    tree = linkage(squareform(3 - units @ units.T - bonus, checks=False), "average")
    expected = LabelEncoder().encode(fcluster(tree, 3 - 0.3, "distance"))
    assert metrics.cluster(units, 0.3, csr_array(bonus)).tolist() == expected.tolist()
    assert metrics.cluster(units, 0.3).tolist() != expected.tolist()


def test_every_metric_counts_it():
    units, ids = np.random.default_rng(0).normal(size=(60, 8)), np.arange(60) // 3
    bonus = csr_array(2.0 * (ids[:, None] == ids))
    scores = metrics.evaluate(units, ids, bonus=bonus)
    assert (scores.map, scores.plain.map) == (1, metrics.evaluate(units, ids).map)
    assert metrics.verification(units, ids, bonus=bonus).auc == pytest.approx(1)
    assert metrics.knn_accuracy(units, ids, k=1, bonus=bonus) == 1
    assert metrics.one_shot(units, ids, ways=5, trials=50, bonus=bonus) == 1
    assert metrics.open_set(units, ids, bonus=bonus).dir_at_fpir[0.1].accepted == 1


def test_thresholds_rise_with_what_strangers_get():
    units, ids = np.random.default_rng(0).normal(size=(60, 8)), np.arange(60) // 3
    plain, raised = (
        metrics.Calibration.of(units, ids, bonus=own)
        for own in (None, csr_array(np.full((60, 60), 0.05)))
    )
    np.testing.assert_allclose(raised.scores, np.add(plain.scores, 0.05), atol=1e-5)


@pytest.mark.parametrize(
    ("rows", "options"), [(3, {}), (4, {"metric": "euclidean"}), (4, {"rerank": True})]
)
def test_one_that_does_not_fit_is_refused(rows, options):
    with pytest.raises(InputError, match="A bonus"):
        metrics.evaluate(np.eye(4), [0, 0, 1, 1], bonus=csr_array((rows, 4)), **options)
