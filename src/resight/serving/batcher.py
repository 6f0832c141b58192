"""Embedding the photos of concurrent requests together."""

import asyncio
from collections.abc import Callable

import numpy as np


class Batcher:
    """Whatever arrives while the model is busy is its next batch, so a lone request never waits."""

    def __init__(self, embed: Callable[[np.ndarray], np.ndarray]):
        self._embed = embed
        self._waiting: list[tuple[np.ndarray, asyncio.Future[np.ndarray]]] = []
        self._worker: asyncio.Task[None] | None = None

    async def __call__(self, inputs: np.ndarray) -> np.ndarray:
        future = asyncio.get_running_loop().create_future()
        self._waiting.append((inputs, future))
        if not self._worker or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await future

    async def _work(self) -> None:
        while self._waiting:
            parts, futures = zip(*self._waiting, strict=True)
            self._waiting = []
            try:
                vectors = await asyncio.to_thread(self._embed, np.concatenate(parts))
            except Exception as error:  # or the requests would wait for ever
                for future in futures:
                    if not future.done():
                        future.set_exception(error)
                continue
            shares = np.split(vectors, np.cumsum([len(part) for part in parts])[:-1])
            for future, share in zip(futures, shares, strict=True):
                if not future.done():  # its client may have gone
                    future.set_result(share)
