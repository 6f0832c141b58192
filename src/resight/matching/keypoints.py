"""A photo's local features: upright RootSIFT, which needs no training."""

from dataclasses import dataclass
from io import BytesIO
from typing import Self

import numpy as np
from PIL import Image

_MOST_POINTS, _LENGTH = 600, 128
_WIDENING = 1.5  # of SIFT's usual patch
_CENTRE_BIAS = 2.5  # the subject lies in the middle, and the ground around it has more contrast
_LEVELS = 64  # to a descriptor of length 1. Each value keeps four bits, as few exceed a quarter
_POINT = np.dtype([("place", "<f2", 3), ("descriptor", "u1", _LENGTH // 2)])
_PICTURE_AREA = 320**2


@dataclass(frozen=True)
class Keypoints:
    """points: Packed, the strongest first.
    picture: A JPEG of the photo, to draw them on.
    """

    points: bytes
    picture: bytes = b""

    @classmethod
    def of(cls, pixels: np.ndarray) -> Self:
        """From RGB bytes [height, width, 3] in the photo's own shape."""
        import cv2  # only those who match keypoints wait for it

        grey = cv2.createCLAHE(2, (4, 4)).apply(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))
        # Stripes are ridges, which the usual limit on edges would discard.
        sift = cv2.SIFT.create(contrastThreshold=0.01, edgeThreshold=50)
        found = list({(point.pt, point.size): point for point in sift.detect(grey)}.values())
        points = np.zeros(min(len(found), _MOST_POINTS), _POINT)
        if found:
            table = np.array([(*point.pt, point.size, point.response) for point in found])
            off_centre = ((2 * table[:, :2] / grey.shape[::-1] - 1) ** 2).sum(1)
            best = np.argsort(_CENTRE_BIAS * off_centre - np.log(table[:, 3]))[:_MOST_POINTS]
            kept = [found[row] for row in best]
            for point in kept:
                point.angle, point.size = 0, _WIDENING * point.size
            counts = np.asarray(sift.compute(grey, kept)[1])
            roots = np.sqrt(counts / counts.sum(1, keepdims=True).clip(1))
            levels = (_LEVELS * roots).round().clip(max=15).astype(np.uint8)
            points["descriptor"] = levels[:, : _LENGTH // 2] << 4 | levels[:, _LENGTH // 2 :]
            points["place"] = table[best, :3] / grey.size**0.5
        return cls(points.tobytes(), _jpeg(pixels))

    def __len__(self) -> int:
        return len(self.points) // _POINT.itemsize

    @property
    def places(self) -> np.ndarray:
        """[points, 3]: x, y and size, as shares of the square root of the photo's area."""
        return np.frombuffer(self.points, _POINT)["place"].astype(np.float32)

    @property
    def descriptors(self) -> np.ndarray:
        """Rows of length 1."""
        packed = np.frombuffer(self.points, _POINT)["descriptor"]
        rows = np.concatenate([packed >> 4, packed & 15], axis=1).astype(np.float32)
        return rows / np.sqrt(np.vecdot(rows, rows)).clip(1)[:, None]

    @property
    def image(self) -> Image.Image:
        return Image.open(BytesIO(self.picture))


def _jpeg(pixels: np.ndarray) -> bytes:
    image, file = Image.fromarray(pixels), BytesIO()
    zoom = (_PICTURE_AREA / image.width / image.height) ** 0.5
    image.thumbnail((max(1, zoom * image.width), max(1, zoom * image.height)))
    image.save(file, "JPEG", quality=60)
    return file.getvalue()
