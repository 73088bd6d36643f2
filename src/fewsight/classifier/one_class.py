"""The defect detector: a classifier that is fitted on good photos only, and flags what is new in others."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fewsight.classifier.assessment import Answered, Assessment, Scoring, text_table
from fewsight.classifier.copies import find_copies, photo_findings
from fewsight.classifier.gallery import POOLED, Embeddings
from fewsight.classifier.header import Header
from fewsight.classifier.labels import resolve_labels
from fewsight.classifier.model import FittedModel
from fewsight.classifier.patches import PatchBank, Patches, calibrate_bank, patch_extractors, photo_scores
from fewsight.classifier.photos import Photo, labelled_photos, loose_photos
from fewsight.classifier.thresholds import novelty_threshold
from fewsight.classifier.training_data import TrainingData
from fewsight.core.errors import FewsightError, UsageError, counted, some, suggest
from fewsight.data.archives import is_archive, unpacked
from fewsight.data.folders import Folder, is_image
from fewsight.data.label_files import ChosenColumns
from fewsight.data.listed import has_label_file
from fewsight.methods import State
from fewsight.methods.ops.vectors import unit

GOOD = "good"  # the class's label, if the photos come without one
MAX_PHOTOS = 1000  # with the negatives; their patches take 0.4 MB each
_USUAL_RATE, _MAP_CONTRAST = 0.05, 4


class OneClassData(TrainingData):
    """Good photos, and perhaps some defects as negatives."""

    requirement = "it needs at least two good photos"

    @classmethod
    def read_photos(
        cls, source: Path, columns: ChosenColumns, classes: Sequence[Any] = (), split: str = "train"
    ) -> tuple[list[Photo], list[Any]]:
        """It also takes loose photos as good ones: a single photo, or a folder or an archive of them."""
        label = cls.default_label(classes)
        if source.is_file() and is_image(source):
            return loose_photos([str(source)]), [label]
        if source.is_dir() or is_archive(source):
            folder = Folder(source if source.is_dir() else unpacked(source), str(source))
            if any(map(is_image, folder.files)) and not has_label_file(folder, columns):
                if inner := [each.name for each in folder.folders if each.has_images]:
                    raise FewsightError(
                        f"{source}: it holds both photos and folders of them ({some(inner)}). Keep the good photos in "
                        "a folder of their own, and name that."
                    )
                photos = loose_photos([str(source)])
                return photos, [label] * len(photos)
        return labelled_photos(source, columns, [] if label == GOOD else [label], split)

    @classmethod
    def default_label(cls, classes: Sequence[Any] = ()) -> Any:
        return classes[0] if classes else GOOD

    @classmethod
    def check_limits(cls, classes: Collection[Hashable], photos: int, negatives: int = 0) -> None:
        if len(classes) > 1:
            raise FewsightError(
                f"A one-class classifier takes good photos only, and these are {len(classes):,} classes: "
                f"{some(map(str, classes))}. Photos of defects can be given as negatives."
            )
        if (count := photos + negatives) > MAX_PHOTOS:
            raise FewsightError(f"There are {count:,} photos, over the limit of {MAX_PHOTOS:,} for one class.")

    @classmethod
    def check_enough(cls, classes: Collection[Hashable], distinct_photos: int) -> None:
        if distinct_photos < 2:
            raise FewsightError("Inspection needs at least 2 different good photos, and 16 is a good start.")

    def check_config(self) -> None:
        if self.config.turns:
            raise UsageError("A one-class classifier cannot learn from mirrored and turned copies.")
        if self.config.head != "auto" or self.config.framing == "centre":
            raise UsageError(
                "A one-class classifier compares the patches of whole photos, so it takes no head or framing."
            )

    def check_descriptions(self) -> None:
        raise UsageError("A one-class classifier compares photos only, so it takes no description.")

    @property
    def extractors(self) -> list[Patches]:
        return patch_extractors(len(self.backbones))

    def negative_extractors(self) -> list[Patches]:
        return self.extractors

    def unlabelled_extractors(self) -> list[Patches]:
        raise UsageError("A one-class classifier cannot learn from unlabelled photos, which may hold defects.")


@dataclass(frozen=True, kw_only=True)
class OneClassModel(FittedModel):
    """Every answer has the one class as its label. A defect is a photo that is flagged unknown."""

    has_probabilities = False
    finds_resaved_copies = False  # under a fixed camera, a part with a small defect has nearly a good one's pixels
    templates = "one_class_"
    heat_map_legend = (
        "In a heat map, bright parts are those that the good photos explain least. A white line surrounds what is "
        "over the threshold."
    )

    bank: PatchBank

    @classmethod
    def fit(cls, data: OneClassData, previous: FittedModel | None = None) -> Self:
        data = replace(data, gallery=data.gallery.in_order())
        copies = find_copies(data.gallery, (previous.data.gallery, previous.copy_links) if previous else None)
        calibration = calibrate_bank(data.gallery, data.negatives, copies, data.extractors)
        return cls(
            data=data,
            framing=data.config.framings[0],
            findings=photo_findings(data.gallery, copies),
            copy_links=copies.links,
            bank=PatchBank(data.gallery, data.extractors, calibration),
        )

    @classmethod
    def restore(cls, data: OneClassData, header: Header, groups: dict[str, State]) -> Self:
        """The model that a file holds."""
        bank, links = PatchBank(data.gallery, data.extractors, groups["unknown"]), groups["copies"]["links"]
        return cls(data=data, framing=header.framing, findings=header.findings, copy_links=links, bank=bank)

    def state(self) -> dict[str, State]:
        return {"unknown": self.bank.calibration}

    @property
    def extractors(self) -> list[Patches]:
        return self.bank.extractors

    def score(self, queries: Embeddings) -> tuple[Tensor, Tensor]:
        novelty = photo_scores(self.bank.map(queries))
        return torch.zeros_like(novelty[:, None]), novelty

    def threshold_at(self, rejection_rate: float) -> float:
        return novelty_threshold(self.bank.calibration["novelties"], rejection_rate)

    def is_right(self, label: Any, answer: Any, unknown: bool) -> bool:
        """A good photo must pass, and a photo with any other label must be flagged."""
        return unknown != (label == answer)

    def test_labels(self, labels: list[Any], good: Sequence[Any]) -> list[Any]:
        names, (own,) = set(labels), self.classes
        good = resolve_labels(good, names)
        if absent := [label for label in good if label not in names]:
            raise FewsightError(f"No photo has the label {absent[0]!r}. {suggest(str(absent[0]), map(str, names))}")
        if not good and own not in names:
            raise FewsightError(
                f"None of the photos' labels ({some(sorted(map(repr, names)))}) is the classifier's class, {own!r}. "
                "Name the good photos' label with --good."
            )
        return [own if label in good else label for label in labels]

    def scoring(self, answers: list[Answered]) -> Scoring:
        """Every photo counts, and the good ones count as much as the defects."""
        groups = [[each for each in answers if (each.label == each.answer) == is_good] for is_good in (True, False)]
        return Scoring([group for group in groups if group], [each for each in answers if not each.unknown])

    def describe_test(self, result: Assessment) -> tuple[list[str], list[list[str]]]:
        lines = list(result.headline("Right verdicts"))
        lines.append(f"False alarms: {result.false_alarms:.1f}% of {counted(result.classes[0].photos, 'good photo')}.")
        if result.strangers:
            defective = counted(result.strangers, "defective photo")
            lines.append(f"Caught: {result.caught:.1f}% of {defective}. AUROC: {result.auroc:.1f}%.")
        else:
            lines.append("There is no defective photo here, so this does not show how many would be caught.")
        defects = [[str(new.label), str(new.photos), str(new.flagged)] for new in result.new_classes]
        return lines, [text_table(["Defect", "photos", "caught"], defects)]

    def labelling_order(self, vectors: Tensor, uncertainties: Tensor, novelties: Tensor) -> Iterator[int]:
        return iter(novelties.argsort(descending=True, stable=True).tolist())

    def similarities(self, query: Embeddings, rows: Tensor) -> Tensor:
        return unit(self.stored(POOLED, rows)) @ unit(query[POOLED][0].float())

    def heat_maps(self, picture: Image.Image, query: Embeddings, target: int) -> dict[str, np.ndarray]:
        """The map is 0.5 at the threshold. It is not scaled to its peak, so a good photo has no bright spot."""
        threshold = self.threshold_at(self.data.config.rejection_rate or _USUAL_RATE)
        odds = (self.bank.map(query)[0] / threshold) ** _MAP_CONTRAST
        return {"What is new": (odds / (1 + odds)).numpy()}

    def novelty_maps(self, queries: Embeddings) -> dict[str, Tensor]:
        return {"novelty_map": self.bank.map(queries)}

    def tensors(self) -> list[Tensor]:
        return self.bank.tensors()
