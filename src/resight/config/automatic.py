"""The automatic choices: pure functions from the data, the hardware and the budget to settings."""

from math import ceil, prod

import numpy as np

from resight.config.asked import Config
from resight.config.backbones import (
    DINO,
    FROM_SCRATCH,
    LEAN,
    MEDIUM,
    MLP,
    MOBILENET,
    RESNET,
    SMALL,
    is_own,
    size_multiple,
    usual_lr,
)
from resight.config.conditions import Hardware, Profile
from resight.config.keypoints import LEAST_AREA, MOST_PHOTOS
from resight.config.plan import Plan
from resight.config.settings import Augmentation, Batches, Optimization
from resight.config.values import WHOLE_PICTURE, seconds
from resight.errors import InputError, some_of

_LOSS = "cosface(scale=16, margin=0.15) + 0.3 * circle(scale=32, margin=0.4)"
_SUITS = "what suits this backbone"
_NOISY = "one test split of so few identities is noisy"
_MANY_PHOTOS, _MOST_MINUTES = 5000, 30
_FINE_TUNING_ONLY = [
    *(*Optimization.model_fields, *Batches.model_fields, *Augmentation.model_fields),
    *("start_from", "epochs", "validate_every", "tensorboard"),
]


def make_plan(config: Config, profile: Profile, hardware: Hardware, repeats: int = 1) -> Plan:
    """Every setting but P and K, which wait for the split, and those that a probe decides."""
    _check(config, profile)
    plan = Plan(config, profile, hardware, repeats)
    plan.choose(None, refit=True)
    _choose_keypoints(plan)
    if config.fit == "whitening":
        _plan_whitening(plan)
    else:
        _plan_fine_tuning(plan)
    # Past about 40 identities, more of them teach more in training than they tell in validation.
    share = round(min(0.1, max(0.02, 40 / profile.identities)), 3)
    plan.choose(None, fit="descent", cross_validate=False, validation_share=share)
    return plan


def choose_batch(plan: Plan, class_sizes: np.ndarray) -> None:
    """`class_sizes` are those of the smallest training split."""
    config, ranks, identities = plan.chosen, plan.hardware.ranks, len(class_sizes)
    batch = max(128 if config.backbone in FROM_SCRATCH else 64, 16 * ranks)
    if config.backbone == LEAN and plan.training_samples < _MANY_PHOTOS:
        batch = max(32, 16 * ranks)  # few photos give few steps
    k = config.k or int(np.clip(np.median(class_sizes), 2, max(4, batch // identities)))
    p = config.p or min(identities, max(2, batch // k))
    while p * k % ranks and not (config.p and config.k):
        p, k = (p, k + 1) if config.k is None else (p - 1, k)
    if p > identities:
        raise InputError(
            f"p={p} needs {p} identities, but {identities} are left to train on. Lower --p."
        )
    if p * k % ranks or p * k < 2 * ranks or p < 2:
        raise InputError(f"--p × --k must give each of {ranks} processes an equal share, of 2 up.")
    plan.choose(f"an identity has about {np.median(class_sizes):.0f} samples", p=p, k=k)


def narrow(plan: Plan, region: str, reason: str) -> None:
    """Spend the pixels that were planned for the whole picture on a region of it."""
    area, plan.chosen.region, chosen = plan.area, region, plan.chosen
    size = plan.shaped(area, size_multiple(chosen.backbone), most_zoom=2)
    plan.overrule(reason, region=region, size=size)
    if chosen.backbone == LEAN and plan.asked.stripes is None and chosen.stripes != _stripes(plan):
        plan.overrule(_SUITS, stripes=_stripes(plan))


def leaves_fit_open(config: Config, profile: Profile) -> bool:
    """Whether whitening would do all that was asked for, as fine-tuning would."""
    is_particular = config.fit or config.last_stride == 1 or is_own(config.backbone)
    is_possible = profile.is_photos and _has_learnt(config)
    return is_possible and not (is_particular or _fine_tuning_settings(config))


def _fine_tuning_settings(config: Config) -> list[str]:
    if config.recipe:
        return ["recipe"]
    given = [name for name in _FINE_TUNING_ONLY if getattr(config, name) != getattr(Config(), name)]
    return [*given, "neck"] if config.neck in ("layer", "group") else given


def _has_learnt(config: Config) -> bool:
    return bool(config.pretrained or config.weights) and config.backbone not in FROM_SCRATCH


def _check(config: Config, profile: Profile) -> None:
    if config.cross_validate and profile.has_test:
        raise InputError("--cross-validate makes its own test splits, but this data brings one.")
    if (name := config.backbone) and not is_own(name) and (name == MLP) == bool(profile.size):
        takes, given = ("vectors", "images") if profile.size else ("images", "vectors")
        source = config.start_from or (config.recipe and f"--recipe {config.recipe}")
        raise InputError(
            f"{source or f'The backbone {name}'} is for {takes}, but the data is {given}."
        )
    if config.turns and not profile.size:
        raise InputError("Only images can be turned, and this data is vectors.")
    if (config.keypoints or config.region not in (None, WHOLE_PICTURE)) and not profile.size:
        raise InputError("Only images have keypoints or a region, and this data is vectors.")
    if config.fit != "whitening":
        if (config.shrinkage or 1) < 1 and config.neck in ("layer", "group"):
            raise InputError("Whitening needs --neck batch. Give that, or --shrinkage 1.")
    elif unused := _fine_tuning_settings(config):
        raise InputError(f"Whitening takes no steps, so drop these: {some_of(unused)}.")
    elif not (_has_learnt(config) and profile.size):
        raise InputError("Whitening needs images and a pretrained backbone. Use --fit descent.")


def _choose_keypoints(plan: Plan) -> None:
    profile, time = plan.profile, plan.chosen.time
    if plan.chosen.recipe or not profile.is_photos or prod(profile.size or ()) < LEAST_AREA:
        plan.choose(None, keypoints=False)
    if profile.samples + profile.others > MOST_PHOTOS:
        plan.choose("there are too many photos to index them", keypoints=False)
    if plan.keypoint_seconds > seconds(time or f"{_MOST_MINUTES}m") / 2:
        plan.choose("finding them would take over half of the time", keypoints=False)
    plan.choose(None, keypoints=True)


def _stripes(plan: Plan) -> int:
    """Bands suit a tall subject such as a person, or photos enough to learn each band from."""
    height, width = plan.seen_size
    is_few = plan.training_samples < _MANY_PHOTOS
    return 1 if plan.asked.pool == "own" or (is_few and height < 2 * width) else 2


def _plan_whitening(plan: Plan) -> None:
    plan.choose("an upper limit, as no budget was given", time="5m")
    if plan.chosen.weights:
        plan.choose(None, backbone=MOBILENET)
    if plan.embeddable_area(DINO) < (plan.area if plan.chosen.size else 98**2):
        plan.choose("there is no time for DINOv2", backbone=MOBILENET)
    slowest = plan.chosen.backbone or DINO
    area = min(max(plan.embeddable_area(slowest), 64**2), 224**2)
    size = plan.shaped(area, size_multiple(slowest), most_zoom=2)
    plan.choose("the data's shape, as large as pays in the time", size=size)
    if plan.profile.has_few_identities:
        plan.choose(_NOISY, cross_validate=True)


def _plan_fine_tuning(plan: Plan) -> None:
    profile, hardware = plan.profile, plan.hardware
    usual = LEAN if profile.is_photos else SMALL if profile.size else MLP
    family = plan.chosen.backbone or usual
    if not (plan.chosen.time or plan.chosen.epochs):
        _choose_time(plan, family)
    if family == MLP or not profile.size:
        plan.choose("the data are vectors", backbone=MLP, loss="triplet(mining=all)", lr=1e-3)
        _choose_folds(plan, MLP)
    elif family in FROM_SCRATCH:
        _plan_small_images(plan)
    else:
        _plan_photos(plan)
    if hardware.bfloat16 and (hardware.device == "cuda" or family not in FROM_SCRATCH):
        plan.choose("this hardware is faster in it", precision="bfloat16")
    if hardware.can_compile and profile.size and plan.training_seconds >= 240:
        plan.choose("the run is long enough to repay it", compile=True)
    chosen = plan.chosen
    if chosen.backbone == LEAN and chosen.neck in (None, "batch") and not chosen.recipe:
        shrinkage = 0.25 if chosen.lighting else 0.5  # the relit copies give it more to go by
        shrinkage = shrinkage if plan.training_samples < _MANY_PHOTOS else 0.8
        plan.choose("whitening its head sharpens a short training", shrinkage=shrinkage)
    if chosen.stripes not in (None, 1):
        plan.choose(None, pool="mean")
    if plan.chosen.epochs:
        plan.choose(None, validate_every=max(1, plan.chosen.epochs // 4))
    scored_seconds = plan.total_seconds * plan.scored_share(plan.folds)
    plan.choose(None, validate_every=f"{ceil(scored_seconds / 4)}s")


def _enough_epochs(backbone: str) -> int:
    return 150 if backbone in FROM_SCRATCH else 15


def _usual_area(plan: Plan, backbone: str) -> int:
    if plan.chosen.size or not plan.profile.size:
        return plan.area
    native = prod(plan.profile.size)
    return min(native, 32**2) if backbone in FROM_SCRATCH else min(4 * native, 192 * 96)


def _choose_time(plan: Plan, backbone: str) -> None:
    area = _usual_area(plan, backbone)
    epochs = _enough_epochs(backbone) * (2 if plan.measures_apart else 1.5)
    wanted = epochs * plan.epoch_seconds(backbone, area) / plan.delivered_share
    wanted += plan.keypoint_seconds if plan.chosen.keypoints else 0
    minutes = min(ceil(wanted / 60), _MOST_MINUTES)
    plan.choose("no budget was given; set --time or --epochs", time=f"{minutes}m")


def _choose_folds(plan: Plan, backbone: str) -> None:
    if not plan.profile.has_few_identities:
        return
    if plan.chosen.epochs:
        plan.choose(f"{_NOISY}, but each fold would repeat the epochs", cross_validate=False)
    epochs = plan.epochs(backbone, _usual_area(plan, backbone)) / plan.delivered_share
    if epochs * plan.scored_share(1 / plan.chosen.test_share) >= _enough_epochs(backbone):
        plan.choose(_NOISY, cross_validate=True)
    plan.choose(f"{_NOISY}, but folds need more --time", cross_validate=False)


def _plan_small_images(plan: Plan) -> None:
    strokes = plan.profile.strokes
    size = plan.shaped(32**2, size_multiple(SMALL))
    plan.choose("the data's shape, small enough for many epochs", size=size)
    _choose_folds(plan, plan.chosen.backbone or SMALL)
    epochs = plan.epochs(SMALL, plan.area)
    backbone = MEDIUM if epochs * plan.training_samples >= 8e5 else SMALL
    kind = "strokes on a plain ground" if strokes else "tiny"
    plan.choose(f"the images are {kind}, so a small CNN starts afresh", backbone=backbone)
    plan.choose(_SUITS, dim=128, lr=3e-3, loss=_LOSS)
    if strokes and epochs >= 25 and not (plan.chosen.mirror or plan.profile.is_closed):
        plan.choose(f"{epochs:.0f} epochs or so would exhaust these drawings", turns=True)
    if strokes:
        plan.choose("handwriting varies in shape", warp=1)
    else:
        plan.choose("photos vary in pose and light", warp=0.5, color_jitter=0.2)


def _plan_photos(plan: Plan) -> None:
    given, on_cpu = plan.asked, plan.hardware.device == "cpu"
    is_few = plan.training_samples < _MANY_PHOTOS
    large = min(224**2, 4 * prod(plan.profile.size or ()))
    is_fast = not on_cpu if given.epochs else plan.epochs(RESNET, large) >= 40
    if is_fast and not (is_few or given.backbone or given.weights):
        plan.choose("there is time and data for a large backbone", backbone=RESNET)
        plan.choose(_SUITS, last_stride=1, pool="gem", lr=3.5e-4)
    plan.choose("of the pretrained backbones, it learns photos soonest", backbone=LEAN)
    backbone = plan.chosen.backbone or ""
    usual = _usual_area(plan, backbone)
    _choose_folds(plan, backbone)
    if given.epochs:
        area: float = usual if on_cpu else large
    else:  # pixels pay more than epochs do at first, even pixels that are made up
        affordable, native = plan.epochs(backbone, 1), prod(plan.profile.size or ())
        # For each number of epochs, how far the area may grow while that many still fit.
        limits = {6: usual, 14: min(native, 176**2), 80: large} if is_few else {6: usual, 20: large}
        area = max(64**2, *(min(most, affordable / epochs) for epochs, most in limits.items()))
    size = plan.shaped(area, size_multiple(backbone), most_zoom=2)
    plan.choose("the data's shape, as large as pays in the time", size=size)
    if backbone == LEAN:
        plan.choose(_SUITS, lr=3.5e-3 if is_few else 5e-3, pool="mean+max", stripes=_stripes(plan))
    plan.choose(_SUITS, lr=usual_lr(backbone), head_lr_factor=5, loss=_LOSS)
    if on_cpu and _has_learnt(given) and not is_own(backbone) and given.freeze != 0:
        plan.choose("these layers are slow to train on a CPU", freeze=0.21, freeze_depthwise=True)
    epochs = plan.epochs(backbone, plan.area)
    strength = round(min(max((epochs - 4) / 8, 0), 1), 1)
    augmentation = {"crop": 0.06, "erasing": 0.5, "color_jitter": 0.1}
    if is_few:  # they cannot show every pose and light themselves
        augmentation = {"warp": 0.7, "color_jitter": 0.3}
    if plan.profile.day_and_night:
        plan.choose("some photos are in colour and some grey, as by day and night", lighting=1)
    plan.choose(
        f"the more epochs, the stronger, and there are about {epochs:.0f}",
        **{name: round(most * strength, 3) for name, most in augmentation.items()},
    )
