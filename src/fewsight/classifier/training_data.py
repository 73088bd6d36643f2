"""A classifier before it is fitted: its photos, backbones and choices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from fewsight.classifier.cache import source_identity
from fewsight.classifier.gallery import Gallery
from fewsight.classifier.header import ClassifierConfig
from fewsight.classifier.known import KnownPhotos
from fewsight.classifier.labels import sorted_classes
from fewsight.classifier.legacy import is_adapted
from fewsight.classifier.multiclass.ensemble import Member, ensemble_members, reads_names, text_reader
from fewsight.classifier.multiclass.text import prompt_for
from fewsight.classifier.one_class import patch_readers
from fewsight.classifier.photos import Photo, input_crops
from fewsight.core.files import short_digest
from fewsight.core.version import __version__
from fewsight.data.pixel_rule import NEW_RULE, PixelRule
from fewsight.methods import State
from fewsight.models.loading import LoadedBackbone


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    """All that a fit starts from.

    Attributes:
        sources: The backbones. The first also tells copies.
        empty_classes: They have a name, and wait for photos.
        pixel_rule: How every photo, labelled or new, is decoded.
        descriptions: The user's words for some of the classes, by label.
        text_vectors: The vector [C] of each of the ``prompts``, as far as the last fit had them.
        unlabelled: Photos to learn from, whose label is None.
        negatives: Photos that belong to no class, whose label is None. Photos like them are flagged unknown.
    """

    sources: tuple[LoadedBackbone, ...]
    choices: ClassifierConfig
    gallery: Gallery = field(default_factory=Gallery)
    empty_classes: tuple[Any, ...] = ()
    pixel_rule: PixelRule = NEW_RULE
    descriptions: Mapping[Any, str] = field(default_factory=dict)
    text_vectors: Mapping[str, Tensor] = field(default_factory=dict)
    unlabelled: Gallery = field(default_factory=Gallery)
    negatives: Gallery = field(default_factory=Gallery)

    @property
    def source(self) -> LoadedBackbone:
        return self.sources[0]

    @property
    def text_reader(self) -> int | None:
        """The number of the backbone that reads the classes' names; None if they are not read."""
        return text_reader(self.sources) if reads_names(self.choices.head) and not self.choices.one_class else None

    @property
    def can_be_fitted(self) -> bool:
        """Whether it has two classes; or with one class, two different photos."""
        if self.choices.one_class:
            return len({entry.id for entry in self.gallery.entries}) > 1
        return len(self.classes) > 1

    def embedders(self) -> list[Member]:
        """The experts whose embeddings of a labelled photo are kept."""
        if self.choices.one_class:
            return patch_readers(len(self.sources))
        return ensemble_members(self.choices.head, self.sources)

    def known_photos(self, view: int, states: dict[str, State]) -> KnownPhotos:
        backbones = sum(not is_adapted(source) for source in self.sources)  # a fine-tuned one has seen every photo
        return KnownPhotos(self.gallery, self.negatives, self.choices.one_class, backbones, view, states)

    @property
    def described_only(self) -> list[Any]:
        """The classes that have a description and no photo, sorted."""
        return [label for label in self.empty_classes if label in self.descriptions]

    @property
    def classes(self) -> list[Any]:
        """The classes that can be an answer, sorted."""
        described = self.described_only
        return sorted_classes([*self.gallery.classes, *described]) if described else self.gallery.classes

    @property
    def prompts(self) -> dict[Any, str]:
        """The text that stands for each class; empty if no text is read."""
        classes = [] if self.text_reader is None else self.classes
        return {label: prompt_for(label, self.descriptions.get(label)) for label in classes}

    @property
    def all_classes(self) -> list[Any]:
        """Those and the empty ones, sorted."""
        return sorted_classes([*self.classes, *self.empty_classes])

    def vectors_of(self, labels: Sequence[Any]) -> Tensor:
        """The text vectors [classes, C] of these classes."""
        return torch.stack([self.text_vectors[prompt_for(label, self.descriptions.get(label))] for label in labels])

    def picture(self, photo: Photo) -> Image.Image:
        """The photo, decoded large enough for every backbone. Raises ``ImageError``."""
        return photo.picture(max(source.encoder.preprocessing.image_size for source in self.sources), self.pixel_rule)

    def framings_by_backbone(self, framings: Sequence[str]) -> list[Sequence[str]]:
        """Only the first backbone's framing is chosen by the fit. That spares the others a second pass.

        A fine-tuned copy of the first sees what the first does.
        """
        return [framings, *(framings if is_adapted(own) else self.choices.framings[:1] for own in self.sources[1:])]

    def squares(self, picture: Image.Image, framings: Sequence[str]) -> list[Tensor]:
        """Each backbone's uint8 input [V, S, S, 3], where the first sees ``framings``."""
        pairs = zip(self.sources, self.framings_by_backbone(framings), strict=True)
        return [torch.from_numpy(input_crops(picture, source.encoder.preprocessing, own)) for source, own in pairs]

    def embedding_identity(self, experts: Sequence[Member], framing: str) -> str:
        """All that decides what these experts are given of a file, when the first backbone sees this framing."""
        framings = self.framings_by_backbone([framing])
        choices = [self.choices.head, self.choices.one_class, framings, self.pixel_rule.model_dump_json()]
        reads = sorted({expert.reads for expert in experts})
        return short_digest([__version__, *map(source_identity, self.sources), *choices, reads])

    def as_draft(self) -> "TrainingData":
        """The same photos and choices, without what was fitted on them."""
        return TrainingData(**{part.name: getattr(self, part.name) for part in fields(TrainingData)})
