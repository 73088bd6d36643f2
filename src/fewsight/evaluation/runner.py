"""Scoring episodes in batches of bounded size."""

from collections.abc import Callable, Iterable, Sequence
from math import prod

import torch
from torch import Tensor

from fewsight.core.errors import FewsightError
from fewsight.data.decoded import ImageSet
from fewsight.data.episodes import EMPTY, Episodes
from fewsight.evaluation.embeddings import embed_images
from fewsight.evaluation.feature_cache import CachingEncoder, reads_maps
from fewsight.heads import ClassTexts, Head, State
from fewsight.model.network import FewShotModel
from fewsight.runtime import ranks
from fewsight.runtime.device import full_float32, send
from fewsight.runtime.memory import require_memory
from fewsight.runtime.progress import track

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


def score_in_chunks(
    head: Head, state: State, queries: Tensor, size: int, fetch: Callable[[Tensor], Tensor] = lambda chunk: chunk
) -> Tensor:
    """``head.score`` on at most ``size`` queries at a time, unless the head needs to see them all."""
    chunks: Iterable[Tensor] = [queries] if head.traits.transductive else queries.split(size, dim=1)
    return torch.cat([head.score(state, fetch(chunk)) for chunk in chunks], dim=1)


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
