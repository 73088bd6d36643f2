"""The header of a ``.fewsight`` file, which can be read and checked without torch."""

from pathlib import Path
from typing import Literal, TypeVar

from pydantic import Field

from fewsight.classifier.findings import Findings
from fewsight.classifier.first_format import migrate, misshapen
from fewsight.classifier.labels import StoredLabel
from fewsight.classifier.photos import FRAMINGS
from fewsight.core.errors import FewsightError
from fewsight.core.formats import FileFormat, Layout
from fewsight.core.settings import Settings
from fewsight.data.pixel_rule import FIRST_RULE, PixelRule
from fewsight.models.card import Untrained


class ClassifierConfig(Settings):
    """What the user asked of ``fit``."""

    head: str = "auto"
    framing: Literal["auto", "whole", "centre"] = "auto"
    rejection_rate: float = Field(0.05, ge=0, lt=1)
    thumbnails: bool = True
    one_class: bool = False
    turns: bool = False
    fine_tune: bool = False

    @property
    def framings(self) -> list[str]:
        """Those in which the labelled photos are embedded."""
        if self.one_class:
            return ["whole"]  # a defect may be anywhere
        return list(FRAMINGS) if self.framing == "auto" else [self.framing]


class StoredBackbone(Settings):
    name: str
    revision: str | None
    embedding: int


class DraftHeader(Settings):
    """``photos`` are (name, label, id), in the order of the rows of the "photos" tensors.

    The defaults of ``embedding`` and ``pixel_rule`` are the ways of version 1, which recorded neither.
    ``prompts`` follow the rows of "text/vectors". ``unlabelled`` and ``negatives`` (name, id) follow those of the
    tensors that are called the same.
    """

    written_by: str
    backbone: str
    revision: str | None
    embedding: int = 1
    pixel_rule: PixelRule = FIRST_RULE
    choices: ClassifierConfig
    photos: list[tuple[str, StoredLabel, str]]
    empty_classes: tuple[StoredLabel, ...] = ()
    other_backbones: tuple[StoredBackbone, ...] = ()
    descriptions: tuple[tuple[StoredLabel, str], ...] = ()
    prompts: tuple[str, ...] = ()
    unlabelled: tuple[tuple[str, str], ...] = ()
    negatives: tuple[tuple[str, str], ...] = ()

    @property
    def backbones(self) -> list[StoredBackbone]:
        first = StoredBackbone(name=self.backbone, revision=self.revision, embedding=self.embedding)
        return [first, *self.other_backbones]


class Header(DraftHeader):
    """``threshold`` is the novelty above which a photo is unknown; None if none ever is, and in version 1."""

    framing: str
    weights: dict[str, float]
    findings: Findings
    untrained: Untrained | None = None
    threshold: float | None = None


AnyHeader = TypeVar("AnyHeader", bound=DraftHeader)

CLASSIFIER_FORMAT = FileFormat("classifier", 2, Header, {1: migrate})
DRAFT_FORMAT = FileFormat("draft", 2, DraftHeader)


def read_header(path: Path) -> Header:
    """A classifier's header, once the whole file is seen to be undamaged."""
    header, layout = CLASSIFIER_FORMAT.verify(path)
    require_well_formed(path, header, layout, own_head=True)  # only torch can list the built-in heads
    return header


def require_well_formed(path: Path, header: DraftHeader, layout: Layout, own_head: bool) -> None:
    if name := misshapen(layout, len(header.photos), own_head):
        raise FewsightError(f"{path}: the file is damaged: its tensor '{name}' has the wrong type or shape.")


def untrained_caution(part: Untrained, backbone: str) -> str:
    subject = backbone if part == "model" else f"The head of {backbone}"
    return f"{subject} was never trained, so its weights are random. Use a trained model, with --head auto if in doubt."
