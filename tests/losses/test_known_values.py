"""Inputs on which other toolkits go wrong, with the values worked out by hand."""

import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from pytest import approx  # noqa: PT013
from torch.testing import assert_close

from resight import InputError, losses
from resight.losses import ArcFaceLoss, CircleLoss, TripletLoss
from tests.losses.support import batch, outcome

LINE = torch.tensor([[0.0], [2.0], [1.0], [10.0]])


@pytest.mark.parametrize(("labels", "expected"), [([0, 0, 1, 1], 3.05), ([0, 0, 1, 2], 1.3)])
def test_hard_triplet_on_a_line(labels, expected):
    assert TripletLoss(0.3, normalize=False)(LINE, torch.tensor(labels)) == approx(expected)


def test_stats_of_the_line():
    loss = TripletLoss(0.3, normalize=False)
    points = LINE.clone()
    loss(points, [0, 0, 1, 1])
    points.zero_()  # as an optimiser would change them, before the stats are read
    assert loss.stats == approx({"valid_anchors": 4, "active_share": 1, "d_ap": 5.5, "d_an": 2.75})


def test_active_share_counts_triplets():
    loss = TripletLoss(0.3, "all", normalize=False)
    loss(LINE, [0, 0, 1, 1])
    assert loss.stats["active_share"] == 5 / 8


@pytest.mark.parametrize(
    "mining", ["hard", "semihard", "all", "weighted", "easy-positive", "random"]
)
def test_equal_embeddings_cost_the_margin(mining):
    x, labels = torch.randn(1, 512).repeat(64, 1), torch.arange(64) // 4
    value, gradient = outcome(TripletLoss(0.3, mining), x, labels)
    assert value == approx(0.3)
    assert not gradient.any()


@pytest.mark.parametrize("mining", ["hard", "semihard", "all", "weighted"])
def test_an_offset_far_from_the_origin_costs_no_precision(mining):
    x, labels = batch(dtype=torch.float32)
    loss = TripletLoss(mining=mining, normalize=False)
    assert_close(outcome(loss, x + 1000, labels), outcome(loss, (x + 1000) - 1000, labels))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_circle_at_a_large_scale(dtype):
    points = torch.tensor([[1, 0], [-1, 0], [1, 0]], dtype=dtype)
    assert CircleLoss(margin=0.25, scale=256)(points, [0, 0, 1]) == approx(1128)


@pytest.mark.parametrize(("s", "expected"), [(0.3, 98.633), (0.6, 14.153), (0.99, 0)])
def test_circle_leaves_no_masked_term_alive(s, expected):
    cosines = torch.eye(64, dtype=torch.float64)
    cosines[:4, :4] += s * (1 - torch.eye(4))
    points, labels = torch.linalg.cholesky(cosines).float(), torch.arange(64).clamp_min(3)
    assert CircleLoss(margin=0.25, scale=256)(points, labels) == approx(expected, abs=1e-3)


@pytest.mark.parametrize("name", losses.LOSSES)
def test_long_half_precision_embeddings(name):
    torch.manual_seed(0)
    x, labels = (
        (200 * torch.nn.functional.normalize(torch.randn(16, 2048))).half(),
        torch.arange(16) // 4,
    )
    loss = losses.create(name, 4, 2048)
    assert loss(x, labels) == loss(x.float(), labels) < math.inf


def test_arcface_weights_stay_float32_after_a_half_precision_step():
    loss = ArcFaceLoss(3, 8)
    before, optimizer = loss.weight.detach().clone(), torch.optim.Adam(loss.parameters())
    loss(torch.randn(6, 8).half(), torch.arange(6) % 3).backward()
    optimizer.step()
    assert loss.weight.dtype == torch.float32
    assert 0 < (loss.weight - before).abs().max() < 0.01


@pytest.mark.parametrize("margin", [0.35, 0.5, 1.5])
def test_arcface_never_falls_as_the_angle_grows(margin):
    loss = ArcFaceLoss(2, 3, margin)
    loss.weight.data = torch.tensor([[1.0, 0, 0], [0, 0, 1]])
    angles = torch.linspace(0, math.pi, 200)
    points = torch.stack([angles.cos(), angles.sin(), 0 * angles], dim=1)
    values, gradients = zip(*(outcome(loss, point[None], [0]) for point in points), strict=True)
    assert torch.stack(values).diff().min() >= 0
    assert torch.stack(gradients).abs().max() <= 30 * math.sqrt(2)


def test_explicit_triplets_match_torch():
    rows = torch.randn(3, 9, 5, dtype=torch.float64)
    loss = TripletLoss(0.7, normalize=False)
    assert_close(loss(*rows), torch.nn.functional.triplet_margin_loss(*rows, margin=0.7, eps=0))
    assert_close(loss.stats["d_an"], (rows[0] - rows[2]).norm(dim=1).mean())
    rows[2, 0, 0] = torch.inf
    assert loss(*rows).isnan()


def test_random_mining_is_seeded_and_draws_every_triplet_alike():
    x, labels = batch((3, 2, 1))
    loss = TripletLoss(margin=3, mining="random")
    assert outcome(loss, x, labels)[0] == outcome(loss, x, labels)[0]
    d, same = torch.cdist(*[torch.nn.functional.normalize(x)] * 2), labels[:, None] == labels
    gaps = (d * same).sum(1) / (same.sum(1) - 1) - (d * ~same).sum(1) / (~same).sum(1)
    draws = torch.stack([loss(x, labels) for _ in range(1500)])
    assert abs(draws.mean() - 3 - gaps[same.sum(1) > 1].mean()) < 4 * draws.std() / 1500**0.5


def test_smooth_ap_charges_a_perfect_batch_nothing():
    assert losses.SmoothAPLoss()(torch.eye(4).repeat(4, 1), torch.arange(16) % 4) < 1e-6


@pytest.mark.parametrize(
    "labels", [[2**40, 2**40, -5, -5], np.array([7, 7, 9, 9], np.int32), [True, True, False, False]]
)
def test_pair_losses_take_any_integers(labels):
    assert TripletLoss(normalize=False)(LINE, labels) == approx(3.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: TripletLoss(mining="semi-hard"), "Did you mean 'semihard'"),
        (lambda: TripletLoss()(LINE, [0, 1]), r"shape \[4\]"),
        (lambda: TripletLoss()(LINE[:, 0], [0, 0, 1, 1]), "rows, dim"),
        (lambda: TripletLoss()(LINE, list("aabb")), "integers"),
        (lambda: TripletLoss()(LINE, [0.0, 0.0, 1.0, 1.0]), "integers"),
        (lambda: TripletLoss()(LINE, LINE, LINE[:2]), "one shape"),
        (lambda: ArcFaceLoss(3, 8, margin=28.6), "radians"),
        (lambda: ArcFaceLoss(3, 8)(LINE, [0, 0, 1, 1]), "dim=8, not 1"),
        (lambda: losses.SupConLoss(0), "temperature must be above 0"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_a_second_derivative_is_refused_and_not_wrong():
    x = LINE.clone().requires_grad_()
    with pytest.raises(RuntimeError, match="first derivatives"):
        torch.autograd.grad(CircleLoss()(x, [0, 0, 1, 1]), x, create_graph=True)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_few_large_classes_need_little_memory():
    program = """
import torch
from benchmarks.measure import extra_bytes
from resight.losses import NTXentLoss, TripletLoss
x, labels = torch.randn(1200, 128, requires_grad=True), torch.arange(1200) % 10
for loss in (NTXentLoss(), TripletLoss(mining="all"), TripletLoss(mining="semihard")):
    print(extra_bytes(lambda: loss(x, labels).backward()))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert len(printed) == 3
    assert 5e6 < max(map(int, printed)) < 200e6


@pytest.mark.parametrize("mining", ["hard", "hard-semihard", "easy-positive", "all"])
@pytest.mark.parametrize("case", ["nearly collapsed", "outlier first"])
def test_float32_picks_the_triplets_that_float64_does(mining, case):
    torch.manual_seed(0)
    x, labels = torch.randn(32, 64), torch.arange(32) // 4
    if case == "nearly collapsed":
        x = 1 + 1e-3 * x
    else:
        x[0], labels[0] = 3000 * x[0], 99
    loss = TripletLoss(mining=mining, normalize=case == "nearly collapsed")
    narrow, wide = outcome(loss, x, labels), outcome(loss, x.double(), labels)
    assert_close(narrow, wide, rtol=1e-3, atol=1e-4, check_dtype=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_contrastive_does_not_count_repeated_rows(dtype):
    torch.manual_seed(0)
    x, labels = (
        torch.randn(32, 2048, dtype=dtype).repeat_interleave(2, dim=0),
        torch.arange(64) // 4,
    )
    units = torch.nn.functional.normalize(x)
    assert_close(losses.ContrastiveLoss()(x, labels), (units[::4] - units[2::4]).norm(dim=1).mean())


@pytest.mark.parametrize(
    "options", [{"soft": True}, {"distance": "cosine"}, {"distance": "squared"}]
)
def test_an_explicit_triplet_costs_what_it_does_in_a_batch(options):
    loss, x = TripletLoss(margin=5, **options), torch.randn(3, 4, dtype=torch.float64)

    def explicit(x, _):
        return loss(x[:2], x[[1, 0]], x[[2, 2]])

    assert_close(outcome(explicit, x, None), outcome(loss, x, [0, 0, 1]))
