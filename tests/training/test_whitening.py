import numpy as np
import pytest
import torch
from torch.testing import assert_close

from resight.training.whitening import Whitener


@pytest.mark.parametrize("width", [10, 100])
@pytest.mark.parametrize("shrinkage", [0.2, 0.95])
def test_it_is_the_inverse_root_of_the_shrunk_covariance(width, shrinkage):
    torch.manual_seed(0)
    features, codes = torch.randn(40, width, dtype=torch.float64) + 3, np.arange(40) // 5
    gaps = torch.cat([own - own.mean(0) for own in features.split(5)])
    scatter = gaps.T @ gaps
    shrunk = (1 - shrinkage) * scatter * width / scatter.trace() + shrinkage * torch.eye(width)
    values, axes = torch.linalg.eigh(shrunk / shrinkage)
    expected = (features - features.mean(0)) @ (axes * values.rsqrt()) @ axes.T
    assert_close(Whitener.of(features, codes)(features, shrinkage), expected, atol=1e-6, rtol=0)


def test_full_shrinkage_changes_nothing_and_single_photos_only_centre():
    features = torch.rand(6, 4)
    assert_close(Whitener.of(features, np.arange(6) // 3)(features, 1), features)
    assert_close(Whitener.of(features, np.arange(6))(features, 0.5), features - features.mean(0))
