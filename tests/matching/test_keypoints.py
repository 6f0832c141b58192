"""Keypoints, their correspondence, their index and their weights."""

import io

import numpy as np
import pytest
from PIL import Image

from resight.data.keypoints import keypoints_of
from resight.matching.correspondence import PairMatcher
from resight.matching.drawing import side_by_side
from resight.matching.fusion import Fusion
from resight.matching.keypoint_index import KeypointIndex
from resight.matching.keypoint_search import Compared, KeypointSearch
from resight.matching.keypoints import Keypoints
from tests.pictures import spotted


@pytest.fixture(scope="module")
def herd():
    return [keypoints_of(spotted(identity, 0, side=96)) for identity in range(70)]


def test_inliers_join_the_same_marks_across_a_shift_and_a_zoom():
    image = spotted(0, 0)
    whole, part = keypoints_of(image), keypoints_of(image.crop((24, 8, 120, 104)))
    pairs = PairMatcher(whole)(part)
    assert pairs.is_inlier.sum() > 50
    errors = 128 * pairs.first[:, :2] - (96 * pairs.second[:, :2] + [24, 8])
    assert np.quantile(abs(errors[pairs.is_inlier]), 0.9) < 1


def test_marks_in_another_arrangement_match_but_fail_the_geometric_check():
    pixels = np.asarray(spotted(0, 0))
    tiles = pixels.reshape(4, 32, 4, 32, 3)[::-1, :, ::-1].reshape(128, 128, 3)
    inliers, everything = PairMatcher(keypoints_of(pixels))(keypoints_of(tiles)).scores
    assert inliers < everything / 4


@pytest.mark.parametrize("size", [(1, 1), (3000, 1), (2, 900), (200, 200)])
def test_a_picture_with_no_marks_matches_nothing_and_can_be_drawn(size, herd):
    blank = keypoints_of(Image.new("RGB", size, "grey"))
    assert len(blank) == 0
    assert PairMatcher(blank)(herd[0]).scores == PairMatcher(herd[0])(blank).scores == (0, 0)
    assert not KeypointIndex(herd[:3]).add(herd[:3]).votes(blank).any()
    assert KeypointIndex([blank]).add([blank]).votes(herd[0]).tolist() == [0]
    assert Image.open(io.BytesIO(side_by_side(blank, herd[0]))).format == "JPEG"


def test_even_noise_takes_under_100_kb():
    grain = np.random.default_rng(0).choice([0, 255], (320, 320, 3)).astype(np.uint8)
    found = keypoints_of(grain.repeat(3, 0).repeat(3, 1))
    assert len(found) == 600
    assert len(found.points) + len(found.picture) < 95_000


def test_the_index_is_the_same_built_at_once_or_in_steps(herd):
    whole, stepwise = KeypointIndex(herd).add(herd), KeypointIndex(herd).add(herd[:9]).add(herd[9:])
    for identity in (3, 40):
        votes = whole.votes(probe := keypoints_of(spotted(identity, 1, side=96)))
        assert identity in np.argsort(-votes)[:7]  # of 70, and a search takes 24
        np.testing.assert_array_equal(votes, stepwise.votes(probe))


def test_the_index_finds_what_the_embedding_puts_last_unless_that_is_ruled_out(herd):
    search, probe = KeypointSearch(herd.__getitem__), keypoints_of(spotted(69, 1, side=96))
    cosines = np.stack([-np.arange(70.0)] * 2)
    cosines[1, 69] = -np.inf
    numbers, items, scores = search.compared([probe, probe], cosines.__getitem__, np.arange(70))
    assert items[numbers == 0][scores[numbers == 0, 0].argmax()] == 69
    assert 69 not in items[numbers == 1]
    assert (numbers == 0).sum() <= 56


def fitted(inlier_gain, other_gain, embedding_gain=0.1):
    rng, own = np.random.default_rng(0), np.arange(300) % 20
    distances = rng.normal(0, 0.1, (300, 20)) - embedding_gain * np.eye(20)[own]
    probes, items = np.divmod(np.arange(6000), 20)
    scores = rng.gamma(4, 0.1, (6000, 2)) + np.outer(
        items == own[probes], [inlier_gain, other_gain]
    )
    return Fusion.fitted(Compared(probes, items, scores), distances, own, np.zeros(20))


def test_each_score_is_weighed_by_what_it_tells():
    assert fitted(0, 0) is None
    (inliers, idle), (also_idle, others) = fitted(0.5, 0).weights, fitted(0, 0.5).weights
    assert inliers > 5 * idle
    assert others > 5 * also_idle
    assert fitted(0.5, 0, embedding_gain=0.04).weights[0] > 1.5 * inliers


def test_an_individual_is_credited_with_its_best_three_photos_beyond_chance():
    scores = np.array([[2, 0], [5, 0], [0.5, 0], [3, 0], [4, 0], [0.9, 0]])
    compared = Compared(np.zeros(6, int), np.array([0, 0, 0, 0, 0, 1]), scores)
    leads = Fusion([1, 1], [0.5, 0.5]).leads(compared, (1, 3))
    np.testing.assert_allclose(leads, [[0.5 * np.log(1 + 4 + 3 + 2), 0, 0]])


def test_stored_points_keep_their_meaning():
    point = np.array([0.5, 0.25, 0.125], "<f2").tobytes() + b"\x34" + bytes(63)
    assert Keypoints(point).places.tolist() == [[0.5, 0.25, 0.125]]
    assert Keypoints(point).descriptors[0, [0, 64]].tolist() == pytest.approx([0.6, 0.8])
