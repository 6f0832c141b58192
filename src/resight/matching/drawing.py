"""Showing why: two photos side by side, with their matching keypoints joined."""

from colorsys import hsv_to_rgb
from io import BytesIO

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from resight.matching.correspondence import PairMatcher
from resight.matching.keypoints import Keypoints

_BOX, _GAP, _MOST_LINES = (640, 480), 8, 30
_LEAST_WEIGHT = 0.04  # any two photos have dozens of weaker pairs
_OVERSAMPLING = 2  # Pillow's lines are jagged


def side_by_side(first: Keypoints, second: Keypoints) -> bytes:
    """A JPEG. The strongest pairs that agree in geometry are joined, coloured by their height."""
    box = _OVERSAMPLING * _BOX[0], _OVERSAMPLING * _BOX[1]
    left, right = (ImageOps.contain(each.image.convert("RGB"), box) for each in (first, second))
    start = left.width + _OVERSAMPLING * _GAP
    canvas = Image.new("RGB", (start + right.width, max(left.height, right.height)), "white")
    canvas.paste(left)
    canvas.paste(right, (start, 0))
    pairs, draw = PairMatcher(first)(second), ImageDraw.Draw(canvas)
    shown = np.flatnonzero(pairs.is_inlier & (pairs.weights > _LEAST_WEIGHT))[:_MOST_LINES]
    here = pairs.first[shown, :2] * (left.width * left.height) ** 0.5
    there = pairs.second[shown, :2] * (right.width * right.height) ** 0.5 + [start, 0]
    for ends in zip(map(tuple, here.tolist()), map(tuple, there.tolist()), strict=True):
        colour = tuple(int(255 * value) for value in hsv_to_rgb(2 * ends[0][1] / left.height, 1, 1))
        draw.line(ends, colour, _OVERSAMPLING)
        for end in ends:
            draw.circle(end, 4 * _OVERSAMPLING, outline=colour, width=_OVERSAMPLING + 1)
    canvas.reduce(_OVERSAMPLING).save(file := BytesIO(), "JPEG", quality=90)
    return file.getvalue()
