"""Photos that wait for a label. Each is embedded once, and answered again whenever the classifier has changed."""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from fewsight.classifier.embedding import take_in
from fewsight.classifier.gallery import Gallery
from fewsight.classifier.model import FittedModel
from fewsight.classifier.multiclass.fitting import with_choices
from fewsight.classifier.photos import SIGNATURE, SKETCH, Photo, SupportPhoto
from fewsight.classifier.training_data import TrainingData
from fewsight.core.errors import NotFound, printable
from fewsight.data.images import ImageError
from fewsight.serve.schemas import PhotoStatus
from fewsight.serve.uploads import Refusal

MAX_FILES = 2000
MAX_BYTES = 400 * 10**6
_ANSWERED_AT_ONCE = 64
_TOP_CLASSES = 3


class Guess(NamedTuple):
    """An answer with only its ``top`` labels and their probabilities, since there may be 10,000 classes."""

    top: list[tuple[Any, float]]
    unknown: bool
    novelty: float


@dataclass(frozen=True)
class _Contents:
    """``photos`` has a gallery of one for each id, and ``files`` the id for each file's name and checksum.

    The embeddings hold for any classifier that has the same ``basis``.
    """

    basis: tuple[object, ...] = ()
    photos: Mapping[str, Gallery] = field(default_factory=dict)
    files: Mapping[tuple[str, bytes], str] = field(default_factory=dict)


class Heap:
    """Any thread may read it, but only one at a time may change it or ask for its answers.

    It holds no labels: a photo is labelled while the classifier has it, so undo and redo need no care here.
    """

    def __init__(self) -> None:
        self._contents = _Contents()
        self._guesses: dict[str, Guess] = {}
        self._guessed_at = -1

    def photos(self, draft: TrainingData) -> Mapping[str, Gallery]:
        """A gallery of one for each id, in the order of arrival."""
        return self._usable(draft).photos

    def files(self, draft: TrainingData) -> list[tuple[str, str]]:
        """Each file's name and id. Several files may be one photo."""
        return [(name, digest) for (name, _), digest in self._usable(draft).files.items()]

    def add(self, draft: TrainingData, uploads: Sequence[Photo]) -> list[PhotoStatus]:
        contents, keys = self._usable(draft), list(map(_key_of, uploads))
        unseen = {key: upload for key, upload in zip(keys, uploads, strict=True) if key not in contents.files}
        if len(contents.files) + len(unseen) > MAX_FILES:
            raise _full(f"{MAX_FILES:,} files")
        # Nothing counts as known, or a large classifier's photos would be kept without their regions, and a
        # later undo could need those.
        intake = take_in(
            with_choices(draft.as_draft(), thumbnails=True), [*unseen.values()], [None] * len(unseen), Gallery(), True
        )
        photos, read = dict(contents.photos), dict(zip(unseen, intake.outcomes, strict=True))
        for row, entry in enumerate(intake.gallery.entries):
            photos.setdefault(entry.id, intake.gallery.select([row]))
        if sum(map(_size, photos.values())) > MAX_BYTES:
            raise _full(f"{MAX_BYTES // 10**6} MB of embeddings")
        files = {**contents.files, **{key: own.id for key, own in read.items() if isinstance(own, SupportPhoto)}}
        self._contents = replace(contents, photos=photos, files=files)

        outcomes, seen = [], set(contents.photos)
        for key, upload in zip(keys, uploads, strict=True):
            if isinstance(error := read.get(key), ImageError):
                outcomes.append(PhotoStatus(name=upload.name, status="unreadable", error=printable(error.cause)))
            else:
                status = "already" if files[key] in seen else "new"
                outcomes.append(PhotoStatus(name=upload.name, id=files[key], status=status))
                seen.add(files[key])
        return outcomes

    def remove(self, draft: TrainingData, ids: Collection[str]) -> None:
        contents = self._usable(draft)
        self._contents = replace(
            contents,
            photos={digest: photo for digest, photo in contents.photos.items() if digest not in ids},
            files={key: digest for key, digest in contents.files.items() if digest not in ids},
        )
        self._guesses = {digest: guess for digest, guess in self._guesses.items() if digest not in ids}

    def gallery(self, draft: TrainingData, ids: Iterable[str]) -> Gallery:
        """These photos as one gallery. Their labels are None."""
        photos, chosen = self.photos(draft), []
        for digest in ids:
            if digest not in photos:
                raise NotFound(f"The heap has no photo with the id {digest!r}. It may have been removed.")
            chosen.append(photos[digest])
        keys = chosen[0].tensors if chosen else ()
        return Gallery(
            [photo.entries[0] for photo in chosen],
            {key: torch.cat([photo.tensors[key] for photo in chosen]) for key in keys},
            {digest: jpeg for photo in chosen for digest, jpeg in photo.thumbnails.items()},
        )

    def guesses(self, fitted: FittedModel, revision: int, ids: Sequence[str]) -> Mapping[str, Guess]:
        """At least those for ``ids``. Each is worked out once for a ``revision`` of the classifier."""
        if revision != self._guessed_at:
            self._guesses, self._guessed_at = {}, revision
        missing, classes = [digest for digest in ids if digest not in self._guesses], fitted.classes
        for start in range(0, len(missing), _ANSWERED_AT_ONCE):
            some = missing[start : start + _ANSWERED_AT_ONCE]
            tensors = self.gallery(fitted, some).tensors
            queries = {key: value[:, fitted.view] for key, value in tensors.items() if key not in (SIGNATURE, SKETCH)}
            for digest, answer in zip(some, fitted.answer(queries, fitted.choices.rejection_rate), strict=True):
                order = (-answer.probabilities).argsort(kind="stable")[:_TOP_CLASSES]
                top = [(classes[number], float(answer.probabilities[number])) for number in order]
                self._guesses[digest] = Guess(top, answer.unknown, answer.novelty)
        return self._guesses

    def _usable(self, draft: TrainingData) -> _Contents:
        """The heap counts as empty for a classifier that would embed its photos otherwise."""
        choices, rule, contents = draft.choices, draft.pixel_rule, self._contents
        encoders = [source.encoder for source in draft.sources]
        basis = (encoders, choices.head, choices.framings, choices.one_class, rule.version, rule.window)
        return contents if contents.basis == basis else _Contents(basis)


def _key_of(upload: Photo) -> tuple[str, bytes]:
    assert isinstance(upload.image, bytes)
    return upload.name, hashlib.sha256(upload.image).digest()


def _size(photo: Gallery) -> int:
    return sum(tensor.nbytes for tensor in photo.tensors.values()) + sum(map(len, photo.thumbnails.values()))


def _full(limit: str) -> Refusal:
    return Refusal(413, f"The heap is full: it holds {limit}. Download its labels, and remove some photos from it.")
