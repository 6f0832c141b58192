"""From uploaded bytes to a model's inputs. A file's name is only ever a label."""

import asyncio

import numpy as np
from fastapi import HTTPException, UploadFile

from resight.data import images

MOST_FILES, MOST_PIXELS = 64, 64_000_000

_QUICK_PIXELS = 2**16  # these decode in less time than it takes to hand them to a thread
_AT_ONCE = 4  # large photos, each of which may take 256 MB


class Decoder:
    def __init__(self, size: images.Size):
        self._size, self._turns = size, asyncio.Semaphore(_AT_ONCE)

    async def __call__(self, files: list[UploadFile]) -> np.ndarray:
        if len(files) > MOST_FILES:
            raise HTTPException(413, f"A request may hold {MOST_FILES} photos at most.")
        return np.stack([await self._pixels(file) for file in files])

    async def _pixels(self, file: UploadFile) -> np.ndarray:
        try:
            with images.opened(file.file) as image:
                if (pixels := image.width * image.height) > MOST_PIXELS:
                    raise images.TooLarge
                if pixels <= _QUICK_PIXELS:
                    return images.load_opened(image, self._size)[0]
                async with self._turns:
                    return (await asyncio.to_thread(images.load_opened, image, self._size))[0]
        except images.TooLarge:
            limit = f"{MOST_PIXELS // 10**6} megapixels"
            raise HTTPException(413, f"{file.filename!r} has more than {limit}.") from None
        except images.UNREADABLE:
            raise HTTPException(400, f"{file.filename!r} is not a whole image.") from None
