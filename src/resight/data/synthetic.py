"""The demo's synthetic beetles: told apart by markings, hidden by pose, light and leaves."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

_SIDE = 64
_PALETTE = np.array(
    [(200, 50, 40), (235, 180, 40), (60, 150, 70), (50, 90, 200), (35, 30, 35), (230, 230, 220)]
)


class _Camera(NamedTuple):
    ground: np.ndarray
    tint: np.ndarray
    turn: float
    blur: float


def write_beetles(
    folder: Path, identities: int = 300, cameras: int = 4, shots: int = 3, seed: int = 0
) -> None:
    """One sub-folder for each beetle, with files named as 0007_c2_1.jpg: identity, camera, shot."""
    rng = np.random.default_rng(seed)
    views = [
        _Camera(
            rng.uniform(60, 190, 3),
            rng.uniform(0.75, 1.15, 3),
            rng.uniform(-25, 25),
            rng.uniform(0, 0.8),
        )
        for _ in range(cameras)
    ]
    for identity in range(1, identities + 1):
        beetle, home = _beetle(rng), folder / f"{identity:04}"
        home.mkdir(parents=True)
        for number, camera in enumerate(views, 1):
            for shot in range(shots):
                _photo(beetle, camera, rng).save(
                    home / f"{identity:04}_c{number}_{shot}.jpg", quality=90
                )


def _beetle(rng: np.random.Generator) -> Image.Image:
    shell, head, *marks = (_colour(colour) for colour in rng.permutation(_PALETTE))
    image = Image.new("RGBA", (_SIDE, _SIDE))
    draw, middle, half = ImageDraw.Draw(image), _SIDE / 2, rng.uniform(14, 20)
    for y in (24, 36, 48):
        draw.line(
            [(middle - half - 6, y + 4), (middle, y - 4), (middle + half + 6, y + 4)], "black", 2
        )
    draw.circle((middle, 12), 8, head)
    draw.ellipse((middle - half, 13, middle + half, 61), shell)
    for _ in range(rng.integers(3, 6)):
        centre = (middle + rng.uniform(-0.65, 0.65) * half, rng.uniform(22, 52))
        draw.circle(centre, rng.uniform(3, 6), marks[rng.integers(2)])
    return image


def _photo(beetle: Image.Image, camera: _Camera, rng: np.random.Generator) -> Image.Image:
    patches = np.clip(camera.ground + rng.normal(0, 30, (5, 5, 3)), 0, 255).astype(np.uint8)
    photo = Image.fromarray(patches).resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)
    size = (_SIDE * rng.uniform(0.75, 1.0, 2)).astype(int)
    posed = beetle.rotate(camera.turn + rng.normal(0, 12), Image.Resampling.BILINEAR).resize(
        size.tolist()
    )
    photo.paste(posed, ((_SIDE - size) // 2 + rng.integers(-5, 6, 2)).tolist(), posed)
    if rng.random() < 0.4:
        leaf = _colour(camera.ground * rng.uniform(0.6, 1.2, 3))
        ImageDraw.Draw(photo).circle(rng.uniform(8, 56, 2).tolist(), rng.uniform(6, 11), leaf)
    lit = (
        np.asarray(photo.filter(ImageFilter.GaussianBlur(camera.blur)))
        * camera.tint
        * rng.uniform(0.7, 1.2)
    )
    return Image.fromarray(np.clip(lit + rng.normal(0, 5, lit.shape), 0, 255).astype(np.uint8))


def _colour(values: np.ndarray) -> tuple[int, ...]:
    return tuple(int(value) for value in values)
