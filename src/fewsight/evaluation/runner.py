"""Embedding each image once, and scoring episodes in batches of bounded size."""

from collections.abc import Sequence
from math import prod

import numpy as np
import torch
from torch import Tensor

from fewsight.core import ranks
from fewsight.core.device import full_float32, to_device
from fewsight.core.errors import FewsightError
from fewsight.core.memory import require_memory, scratch_tensor
from fewsight.core.progress import track
from fewsight.data.decoded import ImageSet
from fewsight.data.episodes import EMPTY, Episodes
from fewsight.evaluation.feature_cache import CachedEncoder
from fewsight.methods import ClassTexts, Head
from fewsight.methods.base import score_in_chunks
from fewsight.models.cache import EmbeddingCache
from fewsight.models.network import FewShotModel

_CHUNK_FLOATS = {"cpu": 2**21, "cuda": 2**26, "mps": 2**24}
_COPIES = 3  # of its input, which a head holds at once
_MAX_FOR_A_MEAN = 200


@torch.no_grad()
def embed_images(
    model: FewShotModel, images: ImageSet, index: Tensor, visible: bool, identity: str | None = None
) -> Tensor:
    """The embeddings [n, *F] of the images at ``index`` [n]: on the model's device, or on disk if very large.

    With the ``identity`` of the model's backbone, its features go through the embedding cache. A GPU does without,
    since it embeds an image sooner than a disk gives one back. Each process embeds its share of a batch.
    """
    embeddings = None
    with EmbeddingCache() as cache, track("Embedding", len(index), visible=visible) as advance:
        cached = CachedEncoder(model.encoder, identity or "", cache, len(index))
        use_cache = identity and model.device.type == "cpu" and model.head.traits.reads_features

        def embed(batch: Tensor) -> Tensor:
            return model.head.embed(cached(images.take(batch))) if use_cache else model.embed(images.take(batch))

        size = model.encoder.batch_size * ranks.world_size()
        for start in range(0, len(index), size):
            batch = index[start : start + size]
            if len(batch) < ranks.world_size():
                embedded = embed(batch)
            else:
                embedded = ranks.all_gather(embed(batch[ranks.shard(len(batch))]), len(batch))
            if embeddings is None:
                embeddings = scratch_tensor((len(index), *embedded.shape[1:]), embedded)
            embeddings[start : start + len(batch)] = embedded
            advance(len(batch))
    assert embeddings is not None
    return embeddings


def class_means(model: FewShotModel, images: ImageSet) -> Tensor:
    """Each class's mean embedding [classes, *F], over at most 200 of its images, evenly spaced."""
    counts = np.minimum(images.counts, _MAX_FOR_A_MEAN)
    spans = zip(np.cumsum(images.counts) - images.counts, images.counts, counts, strict=True)
    index = torch.from_numpy(np.concatenate([start + np.arange(few) * all_ // few for start, all_, few in spans]))
    embeddings = embed_images(model.folded(), images, index, visible=False)
    return torch.stack([rows.mean(0) for rows in embeddings.split(counts.tolist())]).to(model.device)


def predict_episodes(model: FewShotModel, images: ImageSet, episodes: Episodes, visible: bool = True) -> Tensor:
    """The predicted way [E, Q] of every query. The model must be in evaluation mode."""
    return predict_each(model, images, [episodes], visible)[0]


@torch.no_grad()
def predict_each(
    model: FewShotModel,
    images: ImageSet,
    tests: Sequence[Episodes],
    visible: bool = True,
    identity: str | None = None,
    texts: ClassTexts | None = None,
) -> list[Tensor]:
    """The same for several ``tests``, which share their embeddings.

    ``identity`` is as for ``embed_images``, and ``texts`` [classes, C] are the classes' names.
    """
    used, folded = torch.cat([episodes.images for episodes in tests]).unique(), model.folded()
    embedded_sample = embed_images(folded, images, used[:1], False, identity)
    for episodes in tests:
        _require_room(model.head, embedded_sample, episodes)
    embeddings, labels = embed_images(folded, images, used, visible, identity), images.labels[used]
    return [
        score_episodes(model.head, embeddings, labels, episodes.renumbered(used), model.device, visible, texts)
        for episodes in tests
    ]


@torch.no_grad()
def score_episodes(
    head: Head,
    embeddings: Tensor,
    labels: Tensor,
    episodes: Episodes,
    device: torch.device,
    visible: bool = True,
    texts: ClassTexts | None = None,
) -> Tensor:
    """The predicted way [E, Q], for episodes of the rows of ``embeddings`` [n, *F], whose classes are ``labels`` [n].

    Each process scores its share of the episodes.
    """
    embedding, budget, ragged = tuple(embeddings.shape[1:]), _CHUNK_FLOATS[device.type], episodes.ragged

    def floats_per_query(ways: int, shots: int) -> int:
        return max(ways * head.working_floats(shots, embedding), prod(embedding))

    count, ways, shots = episodes.support.shape
    per_episode = max(episodes.queries.shape[1] * floats_per_query(ways, shots), ways * shots * prod(embedding))
    size = 1 if ragged else max(1, budget // per_episode)

    def gather(index: Tensor) -> Tensor:
        rows = embeddings.index_select(0, to_device(index.flatten(), embeddings.device))
        return to_device(rows.unflatten(0, index.shape), device)

    def logits(support: Tensor, queries: Tensor) -> Tensor:
        shots, mask = gather(support.clamp_min(0)), to_device(support != EMPTY, device)
        if texts is None:
            state = head.fit(shots, mask)
        else:
            state = head.fit_with_names(shots, mask, texts.of(labels[support[..., 0]]).to(device))
        return score_in_chunks(head, state, queries, max(1, budget // floats_per_query(*support.shape[1:])), gather)

    def score_own() -> Tensor:
        own = Episodes(*(part[ranks.shard(count)] for part in episodes))
        answers = torch.full(own.queries.shape, EMPTY, device=device)
        broken = torch.zeros((), dtype=torch.bool, device=device)
        with full_float32(device), track("Scoring", len(answers), visible=visible) as advance:
            for start in range(0, len(answers), size):
                support, queries, _ = own.one(start) if ragged else (part[start : start + size] for part in own)
                best = logits(support, queries).max(-1)
                answers[start : start + size, : queries.shape[1]] = best.indices
                broken |= best.values.isnan().any()
                advance(len(support))
        if broken:
            raise FewsightError("The model gives NaN scores: its weights are damaged or have diverged.")
        return answers.cpu()

    return torch.cat(ranks.gather_results(score_own))


def _require_room(head: Head, sample: Tensor, episodes: Episodes) -> None:
    """``sample`` is one embedding [1, *F]. Queries are chunked if the head allows it; an episode's shots never are."""
    if episodes.ragged:
        filled = episodes.support != EMPTY
        episodes = episodes.one(int((filled[..., 0].sum(1) * filled.any(1).sum(1)).argmax()))
    _, ways, shots = episodes.support.shape
    queries_at_once = episodes.queries.shape[1] if head.traits.transductive else 1
    floats = _COPIES * (ways * shots + queries_at_once) * sample.numel()
    floats += queries_at_once * ways * head.working_floats(shots, tuple(sample.shape[1:]))
    require_memory(4 * floats, sample.device, f"One {ways}-way {shots}-shot episode", "Use fewer ways or shots.")
