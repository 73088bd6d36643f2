"""Embedding each image once.

Scoring episodes in batches of bounded size.
"""

import hashlib
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from math import prod
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fewsight.core import ranks
from fewsight.core.device import full_float32, send
from fewsight.core.errors import FewsightError
from fewsight.core.memory import cached_array, require_memory, room_on, scratch_tensor
from fewsight.core.progress import track
from fewsight.data.decoded import ImageSet
from fewsight.data.episodes import EMPTY, Episodes
from fewsight.evaluation.feature_cache import CachingEncoder, reads_maps
from fewsight.methods import ClassTexts, Head
from fewsight.methods.base import score_in_chunks
from fewsight.models.network import FewShotModel

_WORTH_KEEPING_PIXELS = 2**23
_MAX_FOR_A_MEAN = 200


@torch.no_grad()
def embed_images(model: FewShotModel, images: ImageSet, index: Tensor, visible: bool, keep: bool) -> Tensor:
    """The embeddings [n, *F] of the images at ``index`` [n]: on the model's device, or on disk if very large.

    With ``keep``, those of a large set are also cached for later runs.
    """
    batches = embedded_batches(model, images, index, visible)
    first = next(batches)
    shape, everything = (len(index), *first.shape[1:]), chain([first], batches)
    keep = keep and first.shape[1:] != (3, *[model.encoder.preprocessing.image_size] * 2)  # not mere pixels
    large = len(index) * model.encoder.preprocessing.image_size**2 >= _WORTH_KEEPING_PIXELS
    if keep and large and ranks.world_size() == 1 and first.dtype == torch.float32:
        # The first batch's values stand for all that the weights leave out: settings, precision, and a head's code.
        key = _key(images.fingerprint, [index, first, *model.state_dict().values()])
        array, _ = cached_array("embeddings", key, shape, np.float32, lambda file: _write(everything, file))
        with warnings.catch_warnings(action="ignore"):  # torch has no read-only tensors; nothing writes to this one
            embeddings = torch.from_numpy(array)
        return embeddings.to(model.device) if array.nbytes < room_on(model.device) // 3 else embeddings
    embeddings, start = scratch_tensor(shape, first), 0
    for batch in everything:
        embeddings[start : start + len(batch)] = batch
        start += len(batch)
    return embeddings


@torch.no_grad()
def embedded_batches(model: FewShotModel, images: ImageSet, index: Tensor, visible: bool) -> Iterator[Tensor]:
    """Each process embeds its share of a batch, and gets all of it."""
    model = model.folded()

    def embed(batch: Tensor) -> Tensor:
        if len(batch) < ranks.world_size():
            return model.embed(images.take(batch))
        return ranks.all_gather(model.embed(images.take(batch[ranks.shard(len(batch))])), len(batch))

    first, *rest = index.split(model.encoder.batch_size * ranks.world_size())
    yield embed(first)  # before any progress is shown: it may find the others in the cache
    with track("Embedding", len(index), len(first), visible) as advance:
        for batch in rest:
            yield embed(batch)
            advance(len(batch))


def class_means(model: FewShotModel, images: ImageSet) -> Tensor:
    """Each class's mean embedding [classes, *F], over at most 200 of its images, evenly spaced."""
    counts = np.minimum(images.counts, _MAX_FOR_A_MEAN)
    spans = zip(np.cumsum(images.counts) - images.counts, images.counts, counts, strict=True)
    index = torch.from_numpy(np.concatenate([start + np.arange(few) * all_ // few for start, all_, few in spans]))
    embeddings = embed_images(model, images, index, visible=False, keep=False)
    return torch.stack([rows.mean(0) for rows in embeddings.split(counts.tolist())]).to(model.device)


def _write(batches: Iterable[Tensor], file: Path) -> bytes:
    with file.open("wb") as out:
        for batch in batches:
            out.write(batch.cpu().contiguous().numpy().data)
    return bytes(32)


def _key(fingerprint: str, tensors: list[Tensor]) -> str:
    digest = hashlib.sha256(fingerprint.encode())
    for tensor in tensors:
        digest.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]


_CHUNK_FLOATS = {"cpu": 2**21, "cuda": 2**26, "mps": 2**24}
_NEARLY_ALL = 0.9
_COPIES = 3  # of its input, which a head holds at once


def predict_episodes(
    model: FewShotModel, images: ImageSet, episodes: Episodes, visible: bool = True, keep: bool = False
) -> Tensor:
    """The predicted way [E, Q] of every query. The model must be in evaluation mode.

    ``keep`` caches the embeddings for later runs.
    """
    return predict_each(model, images, [episodes], visible, keep)[0]


@torch.no_grad()
def predict_each(
    model: FewShotModel,
    images: ImageSet,
    tests: Sequence[Episodes],
    visible: bool = True,
    keep: bool = False,
    texts: ClassTexts | None = None,
) -> list[Tensor]:
    """The same for several ``tests``, which share their embeddings. ``texts`` [classes, C] are the classes' names."""
    used = torch.cat([episodes.images for episodes in tests]).unique()
    if keep and len(used) > _NEARLY_ALL * len(images.pixels):
        used = torch.arange(len(images.pixels))  # so that other episodes find them too
    sample = images.take(used[:1])
    if isinstance(encoder := model.encoder, CachingEncoder):
        encoder.expect(len(used), reads_maps(model.head, encoder(sample)))
    embedded_sample = model.embed(sample)
    for episodes in tests:
        _require_room(model.head, embedded_sample, episodes)
    embeddings, labels = embed_images(model, images, used, visible, keep), images.labels[used]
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
        rows = embeddings.index_select(0, send(index.flatten(), embeddings.device))
        return send(rows.unflatten(0, index.shape), device)

    def logits(support: Tensor, queries: Tensor) -> Tensor:
        shots, mask = gather(support.clamp_min(0)), send(support != EMPTY, device)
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
