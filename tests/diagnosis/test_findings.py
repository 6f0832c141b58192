"""Each fault is planted in a real, short training. Healthy ones must raise no alarm."""

import re
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn

import resight
from resight import InputError, losses
from resight.diagnosis import Watch, check_batch
from resight.findings import Finding

IDENTITIES, EACH, WIDTH = 120, 8, 32


def clusters(noise=0.5, wrong=0.0, seed=0):
    """8 numbers tell who it is, and 24 are noise."""
    rng, labels = np.random.default_rng(seed), np.arange(IDENTITIES * EACH) // EACH
    signal = rng.normal(size=(IDENTITIES, 8))[labels] + noise * rng.normal(size=(len(labels), 8))
    rows = np.hstack([signal, 1.5 * rng.normal(size=(len(labels), WIDTH - 8))]).astype("float32")
    moved = np.flatnonzero(rng.random(len(labels)) < wrong)
    labels[moved] = rng.permutation(labels[moved])
    return rows, labels


def network(*end):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(WIDTH, 64), nn.Tanh(), nn.Linear(64, 16), *end)


def own_loop(loss, model=None, data=None, steps=200, lr=0.01, p=16, k=4, sgd=False, watched=True):
    """`lr` may be a function of the step."""
    model = model or network(nn.BatchNorm1d(16))
    loss = losses.parse(loss, IDENTITIES, 16) if isinstance(loss, str) else loss
    rows, labels = map(torch.from_numpy, data or clusters(noise=0.2))
    parameters = [*model.parameters(), *loss.parameters()]
    optimizer = (torch.optim.SGD if sgd else torch.optim.Adam)(parameters, lr=1)
    watch, sampler = Watch(model, loss), resight.PKSampler(labels, p=p, k=k, seed=0)
    batches = (batch for _ in range(steps) for batch in sampler)
    for step, batch in zip(range(steps), batches, strict=False):
        optimizer.param_groups[0]["lr"] = lr(step) if callable(lr) else lr
        if isinstance(loss, losses.WeightedSum):
            loss.set_progress(step / steps)
        optimizer.zero_grad()
        embeddings = model(rows[batch])
        value = loss(embeddings, labels[batch])
        value.backward()
        if watched:
            watch.step(embeddings, labels[batch], value, inputs=rows[batch])
        optimizer.step()
    return watch


def kinds(watch):
    return {finding.kind for finding in watch.findings}


PLANTED = {
    "collapse": lambda: own_loop("triplet", network(), clusters(wrong=1)),
    "stuck": lambda: own_loop("triplet", network(), clusters(wrong=1), steps=300),
    "too-hard": lambda: own_loop(
        "triplet", network(nn.BatchNorm1d(16, affine=False)), clusters(wrong=0.8), lr=1e-4
    ),
    "too-easy": lambda: own_loop("triplet(mining=all, margin=0.05)", data=apart(), steps=40),
    "no-positives": lambda: own_loop("circle", p=32, k=1, steps=20),
    "no-negatives": lambda: own_loop("circle", p=1, k=8, steps=20),
    "margin": lambda: own_loop("triplet(margin=5, mining=semihard)", steps=300),
    "rising": lambda: own_loop("cosface", lr=lambda step: 0.01 if step < 120 else 5),
    "oscillating": lambda: own_loop("softmax", network(), apart(), lr=0.5),
    "runaway-scale": lambda: own_loop("normsoftmax(learn_scale=true)", lr=1),
    "drowned-term": lambda: own_loop("circle + 0.001 * softmax", steps=60),
    "batch-norm": lambda: own_loop("triplet", p=2, k=2, steps=2),
    "rectified": lambda: own_loop("triplet", network(nn.ReLU()), steps=2),
    "norms": lambda: own_loop("triplet", nn.Linear(WIDTH, 16), (1e6 * apart()[0], apart()[1]), 2),
}


def apart():
    labels = np.arange(IDENTITIES * EACH) // EACH
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(IDENTITIES, WIDTH))[labels] + 0.01 * rng.normal(
        size=(len(labels), WIDTH)
    )
    return rows.astype("float32"), labels


@pytest.mark.parametrize("kind", PLANTED)
def test_a_planted_fault_is_found(kind):
    assert kind in kinds(PLANTED[kind]())


def test_a_loss_that_explodes_at_once_is_rising_too():
    assert "rising" in kinds(own_loop("softmax", network(), lr=3, steps=60))


def test_growing_norms_are_a_runaway():
    watch = own_loop("cosface", network(), lr=lambda step: 0.01 * 1.1**step, steps=100)
    assert "keep growing" in str(next(f for f in watch.findings if f.kind == "runaway-scale"))


@pytest.mark.parametrize("written", ["margin=5", "normalize=false, margin=0.001"])
def test_the_suggested_margin_is_a_healthy_one(written):
    watch = own_loop(f"triplet(mining=semihard, {written})", steps=300)
    (fix,) = [finding.fix for finding in watch.findings if finding.kind == "margin"]
    mended = re.sub(r"margin=[\d.]+", fix.removeprefix("Try ").removesuffix("."), written)
    assert own_loop(f"triplet(mining=semihard, {mended})", steps=300).findings == []


def test_the_suggested_weight_lets_both_terms_be_heard():
    (finding,) = PLANTED["drowned-term"]().findings
    weight = re.search(r"Weigh circle by about (\S+),", finding.fix)[1]
    assert own_loop(f"{weight} * circle + 0.001 * softmax", steps=60).findings == []


HEALTHY = [
    *(name for name in losses.LOSSES if name not in ("center", "liftedstructure")),
    *(f"triplet(mining={mining})" for mining in ("semihard", "all", "weighted", "random")),
    "softmax + 1e-3 * center",
    "softmax(smoothing=0.1) + triplet(normalize=false, soft=true)",
    "arcface + [0.1, 1, 0.05] * circle",
    "arcface + 0.5 * triplet",
    "normsoftmax(scale=adacos)",
    "normsoftmax(learn_scale=true)",
    "contrastive(memory=256, memory_warmup=100)",
]


@pytest.mark.parametrize(("seed", "loss"), list(enumerate(HEALTHY)))
def test_a_healthy_loop_raises_no_alarm(seed, loss):
    data = clusters(noise=[0.1, 0.3, 0.5][seed % 3], seed=seed)
    assert own_loop(loss, data=data, steps=300).findings == []


def test_watching_changes_nothing():
    models = [network(nn.Dropout(), nn.BatchNorm1d(16)) for _ in range(2)]
    for model, watched in zip(models, (True, False), strict=True):
        torch.manual_seed(1)
        own_loop(
            "arcface + triplet(mining=random) + 0.01 * center", model, steps=20, watched=watched
        )
    torch.testing.assert_close(*(model.state_dict() for model in models), rtol=0, atol=0)


def test_gradients_are_those_of_each_weighted_term_and_each_layer():
    model, loss = network(), losses.parse("2 * triplet + 0.5 * circle", 4, 16)
    watch, labels = Watch(model, loss), torch.arange(16) // 4
    embeddings = model(torch.randn(16, WIDTH))
    value = loss(embeddings, labels)
    value.backward()
    watch.step(embeddings, labels, value)
    for name, weight in loss.weights.items():
        x = embeddings.detach().requires_grad_()
        (weight * loss.losses[name](x, labels)).backward()
        expected = x.grad.norm() * x.detach().norm(dim=1).mean()
        assert watch.term_gradients[name] == pytest.approx(float(expected), rel=1e-5)
    last = torch.cat([parameter.grad.flatten() for parameter in model[2].parameters()])
    assert watch.layer_gradients["2"] == pytest.approx(float(last.norm()), rel=1e-5)
    assert "16 rows of 4 identities, 100% with a positive; labels 0 to 3" in str(watch.first_batch)
    deepcopy(model)  # no hook is left on it


class Logarithm(nn.Module):
    def forward(self, rows):
        return rows.log()


class Root(nn.Module):
    def forward(self, embeddings, labels):
        return (-embeddings.square().sum()).sqrt()


def holed():
    rows, labels = clusters()
    rows[::50, 3] = np.nan
    return rows, labels


@pytest.mark.parametrize(
    ("arguments", "source"),
    [
        (lambda: ("triplet", None, holed()), "the input, in row"),
        (lambda: ("triplet", network(Logarithm(), nn.BatchNorm1d(16))), "layer 3 (Logarithm)"),
        (lambda: (losses.TripletLoss() + Root(),), "the loss (root)"),
        (lambda: (Root(),), "the loss (root)"),
    ],
)
def test_a_nan_is_traced_to_its_source_once(arguments, source):
    (finding,) = own_loop(*arguments(), steps=10).findings
    assert finding.kind == "non-finite"
    assert source in finding.evidence


def test_given_triplets_need_no_pairs_and_bad_embeddings_are_not_the_losss_fault():
    model, loss = network(), losses.TripletLoss()
    watch = Watch(model, loss)
    for step in range(20):
        anchors, *others = model(torch.randn(3, 16, WIDTH) / (step < 19))
        (value := loss(anchors, *others)).backward()
        watch.step(anchors, range(16), value)
    assert ["the model or its input" in finding.evidence for finding in watch.findings] == [True]


def test_a_watch_that_is_misused_says_so():
    model, loss, labels = network(), losses.TripletLoss(), torch.arange(8) // 2
    embeddings = model(torch.randn(8, WIDTH))
    with pytest.raises(InputError, match="the model and then"):
        Watch(loss, model)
    with pytest.raises(InputError, match="no gradients"):
        Watch(model, loss).step(embeddings, labels, loss(embeddings, labels))
    with pytest.raises(InputError, match="scalar tensor"):
        Watch(model, loss).step(embeddings, labels, 0.3)


def test_one_batch_can_be_checked_before_the_loss_is_called():
    rows, loss = torch.randn(8, 16), losses.ArcFaceLoss(3, 16) + losses.TripletLoss()
    assert [f.kind for f in check_batch(rows, range(8), loss)] == ["label-range", "no-positives"]
    assert check_batch(rows, [0, 0, 1, 1, 2, 2, 2, 2], loss) == []
    assert check_batch(rows * torch.inf, range(8))[0].kind == "non-finite"


def trained(tmp_path, vectors, labels, cameras=None, **settings):
    columns = {} if cameras is None else {"cameras": cameras}
    np.savez(tmp_path / "data.npz", vectors=vectors, labels=labels, **columns)
    events, settings = [], {"epochs": 30, "validation_share": 0.2, "lr": 0.01} | settings
    run = resight.train(tmp_path / "data.npz", tmp_path / "run", on_event=events.append, **settings)
    live = [event.kind for event in events if isinstance(event, Finding)]
    assert live == [finding["kind"] for finding in run.metrics["findings"]]
    assert all(f"({kind}, at step" in run.report.read_text(encoding="utf-8") for kind in live)
    return set(live)


def test_memorising_is_found_as_a_gap_and_as_no_gain(tmp_path):
    vectors = np.random.default_rng(0).normal(size=(600, 64))
    labels = np.arange(600) // 6
    assert trained(tmp_path, vectors, labels, loss="cosface", refit=False) == {"gap", "no-gain"}
    assert "gap" in trained(tmp_path, vectors, labels, loss="cosface", overwrite=True)


def test_a_camera_that_changes_the_norms_is_named(tmp_path):
    (vectors, labels), cameras = apart(), np.arange(IDENTITIES * EACH) % 4
    vectors[cameras == 2] *= 3
    assert trained(tmp_path, vectors, labels, cameras, loss="cosface", epochs=20) == {
        "camera-norms"
    }


def test_micro_batches_count_as_batch_norm_sees_them(tmp_path):
    assert "batch-norm" in trained(tmp_path, *clusters(), micro_batch=4, epochs=1)


def test_our_loop_names_the_layer_and_stops_before_the_weights_are_spoilt(tmp_path):
    class Fails(nn.Linear):
        def forward(self, rows):
            return super().forward(rows) / (self.bias[0] == self.first if self.training else 1)

    layer = Fails(WIDTH, 16)
    layer.first = layer.bias[0].item()
    with pytest.raises(InputError, match=r"step 2\. It began in the layer backbone \(Fails\)"):
        trained(tmp_path, *clusters(), backbone=layer)
    assert resight.Run.open(tmp_path / "run").log[-1]["kind"] == "non-finite"


@pytest.mark.parametrize("loss", [None, "triplet", "softmax + 1e-3 * center", "arcface", "circle"])
def test_a_healthy_run_on_pictures_raises_no_alarm(beetles, tmp_path, loss):
    run = resight.train(beetles, tmp_path, loss=loss, backbone="small", epochs=40, p=4, size=16)
    assert run.metrics["training"]["steps"] > 150
    assert run.metrics["findings"] == []
