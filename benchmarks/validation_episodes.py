"""A trained model's view of 1-shot episodes of its validation classes, for the scripts that look inside a head."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fewsight.data.decoded import decode_classes
from fewsight.data.splits import evaluation_classes
from fewsight.evaluation.protocol import Protocol
from fewsight.methods.base import State
from fewsight.models.card import ModelCard
from fewsight.models.network import FewShotModel


def fitted_episodes(
    model: FewShotModel, card: ModelCard, data: Path, protocol: Protocol
) -> Iterator[tuple[State, Tensor, Tensor]]:
    """For each episode: the head's state, the queries' embeddings [Q, *F] and their right ways [Q]."""
    classes = evaluation_classes(data, "val", card.run.classes)
    pixels = decode_classes(classes, model.encoder.preprocessing).pixels
    episodes = protocol.draw(np.array(classes.counts))
    for *numbers, targets in zip(episodes.support, episodes.queries, episodes.targets, strict=True):
        support, queries = (model.embed(torch.as_tensor(pixels[each.flatten()])) for each in numbers)
        yield model.head.fit(support[None, :, None], torch.ones(1, len(support), 1, dtype=torch.bool)), queries, targets
