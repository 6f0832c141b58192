"""How large a photo is when its keypoints are found, and so what they cost."""

_AREA, _MOST_ZOOM = 400**2, 2
_PIXELS_A_SECOND = 2e6  # on one core, with the decoding

#: In pixels. A smaller crop has no detail that the embedding misses.
LEAST_AREA = 112**2
#: Beyond this many photos, their keypoints' index would take gigabytes.
MOST_PHOTOS = 50_000


def keypoint_size(height: int, width: int) -> tuple[int, int]:
    """
    >>> keypoint_size(3000, 4000), keypoint_size(100, 50)
    ((346, 462), (200, 100))
    """
    zoom = min(_MOST_ZOOM, (_AREA / max(1, height * width)) ** 0.5)
    return max(1, round(zoom * height)), max(1, round(zoom * width))


def keypoint_seconds(photos: int, size: tuple[int, int], cores: int) -> float:
    height, width = keypoint_size(*size)
    return photos * height * width / (_PIXELS_A_SECOND * cores)
