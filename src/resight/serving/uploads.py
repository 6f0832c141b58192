"""From uploaded bytes to a model's inputs. A file's name is only ever a label."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
from fastapi import HTTPException, UploadFile

from resight.data import images
from resight.data.keypoints import keypoints_of
from resight.matching.keypoints import Keypoints

MOST_FILES = 64
MOST_PIXELS = 64_000_000  # but for a JPEG, which is decoded at a reduced scale

_QUICK_PIXELS = 2**16  # these decode in less time than it takes to hand them to a thread
_LARGE_PIXELS = 16_000_000


class Uploads(NamedTuple):
    pixels: np.ndarray
    keypoints: list[Keypoints] | None


class Decoder:
    """Large photos, each of which may take most of a gigabyte, are decoded one at a time."""

    def __init__(self, size: images.Size):
        self._size, self._usual, self._large = size, ThreadPoolExecutor(3), ThreadPoolExecutor(1)

    async def __call__(self, files: list[UploadFile], keypoints: bool = False) -> Uploads:
        if len(files) > MOST_FILES:
            raise HTTPException(413, f"A request may hold {MOST_FILES} photos at most.")
        pixels, found = zip(*[await self._decoded(file, keypoints) for file in files], strict=True)
        return Uploads(np.stack(pixels), list(found) if keypoints else None)

    async def _decoded(self, file: UploadFile, keypoints: bool) -> tuple[np.ndarray, Any]:
        try:
            with closing(images.opened(file.file)) as image:
                pixels = image.width * image.height
                if pixels > MOST_PIXELS and image.format not in ("JPEG", "MPO"):
                    raise images.TooLarge

                def decoded() -> tuple[np.ndarray, Any]:
                    found = keypoints_of(file.file) if keypoints else None
                    return images.load_opened(image, self._size)[0], found

                if pixels <= _QUICK_PIXELS and not keypoints:
                    return decoded()
                threads = self._large if pixels > _LARGE_PIXELS else self._usual
                return await asyncio.wrap_future(threads.submit(decoded))
        except images.TooLarge:
            limit = (
                f"{MOST_PIXELS // 10**6} megapixels, or {images.MOST_PIXELS // 10**6} for a JPEG"
            )
            raise HTTPException(413, f"{file.filename!r} has more than {limit}.") from None
        except MemoryError:
            raise HTTPException(503, f"There is not enough memory for {file.filename!r}.") from None
        except images.UNREADABLE:
            raise HTTPException(400, f"{file.filename!r} is not a whole image.") from None
