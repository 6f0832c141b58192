"""Embedding decoded inputs, with each process taking its share."""

import numpy as np
import torch
from torch.nn.functional import normalize

from resight.config.settings import FineTuningSettings
from resight.data.augment import Augment
from resight.distributed import DistContext
from resight.models.model import Model
from resight.models.network import Network


def embed_rows(
    network: Network, inputs: np.ndarray, rows: np.ndarray, dist: DistContext
) -> np.ndarray:
    network.forget_derived()  # a running average changes while it is in eval mode
    mine = rows[dist.shard(len(rows))]
    return np.concatenate(
        dist.gather([Model(network).tuned_for(len(mine)).embed_inputs(inputs, mine)])
    )


@torch.inference_mode()
def embed_augmented(
    network: Network, inputs: np.ndarray, settings: FineTuningSettings, rows: np.ndarray
) -> np.ndarray:
    """As training might see them. The draws are the same each time, and in each process."""
    torch.manual_seed(settings.splitting.seed)
    augment, network = Augment(**dict(settings.augmentation)), network.eval()
    parts = [network(augment(batch)).embeddings for _, batch in network.batches(inputs, rows)]
    return normalize(torch.cat(parts)).cpu().numpy()
