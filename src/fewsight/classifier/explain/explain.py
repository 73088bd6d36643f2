"""From a photo to its explanation.

Which regions of a photo matched which regions of a class's labelled photos.
"""

import math
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fewsight.classifier.explain.explanation import Box, Candidate, Explanation, Match, Support
from fewsight.classifier.explain.gradcam import GradCam, added, margin
from fewsight.classifier.labels import find_class
from fewsight.classifier.model import FittedModel
from fewsight.classifier.multiclass.ensemble import Embeddings, embed_features
from fewsight.classifier.multiclass.members import POOLED, RegionVectors
from fewsight.classifier.photos import Photo, framing_box, input_crops
from fewsight.data.images import downscaled
from fewsight.methods.ops.vectors import unit

_TOP_CLASSES = 5
_SUPPORT_PHOTOS = 5
_PHOTOS_AT_ONCE = 64
_PICTURE_SIDE = 1024
_MIN_WEIGHT = 0.1  # the weight under which an expert's matches would explain nothing
_USUAL_RATE, _CONTRAST = 0.05, 4


@torch.no_grad()
def explain_photo(fitted: FittedModel, photo: Photo, label: Any = None) -> Explanation:
    """Explain the best class, or the one that is named. Raises ``ImageError``."""
    classes = fitted.classes
    named = None if label is None else classes.index(find_class(label, classes))
    picture = fitted.picture(photo)  # as `predict` decodes it, so that the answers are the same
    query = fitted.embed([fitted.squares(picture, [fitted.framing])])
    (answer,) = fitted.answer(query, fitted.choices.rejection_rate)
    order = (-answer.probabilities).argsort(kind="stable").tolist()
    target = order[0] if named is None else named
    rivals = [classes[number] for number in order if number != target][:1]
    threshold, one_class = fitted.threshold(fitted.choices.rejection_rate), fitted.choices.one_class
    rows, support = _support(fitted, query, classes[target])
    original = photo.picture(None, fitted.pixel_rule)
    return Explanation(
        name=photo.name,
        label=classes[target],
        asked=named is not None,
        probability=float(answer.probabilities[target]),
        unknown=answer.unknown,
        novelty=answer.novelty,
        threshold=threshold if math.isfinite(threshold) else None,
        one_class=one_class,
        top=[Candidate(classes[n], float(answer.probabilities[n])) for n in order[:_TOP_CLASSES]],
        support=support,
        rival=next((photo for rival in rivals for photo in _support(fitted, query, rival)[1]), None),
        maps={"What is new": _what_is_new(fitted, query)} if one_class else _class_maps(fitted, picture, target),
        matches=_matches(fitted, query, rows, support) if support else [],
        seen=framing_box(fitted.framing, 1, 1),
        size=original.size,
        picture=downscaled(original, _PICTURE_SIDE),
    )


def _support(fitted: FittedModel, query: Embeddings, target: Any) -> tuple[Tensor, list[Support]]:
    """The gallery's rows of the photos that speak most for a class, and those photos."""
    gallery = fitted.gallery

    def compare(rows: Tensor) -> Tensor:
        if fitted.choices.one_class:
            return unit(_stored(fitted, POOLED, rows)) @ unit(query[POOLED][0].float())
        scores = [
            fitted.weights[expert.name]
            * expert.compare(
                fitted.states[expert.name], query[expert.reads][0].float(), _stored(fitted, expert.reads, rows)
            )
            for expert in fitted.consulted
        ]
        return sum(scores, torch.zeros(len(rows)))

    rows = torch.tensor([row for row, entry in enumerate(gallery.entries) if entry.label == target])
    if not len(rows):
        return rows, []
    scores, places = torch.cat([compare(some) for some in rows.split(_PHOTOS_AT_ONCE)]).sort(descending=True)
    rows = rows[places[:_SUPPORT_PHOTOS]]
    entries = [gallery.entries[row] for row in rows]
    return rows, [
        Support(name, label, digest, score, gallery.thumbnails.get(digest))
        for (name, label, digest), score in zip(entries, scores.tolist(), strict=False)
    ]


def _matches(fitted: FittedModel, query: Embeddings, rows: Tensor, support: list[Support]) -> list[Match]:
    seen, matches = framing_box(fitted.framing, 1, 1), []
    for expert in fitted.consulted:
        if len(fitted.experts) == 1 or fitted.weights[expert.name] >= _MIN_WEIGHT:
            photos = torch.cat([query[expert.reads].float(), _stored(fitted, expert.reads, rows)])
            if regions := expert.explain_regions(fitted.states[expert.name], photos):
                matches += region_matches(regions, support, seen)
    return matches


def _stored(fitted: FittedModel, key: str, rows: Tensor) -> Tensor:
    return fitted.gallery.tensors[key][rows, fitted.view].float()


def _what_is_new(fitted: FittedModel, query: Embeddings) -> np.ndarray:
    """From 0 to 1, and 0.5 at the threshold. It is not scaled to its peak, so a good photo has no bright spot."""
    odds = (fitted.novelty_map(query)[0] / fitted.threshold(fitted.choices.rejection_rate or _USUAL_RATE)) ** _CONTRAST
    return (odds / (1 + odds)).numpy()


def _class_maps(fitted: FittedModel, picture: Image.Image, target: int) -> dict[str, np.ndarray]:
    whole = [input_crops(picture, source.encoder.preprocessing, ["whole"])[0] for source in fitted.sources]
    return {
        title: (heat / heat.max().clamp_min(1e-30)).cpu().numpy()
        for title, heat in _maps(fitted, whole, target).items()
        if heat is not None
    }


@torch.enable_grad()
def _maps(fitted: FittedModel, whole: list[np.ndarray], target: int) -> dict[str, Tensor | None]:
    """Always from the whole photo, so that an object outside the framing still shows."""
    cams = [GradCam(source.encoder, torch.from_numpy(own)) for source, own in zip(fitted.sources, whole, strict=True)]
    query = embed_features(fitted.consulted, [cam.features for cam in cams])
    score = margin(fitted.logits(query)[0], target)
    heats = [heat for cam in cams if (heat := cam.map(score)) is not None]
    maps = {"Grad-CAM": added(heats) if heats else None}
    column = fitted.columns[target]
    for expert in fitted.consulted:
        state, embedded = fitted.states[expert.name], query[expert.reads].float()
        for name, logits in expert.explain_scores(state, embedded).items():
            maps[f"Grad-CAM, {name}"] = cams[expert.backbone].map(margin(logits[0], column))
        for name, weights in expert.explain_attention(state, embedded).items():
            attention = weights[0, column].detach()
            maps[f"Attention, {name}"] = attention - attention.min()
    return maps


_MAX_MATCHES = 8
_MAX_OF_ONE_SCALE = 4


def region_matches(regions: RegionVectors, supports: list[Support], seen: Box) -> list[Match]:
    """The strongest matches of a photo in the ``supports``. ``regions`` are the photo's first, and then theirs."""
    cosines = torch.einsum("td,nud->tnu", regions.directions[0], regions.directions[1:])
    best, places = cosines.flatten(1).max(1)
    matches: list[Match] = []
    for number in (best * regions.weights[0]).argsort(descending=True, stable=True).tolist():
        photo, other = divmod(int(places[number]), len(regions.boxes))
        (box, scale), (support_box, support_scale) = regions.boxes[number], regions.boxes[other]
        box, same_scale = _within(box, seen), [match.box for match in matches if match.scale == scale]
        # Neighbours of a strong region match as well, and would tell the same story again.
        if len(same_scale) < _MAX_OF_ONE_SCALE and not any(_touch(box, taken) for taken in same_scale):
            similarity = float(best[number])
            matches.append(Match(box, scale, supports[photo], _within(support_box, seen), support_scale, similarity))
        if len(matches) == _MAX_MATCHES:
            break
    return matches


def _within(box: Box, frame: Box) -> Box:
    """A box of the framed square, as shares of the whole photo."""
    left, top, width, height = frame[0], frame[1], frame[2] - frame[0], frame[3] - frame[1]
    return left + box[0] * width, top + box[1] * height, left + box[2] * width, top + box[3] * height


def _touch(a: Box, b: Box) -> bool:
    return max(a[0] - b[2], b[0] - a[2], a[1] - b[3], b[1] - a[3]) < 1e-6
