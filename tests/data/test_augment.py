import pytest
import torch

from resight.data.augment import Augment

IMAGES = 255 * torch.rand(1, 3, 24, 12, generator=torch.Generator().manual_seed(0)).repeat(
    64, 1, 1, 1
)


@pytest.mark.parametrize(
    "augment", [Augment(warp=1), Augment(color_jitter=0.3), Augment(erasing=1)]
)
def test_each_image_gets_its_own_draw(augment):
    torch.manual_seed(0)
    changed = augment(IMAGES)
    assert len(changed.unique(dim=0)) > 55
    assert 0 <= changed.min() <= changed.max() <= 255


def test_only_mirroring_mirrors():
    torch.manual_seed(0)
    assert torch.equal(Augment()(IMAGES), IMAGES)
    changed = Augment(mirror=True)(IMAGES)
    kept, flipped = (
        (changed - other).abs().amax((1, 2, 3)) < 0.01 for other in (IMAGES, IMAGES.flip(3))
    )
    assert (kept ^ flipped).all()
    assert 20 < flipped.sum() < 44
