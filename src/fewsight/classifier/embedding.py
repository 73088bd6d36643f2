"""Reading and embedding the photos that a classifier learns from."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import default_collate

from fewsight.accel import reusing_memory
from fewsight.classifier.alignment import SIDE, make_sketch
from fewsight.classifier.gallery import Gallery, Thumbnails
from fewsight.classifier.multiclass.ensemble import Embeddings, Member, embed_turns
from fewsight.classifier.photos import SIGNATURE, SKETCH, Photo, SupportPhoto
from fewsight.classifier.recalling import RecallingEmbedder
from fewsight.classifier.training_data import TrainingData
from fewsight.classifier.turns import MAX_TURNED
from fewsight.core.errors import UsageError, printable
from fewsight.core.progress import log, track
from fewsight.data.images import ImageError, all_readable, make_thumbnail
from fewsight.data.pixel_rule import PixelRule

_SIGNATURE_SIDE = 16
_MAX_BYTES_KEPT = 2**28  # photos past this are decoded a second time


class Intake(NamedTuple):
    """The readable photos, an outcome for each photo that was given, and the rule by which they were decoded."""

    gallery: Gallery
    outcomes: Sequence[SupportPhoto | ImageError]
    pixel_rule: PixelRule


def take_in(
    draft: TrainingData, photos: Sequence[Photo], labels: Sequence[Any], known: Gallery, skip_unreadable: bool = False
) -> Intake:
    """All photos are read before any is embedded, and none that is ``known`` is embedded again."""
    return _intake(_Reader(photos, draft, draft.choices.thumbnails), labels, draft.embedders(), known, skip_unreadable)


def take_in_embedded(draft: TrainingData, gallery: Gallery, labels: Sequence[Any]) -> Intake:
    """The same for photos that were embedded for this draft earlier, before they had ``labels``."""
    entries = [entry._replace(label=label) for entry, label in zip(gallery.entries, labels, strict=True)]
    counts, tensors = Counter(entry.label for entry in draft.gallery.entries + entries), dict(gallery.tensors)
    for expert in draft.embedders() if entries else []:
        if expert.worth_embedding(counts.total()):
            expert.require_room(len(counts), max(counts.values()), tuple(tensors[expert.reads].shape[2:]))
        else:
            tensors.pop(expert.reads, None)
    thumbnails = gallery.thumbnails if draft.choices.thumbnails else {}
    return Intake(Gallery(entries, tensors, thumbnails), entries, draft.pixel_rule)


def embed_photos(
    draft: TrainingData, photos: Sequence[Photo], labels: Sequence[Any], skip_unreadable: bool = False
) -> Gallery:
    """A gallery of the photos, as the draft would keep them."""
    return take_in(draft, photos, labels, draft.gallery, skip_unreadable).gallery


def embed_unlabelled(draft: TrainingData, photos: Sequence[Photo], skip_unreadable: bool = False) -> Gallery:
    """The same for photos without labels, of which only what the experts can learn from is kept."""
    experts = [expert for expert in draft.embedders() if expert.learns_from_unlabelled]
    if not experts:
        raise UsageError(f"The head '{draft.choices.head}' cannot learn from unlabelled photos. Use the head 'auto'.")
    return _without_labels(draft, photos, experts, draft.unlabelled, skip_unreadable)


def embed_negatives(draft: TrainingData, photos: Sequence[Photo], skip_unreadable: bool = False) -> Gallery:
    """The same for photos of no class: their pooled vectors, and with one class their patches."""
    experts = draft.embedders() if draft.choices.one_class else []
    return _without_labels(draft, photos, experts, draft.negatives, skip_unreadable)


def _without_labels(
    draft: TrainingData, photos: Sequence[Photo], experts: list[Member], known: Gallery, skip_unreadable: bool
) -> Gallery:
    reader = _Reader(photos, replace(draft, choices=draft.choices.model_copy(update={"turns": False})), False)
    gallery = _intake(reader, [None] * len(photos), experts, known, skip_unreadable).gallery
    return replace(
        gallery, tensors={key: value for key, value in gallery.tensors.items() if key not in (SIGNATURE, SKETCH)}
    )


@torch.no_grad()
def _intake(
    reader: "_Reader", labels: Sequence[Any], experts: list[Member], known: Gallery, skip_unreadable: bool
) -> Intake:
    outcomes = reader.identify(labels)
    entries = _skipping_unreadable(outcomes) if skip_unreadable else all_readable(outcomes)
    known_ids = {entry.id for entry in known.entries}
    new = {
        outcome.id: (row, outcome)
        for row, outcome in enumerate(outcomes)
        if isinstance(outcome, SupportPhoto) and outcome.id not in known_ids
    }
    embedded = known.rebuilt([entry for entry in entries if entry.id in known_ids])
    if new:
        rows, fresh = [row for row, _ in new.values()], [entry for _, entry in new.values()]
        counts = Counter(entry.label for entry in known.entries + fresh)
        experts = [expert for expert in experts if expert.worth_embedding(counts.total())]
        tensors = {
            SIGNATURE: torch.from_numpy(reader.signatures[rows]),
            SKETCH: torch.from_numpy(reader.sketches[rows]),
        }
        tensors |= _embed_all(reader, experts, rows, counts)
        if reader.draft.choices.turns and counts.total() <= MAX_TURNED:
            tensors |= _embed_turns(reader, experts, rows)
        embedded = embedded.joined(Gallery(fresh, tensors))
    return Intake(replace(embedded.rebuilt(entries), thumbnails=reader.thumbnails), outcomes, reader.draft.pixel_rule)


def make_id(square: np.ndarray) -> str:
    """A photo's id, from the first backbone's input [S, S, 3] in the first framing."""
    return hashlib.sha256(square.data).hexdigest()[:16]


def make_signature(square: np.ndarray) -> np.ndarray:
    """A tiny uint8 copy of the same."""
    return np.array(Image.fromarray(square).resize((_SIGNATURE_SIDE, _SIGNATURE_SIDE), Image.Resampling.BOX))


def _skipping_unreadable(outcomes: list[SupportPhoto | ImageError]) -> list[SupportPhoto]:
    for outcome in outcomes:
        if isinstance(outcome, ImageError):
            log.warning(printable(f"Skipped {outcome}"))
    return [outcome for outcome in outcomes if isinstance(outcome, SupportPhoto)]


class _Reader:
    def __init__(self, photos: Sequence[Photo], draft: TrainingData, keep_thumbnails: bool) -> None:
        self.photos, self.draft, self.keep_thumbnails = photos, draft, keep_thumbnails
        self.kept: dict[int, list[Tensor]] = {}
        self.signatures = np.empty((len(photos), _SIGNATURE_SIDE, _SIGNATURE_SIDE, 3), np.uint8)
        self.sketches = np.empty((len(photos), SIDE, SIDE), np.uint8)
        self.thumbnails = Thumbnails()

    def squares(self, row: int) -> list[Tensor]:
        """Each backbone's uint8 [V, S, S, 3]."""
        return self.kept[row] if row in self.kept else self._decode(row)[1]

    def _decode(self, row: int) -> tuple[Image.Image, list[Tensor]]:
        picture = self.draft.picture(self.photos[row])
        squares = self.draft.squares(picture, self.draft.choices.framings)
        if row * sum(own.nbytes for own in squares) < _MAX_BYTES_KEPT:
            self.kept[row] = squares
        return picture, squares

    def identify(self, labels: Sequence[Any]) -> list[SupportPhoto | ImageError]:
        """Read each photo, and keep its signature, sketch and thumbnail."""

        def read(row: int) -> SupportPhoto | ImageError:
            try:
                picture, squares = self._decode(row)
            except ImageError as error:
                return error
            square = squares[0][0].numpy()
            self.signatures[row] = make_signature(square)
            self.sketches[row] = make_sketch(picture)
            digest = make_id(square)
            if self.keep_thumbnails:
                self.thumbnails[digest] = make_thumbnail(picture)
            return SupportPhoto(self.photos[row].name, labels[row], digest)

        outcomes = []
        with ThreadPoolExecutor(torch.get_num_threads()) as pool, track("Reading", len(labels)) as advance:
            for outcome in pool.map(read, range(len(labels))):
                outcomes.append(outcome)
                advance(1)
        return outcomes


def _embed_all(reader: _Reader, experts: list[Member], rows: list[int], counts: Counter[Any]) -> Embeddings:
    """The embeddings [n, V, *F] of the photos at ``rows``. A backbone that sees one framing fills all V with it."""
    draft, tensors, embed_batch = reader.draft, Embeddings(), RecallingEmbedder(reader.draft, experts)
    views = len(draft.choices.framings)
    size = max(1, draft.source.encoder.batch_size // views)
    with reusing_memory(), track("Embedding", len(rows)) as advance:
        for start in range(0, len(rows), size):
            batch = rows[start : start + size]
            squares = [torch.cat(own) for own in zip(*map(reader.squares, batch), strict=True)]
            embedded = embed_batch([reader.photos[row] for row in batch], squares)
            if start == 0:
                for expert in experts:
                    expert.require_room(len(counts), max(counts.values()), tuple(embedded[expert.reads].shape[1:]))
                tensors = {key: value.new_empty(len(rows), views, *value.shape[1:]) for key, value in embedded.items()}
            for key, value in embedded.items():
                tensors[key][start : start + size] = value.unflatten(0, (len(batch), -1))
            advance(len(batch))
    return tensors


def _embed_turns(reader: _Reader, experts: list[Member], rows: list[int]) -> Embeddings:
    """The embeddings [n, T, *F] of the mirrored and turned copies of the photos at ``rows``."""
    size, batches = reader.draft.source.encoder.batch_size, []
    with reusing_memory(), track("Embedding turned copies", len(rows)) as advance:
        for start in range(0, len(rows), size):
            photos = [[own[0] for own in reader.squares(row)] for row in rows[start : start + size]]
            batches.append(embed_turns(reader.draft.sources, experts, default_collate(photos)))
            advance(len(photos))
    return {key: torch.cat([batch[key] for batch in batches]) for key in batches[0]}
