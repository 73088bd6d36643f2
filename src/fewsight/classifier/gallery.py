"""Small JPEG copies of the labelled photos, by photo id, for explanations and reports.

The labelled photos as a classifier keeps them: identity, embeddings and thumbnails, but not the images.
"""

from collections.abc import Container
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fewsight.classifier.labels import sorted_classes
from fewsight.classifier.photos import SupportPhoto
from fewsight.core.errors import FewsightError, NotFound, some
from fewsight.data.names import text_key

Thumbnails = dict[str, bytes]


def packed(thumbnails: Thumbnails, ids: list[str]) -> dict[str, Tensor]:
    """All files end to end, and each photo's length [n], which is 0 if it has none."""
    if not thumbnails:
        return {}
    files = [thumbnails.get(digest, b"") for digest in ids]
    content = np.frombuffer(b"".join(files), np.uint8).copy()
    return {"jpeg": torch.from_numpy(content), "lengths": torch.tensor([len(file) for file in files])}


def unpacked(tensors: dict[str, Tensor], ids: list[str]) -> Thumbnails:
    if not tensors:
        return {}
    files = tensors["jpeg"].split(tensors["lengths"].tolist())
    return {digest: file.numpy().tobytes() for digest, file in zip(ids, files, strict=True) if len(file)}


@dataclass(frozen=True)
class Gallery:
    """``tensors`` holds each kind of embedding [n, V, *F] in half precision.

    It also holds two tiny uint8 copies of each photo: a ``signature`` in colour and a ``sketch`` in grey.
    """

    entries: list[SupportPhoto] = field(default_factory=list)
    tensors: dict[str, Tensor] = field(default_factory=dict)
    thumbnails: Thumbnails = field(default_factory=dict)

    @cached_property
    def classes(self) -> list[Any]:
        return sorted_classes(entry.label for entry in self.entries)

    @cached_property
    def labels(self) -> Tensor:
        """Each photo's class number [n]."""
        number = {label: place for place, label in enumerate(self.classes)}
        return torch.tensor([number[entry.label] for entry in self.entries], dtype=torch.long)

    @property
    def names_and_ids(self) -> tuple[tuple[str, str], ...]:
        """How photos without labels are listed in a file."""
        return tuple((entry.name, entry.id) for entry in self.entries)

    def select(self, rows: list[int]) -> "Gallery":
        entries = [self.entries[row] for row in rows]
        return Gallery(
            entries,
            {key: value[rows] for key, value in self.tensors.items()},
            {entry.id: self.thumbnails[entry.id] for entry in entries if entry.id in self.thumbnails},
        )

    def rebuilt(self, entries: list[SupportPhoto]) -> "Gallery":
        """A gallery of ``entries``, which may name and label this one's photos in any way."""
        if [entry.id for entry in entries] == [entry.id for entry in self.entries]:
            return replace(self, entries=entries)
        rows = {entry.id: row for row, entry in enumerate(self.entries)}
        return replace(self.select([rows[entry.id] for entry in entries]), entries=entries)

    def without(self, ids: Container[str]) -> "Gallery":
        return self.rebuilt([entry for entry in self.entries if entry.id not in ids])

    def joined(self, other: "Gallery") -> "Gallery":
        """Both galleries' photos, with the embeddings that both have."""
        if not (self.entries and other.entries):
            return self if self.entries else other
        shared = [key for key in self.tensors if key in other.tensors]
        return Gallery(
            self.entries + other.entries,
            {key: torch.cat([self.tensors[key], other.tensors[key]]) for key in shared},
            self.thumbnails | other.thumbnails,
        )

    def in_order(self) -> "Gallery":
        """Sorted by class and content, so that the order in which photos came has no effect on a fit."""
        labels = self.labels.tolist()
        return self.select(sorted(range(len(labels)), key=lambda row: (labels[row], self.entries[row].id)))

    def find(self, photo: str) -> list[SupportPhoto]:
        """The photo with this id or name, or whose name ends this path, once for each label that it has."""

        def overlaps(name: str) -> bool:
            short, long = sorted((_path_parts(name), _path_parts(photo)), key=len)
            return bool(short) and long[-len(short) :] == short

        found = [entry for entry in self.entries if photo in (entry.name, entry.id)]
        found = found or [entry for entry in self.entries if overlaps(entry.name)]
        if not found:
            raise NotFound(f"{photo}: the classifier has no such photo. `fewsight inspect --photos` lists them.")
        if len({entry.id for entry in found}) > 1:
            choices = some(f"{entry.name} (id {entry.id})" for entry in found)
            raise FewsightError(f"{photo}: this could mean {choices}. Give a longer name, or the id.")
        return found


def _path_parts(path: str) -> tuple[str, ...]:
    return PurePosixPath(text_key(path).replace("\\", "/")).parts
