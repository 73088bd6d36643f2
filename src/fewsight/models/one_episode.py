"""A head on one episode of flat lists, as a user's own training loop has them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fewsight.core.errors import FewsightError, some
from fewsight.core.features import Features
from fewsight.data.episodes import class_numbers
from fewsight.methods import ClassTexts, Head, Lesson
from fewsight.methods.base import full_precision, without_autocast

Labels = Tensor | Sequence[Any]


@without_autocast
def score_episode(
    head: Head,
    support: Tensor | Features,
    support_labels: Labels,
    queries: Tensor | Features,
    texts: ClassTexts | None = None,
) -> Tensor:
    """Score the queries of one episode.

    Classes may have different numbers of shots, in any order. The result is float32 under autocast too.

    Args:
        head: From `make_head`, or the `head` of a loaded model.
        support: The backbone's maps [n, C, H, W] or vectors [n, C] of the shots, or their `Features`. A head whose
            traits say `reads_pixels` takes the normalised images [n, 3, S, S] instead.
        support_labels: The label of each shot.
        queries: The same as `support`, for the Q queries.
        texts: For a head whose traits say `needs_names`: the text vectors [N, C] of the labels, in sorted order.

    Returns:
        Logits [Q, N]. Their columns are the support's labels in sorted order.

    Example:
        ```python
        logits = fewsight.score_episode(head, backbone(support), support_labels, backbone(queries))
        loss = F.cross_entropy(logits, query_labels)
        ```
    """
    gradients_wanted = torch.is_grad_enabled()
    # Several heads fit by gradient descent, which inference mode would forbid.
    with torch.inference_mode(False), torch.set_grad_enabled(gradients_wanted):
        episode = _Episode(head, support, support_labels, queries)
        if texts is None or not head.traits.needs_names:
            return head(episode.support, episode.mask, episode.queries)[0]
        expected = [len(episode.classes), head.shape.channels]
        if list(texts.vectors.shape) != expected:
            raise FewsightError(
                f"Expected text vectors {expected}, one for each class, not {list(texts.vectors.shape)}."
            )
        return head(episode.support, episode.mask, episode.queries, texts.of(None).to(episode.support))[0]


@without_autocast
def episode_losses(
    head: Head,
    support: Tensor | Features,
    support_labels: Labels,
    queries: Tensor | Features,
    query_labels: Labels,
    classes: Tensor | None = None,
    *,
    base_classifier: nn.Module | None = None,
    progress: float = 0.0,
) -> dict[str, Tensor]:
    """The head's own losses on one episode, exactly as `train` computes them.

    For many heads that is the cross-entropy of `score_episode`. Others, such as MLCN and FEAT, have several terms.

    Args:
        head: As for `score_episode`.
        support: As for `score_episode`.
        support_labels: The label of each shot.
        queries: As for `score_episode`.
        query_labels: The label of each query.
        classes: The number of each class among all base classes [N], in the sorted order of the labels. CAN, RENet
            and GCR need it. By default the labels are taken to be those numbers.
        base_classifier: For a head whose traits say `uses_base_classifier`: the layer that
            `head.base_classifier(number_of_base_classes)` made. Your optimiser must train it too.
        progress: How far training has come, from 0 to 1. TemperatureNet's schedule follows it.

    Returns:
        Named, weighted losses, to be added up.

    Example:
        ```python
        losses = fewsight.episode_losses(head, support_maps, support_labels, query_maps, query_labels)
        sum(losses.values()).backward()
        ```
    """
    if head.traits.uses_base_classifier and base_classifier is None:
        raise FewsightError(
            f"{type(head).__name__}'s loss also classifies the base classes. Make a layer with "
            "head.base_classifier(number_of_base_classes), train it too, and pass it as base_classifier."
        )
    episode = _Episode(head, support, support_labels, queries)
    device = episode.mask.device
    if classes is None:
        numbered = all(isinstance(label, int) for label in episode.classes)
        classes = torch.tensor(episode.classes) if numbered else torch.arange(len(episode.classes))
    lesson = Lesson(
        support=episode.support,
        mask=episode.mask,
        queries=episode.queries,
        targets=episode.ways_of(query_labels).to(device)[None],
        support_pixels=episode.support_pixels,
        classes=classes.to(device)[None],
        base_classifier=nn.Identity() if base_classifier is None else base_classifier,
        progress=progress,
    )
    return head.training_losses(lesson)


class _Episode:
    """The embedded images as a batch of one episode: ``support`` [1, N, K, *F], ``mask`` and ``queries`` [1, Q, *F]."""

    def __init__(self, head: Head, support: Tensor | Features, labels: Labels, queries: Tensor | Features) -> None:
        self.classes, ways = class_numbers(labels)
        _require_one_each(len(ways), len(support.grid if isinstance(support, Features) else support), "support")
        most = head.traits.most_ways
        if len(self.classes) < 2:
            raise FewsightError(f"An episode needs at least 2 classes, and this one has {len(self.classes)}.")
        if most is not None and len(self.classes) > most:
            raise FewsightError(
                f"This head has weights for {most} classes, so it cannot tell {len(self.classes)} apart. "
                f"Make it with ways={len(self.classes)}."
            )
        # In one call, as in training: a head's own BatchNorm layers see the shots and the queries together.
        features = _joint_features(head, support, queries)
        embeddings = head.embed(features)
        counts = torch.as_tensor(ways).bincount()
        mask = torch.arange(int(counts.max())) < counts[:, None]
        rows = torch.zeros(mask.shape, dtype=torch.long).masked_scatter(
            mask, torch.as_tensor(ways).argsort(stable=True)
        )
        self._rows, self._pixels = rows.to(embeddings.device)[None], features.pixels
        self.mask = mask.to(embeddings.device)[None]
        self.support, self.queries = embeddings[self._rows], embeddings[None, len(ways) :]

    @property
    def support_pixels(self) -> Tensor:
        """[1, N, K, 3, S, S], with S = 0 if only features were given."""
        return self.support.new_empty(*self.mask.shape, 3, 0, 0) if self._pixels is None else self._pixels[self._rows]

    def ways_of(self, query_labels: Labels) -> Tensor:
        labels, places = class_numbers(query_labels)
        _require_one_each(len(places), self.queries.shape[1], "query")
        if strangers := [repr(label) for label in labels if label not in self.classes]:
            raise FewsightError(f"No support image has the query label {some(strangers)}.")
        return torch.tensor([self.classes.index(label) for label in labels])[places]


def _require_one_each(labels: int, images: int, side: str) -> None:
    if labels != images:
        raise FewsightError(f"There are {labels} {side} labels for {images} {side} images.")


def _joint_features(head: Head, *sides: Tensor | Features) -> Features:
    if head.traits.reads_pixels:
        return _run_backbone(head, sides)
    parts = [full_precision(side if isinstance(side, Features) else _of_maps(side)) for side in sides]
    for part in parts:
        if part.grid.shape[1:] != tuple(head.shape):
            raise FewsightError(
                f"The head was made for maps of shape {list(head.shape)}, and got {list(part.grid.shape[1:])}."
            )
    fields = zip(*((part.pooled, part.grid, part.earlier, part.pixels) for part in parts), strict=True)
    joined: list[Any] = [None if any(side is None for side in field) else torch.cat(field) for field in fields]
    return Features(*joined)


def _of_maps(maps: Tensor) -> Features:
    if maps.dim() not in (2, 4):
        raise FewsightError(f"Expected maps [n, C, H, W] or vectors [n, C], not a tensor {list(maps.shape)}.")
    maps = full_precision(maps)
    return Features(maps, maps[:, :, None, None]) if maps.dim() == 2 else Features(maps.mean((2, 3)), maps)


def _run_backbone(head: Head, sides: Sequence[Tensor | Features]) -> Features:
    given = [side.pixels if isinstance(side, Features) else side for side in sides]
    images = [side for side in given if side is not None and side.dim() == 4 and side.shape[1] == 3]
    if len(images) < len(sides) or not hasattr(head, "network"):
        raise FewsightError(
            f"With these settings {type(head).__name__} runs the backbone itself. Make it with "
            "make_head(..., backbone=module, image_size=S), and give it images [n, 3, S, S] in place of maps."
        )
    pixels = full_precision(torch.cat(images))
    return head.network.run(pixels) if head.traits.reads_features else Features.of_pixels(pixels)
