"""The batches that training sees: sampled, fetched, turned and augmented."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from resight.config.settings import FineTuningSettings
from resight.data.augment import Augment, count_turns, turned
from resight.data.samples import TRAIN, Samples
from resight.devices import sent
from resight.distributed import DistContext
from resight.models.network import Network
from resight.sampling import PKSampler


class TrainLoader:
    """Gives this process its share of each batch.

    classes: The identities, the turned ones included.
    cameras: Of the last batch's rows, on all processes, if the data names any.
    """

    def __init__(
        self,
        samples: Samples,
        inputs: np.ndarray,
        network: Network,
        settings: FineTuningSettings,
        dist: DistContext,
        later: Samples | None = None,
    ):
        """`later` is the split that a further phase trains on. The classes are numbered by it."""
        batches, seed = settings.batches, settings.splitting.seed
        self.inputs, self.mine_every = inputs, batches.mine_every
        self.rows, self.network, self.dist = samples.rows_in(TRAIN), network, dist
        taught = self.rows if later is None else later.rows_in(TRAIN)
        codes = samples[taught].codes
        self._labels = codes[taught.searchsorted(self.rows)]
        self._cameras = self.cameras = samples[self.rows].cameras
        self._identities = int(codes.max()) + 1
        self._turns = (
            count_turns(*network.architecture.seen_shape) if settings.augmentation.turns else 1
        )
        self.classes = self._identities * self._turns
        self.sampler = PKSampler(self._labels, batches.p, batches.k, seed, rank=0, world_size=1)
        self._inputs = _resident(inputs, network.device)
        self._augment = Augment(**dict(settings.augmentation))

    def __len__(self) -> int:
        return len(self.sampler)

    def rest_of_epoch(self, step: int) -> Iterator[tuple[Tensor, Tensor]]:
        epoch, done = divmod(step, len(self))
        self.sampler.set_epoch(epoch)
        return map(self._fetched, islice(self.sampler, done, None))

    def _fetched(self, batch: list[int]) -> tuple[Tensor, Tensor]:
        # A share or micro-batch then holds many identities, as its batch norms need.
        p, k, device = self.sampler.p, self.sampler.k, self.network.device
        order = np.arange(p * k).reshape(p, k).T.ravel()
        mine = order[self.dist.shard(p * k)]
        chosen = np.array(batch)[mine]
        if self._cameras is not None:
            self.cameras = self._cameras[batch][order]
        rows, labels = self.rows[chosen], torch.from_numpy(self._labels[chosen])
        if isinstance(self._inputs, Tensor):
            inputs = self.network.to_input(self._inputs[sent(torch.from_numpy(rows), device)])
        else:
            inputs = self.network.to_input(self._inputs[rows])
        if self._turns > 1:
            # Neighbours share a turn, since mining seats look-alikes side by side.
            turns = torch.randint(self._turns, [p])[mine // (2 * k)]
            inputs, labels = turned(inputs, sent(turns, device)), labels + self._identities * turns
        if self.network.takes_images:
            inputs = self._augment(inputs, self.dist.rank, self.dist.world_size)
        return inputs, sent(labels, device)


def _resident(inputs: np.ndarray, device: torch.device) -> np.ndarray | Tensor:
    if device.type == "cuda" and inputs.nbytes < torch.cuda.mem_get_info(device)[0] / 3:
        return torch.as_tensor(inputs, device=device)
    return inputs
