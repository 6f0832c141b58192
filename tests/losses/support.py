"""The variants of every loss that the contract runs over, and batches to run them on."""

import pytest
import torch

from resight import losses

CLASSES, DIM = 7, 6

MININGS = ["hard", "semihard", "all", "weighted", "hard-semihard", "easy-positive", "random"]
VARIANTS = [
    *((name, {}) for name in losses.LOSSES if name != "triplet"),
    *(
        ("triplet", {"mining": mining, **options})
        for mining in MININGS
        for options in (
            {},
            {"soft": True, "normalize": False},
            {"distance": "squared"},
            {"distance": "cosine", "margin": 0.1},
        )
    ),
    ("contrastive", {"pos_margin": 0.6, "neg_margin": 1.3}),
    ("liftedstructure", {"pos_margin": 2.5, "neg_margin": 0.5, "normalize": False}),
    ("multisimilarity", {"mining_margin": 0.1}),
    ("nca", {"scale": 8}),
    ("softmax", {"smoothing": 0.1}),
    ("normsoftmax", {"learn_scale": True}),
    ("cosface", {"learn_scale": True, "smoothing": 0.2}),
    ("arcface", {"margin": 1.2}),
    ("arcface", {"sub_centers": 3}),
    ("arcface", {"sub_centers": 2, "smoothing": 0.1}),
    ("circlesoftmax", {"smoothing": 0.1}),
]


def make(variant):
    torch.manual_seed(0)
    name, options = variant
    return losses.create(name, CLASSES, DIM, **options)


def each_loss(where=lambda loss: True):
    """Runs a test once for each variant that passes `where`, as the fixture `loss`."""
    chosen = [variant for variant in VARIANTS if where(make(variant))]
    names = [
        "-".join([name, *(f"{k}={v}" for k, v in options.items())]) for name, options in chosen
    ]
    return pytest.mark.parametrize("loss", chosen, ids=names, indirect=True)


def is_pair_loss(loss):
    return isinstance(loss, losses.PairLoss)


def is_deterministic(loss):
    return getattr(loss, "mining", None) != "random"


def batch(sizes=(4, 1, 3, 2, 5), seed=0, dtype=torch.float64):
    """Shuffled rows round a centre for each class."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    labels = labels[torch.randperm(len(labels), generator=generator)]
    centres, noise = (
        torch.randn(n, DIM, generator=generator).double() for n in (len(sizes), len(labels))
    )
    return (centres[labels] + noise).to(dtype), labels


def outcome(function, x, labels, parameters=()):
    """The value, then its gradient for the rows and for each parameter."""
    torch.manual_seed(1)
    x = x.detach().requires_grad_()
    value = function(x, labels)
    return [value.detach(), *torch.autograd.grad(value, [x, *parameters])]


def weights_of(loss):
    return [loss.weight] if hasattr(loss, "weight") else []
