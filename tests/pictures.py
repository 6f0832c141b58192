"""Small image files for tests."""

import zlib

import numpy as np
from PIL import ExifTags, Image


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
