"""Small image files for tests."""

import zlib

import numpy as np
from PIL import ExifTags, Image, ImageDraw, ImageFilter


def noise(seed, side=16):
    """A blocky picture that looks like no other."""
    values = np.random.default_rng(seed).integers(0, 256, (8, 8, 3), dtype=np.uint8)
    return Image.fromarray(values).resize((side, side), Image.Resampling.NEAREST)


def write(root, *names, taken=None):
    """A different picture at each path."""
    exif = Image.Exif()
    if taken:
        exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: taken}
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        noise(zlib.crc32(name.encode())).save(root / name, "PNG", exif=exif)
    return root


def write_identities(root, identities=10, each=3):
    return write(root, *(f"id{i}/{n}.png" for i in range(identities) for n in range(each)))


def spotted(identity, shot, side=128):
    """Grey spots in a band that lies above the middle, among others that change with each shot."""
    own, chance = np.random.default_rng(identity), np.random.default_rng([identity, shot, 1])
    marks = own.uniform([10, 36, 1.5, 0], [118, 68, 4, 255], (70, 4))
    marks[:, :2] = (marks[:, :2] - 64) * chance.uniform(0.9, 1.1) + 64 + chance.uniform(-6, 6, 2)
    clutter = chance.uniform([0, 0, 1.5, 0], [128, 128, 4, 255], (200, 4))
    image = Image.new("L", (256, 256), int(chance.integers(90, 160)))
    for x, y, radius, grey in [*clutter[abs(clutter[:, 1] - 52) > 22], *marks]:
        ImageDraw.Draw(image).circle((2 * x, 2 * y), 2 * radius, int(grey))
    return image.filter(ImageFilter.GaussianBlur(1)).resize((side, side)).convert("RGB")


def write_spotted(root, identities, shots, draw=spotted):
    """Returns the paths."""
    paths = {(i, n): root / f"id{i}" / f"{i}-{n}.png" for i in identities for n in shots}
    for key, path in paths.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        draw(*key).save(path)
    return list(paths.values())
