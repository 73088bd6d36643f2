"""Dividing one step between processes, so that together they make the update that one process would.

Every process holds the whole batch. Each runs the backbone on its share, with BatchNorm statistics over all of it, and
then gets everyone's features. DistributedDataParallel averages the gradients.
"""

from typing import NamedTuple

from torch import Tensor, nn
from torch.nn.modules import batchnorm, dropout

from fewsight.core import ranks
from fewsight.core.features import Features
from fewsight.methods import Head
from fewsight.models.encoder import Encoder

_BATCH_DEPENDENT_LAYERS = tuple(getattr(module, name) for module in (batchnorm, dropout) for name in module.__all__)


class HeadShare(NamedTuple):
    """The ``episodes`` and ``queries`` that this process scores, and the ``weight`` of their mean loss."""

    episodes: slice
    queries: slice
    weight: float


def shared_features(encoder: Encoder, pixels: Tensor) -> Features:
    """The features of all of ``pixels`` [B, 3, S, S]."""
    count = len(pixels)
    if ranks.world_size() == 1 or count < ranks.world_size():
        return encoder.run(pixels)
    own = encoder.run_shard(pixels)
    earlier = None if own.earlier is None else ranks.all_gather(own.earlier, count)
    return Features(ranks.all_gather(own.pooled, count), ranks.all_gather(own.grid, count), earlier, pixels)


def head_share(head: Head, episodes: int, queries: int) -> HeadShare:
    """This process's share: whole episodes if there are enough, else queries, or all if dividing changes the loss."""
    everything, processes = slice(None), ranks.world_size()
    if processes > 1 and head.traits.divisible and not _depends_on_whole_batch(head):
        if episodes >= processes:
            own = ranks.shard(episodes)
            return HeadShare(own, everything, processes * (own.stop - own.start) / episodes)
        if queries >= processes and _averages_over_queries(head) and not head.traits.transductive:
            own = ranks.shard(queries)
            return HeadShare(everything, own, processes * (own.stop - own.start) / queries)
    return HeadShare(everything, everything, 1.0)


def _depends_on_whole_batch(head: nn.Module) -> bool:
    """Whether the head uses batch statistics, or random numbers that are drawn for all episodes at once."""
    return any(isinstance(module, _BATCH_DEPENDENT_LAYERS) for module in head.modules())


def _averages_over_queries(head: Head) -> bool:
    """Whether the head's loss is a mean over queries. Unless it says so, only the default loss is known to be."""
    if head.traits.averages_over_queries is not None:
        return head.traits.averages_over_queries
    return type(head).losses is Head.losses and type(head).training_losses is Head.training_losses
