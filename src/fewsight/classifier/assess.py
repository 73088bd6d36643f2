"""Asking a classifier about labelled photos, and counting its answers."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from fewsight.classifier.assessment import Answered, Assessment, ClassScore, MixUp, NewClass, Seen, Unreadable
from fewsight.classifier.findings import Band, wilson_interval
from fewsight.classifier.labels import look_alikes, resolve_labels, sorted_classes
from fewsight.classifier.model import FittedModel
from fewsight.classifier.multiclass.cross_validation import reliability_bands
from fewsight.classifier.multiclass.members import POOLED
from fewsight.classifier.photos import Photo, good_photos, labelled_photos
from fewsight.classifier.recognising import DuplicateLookup
from fewsight.core.errors import FewsightError, some, suggest
from fewsight.core.progress import log
from fewsight.data.images import ImageError, all_readable

_MAX_MATRIX_CLASSES = 1000


def photos_to_test(
    fitted: FittedModel, source: Path, label_column: str | None = None, path_column: str | None = None
) -> tuple[list[Photo], list[Any]]:
    """With their labels. For a one-class classifier, loose photos are good ones."""
    if fitted.choices.one_class:
        return good_photos(source, label_column, path_column, fitted.classes[0], split="test")
    return labelled_photos(source, label_column, path_column, fitted.classes, split="test")


def assess(
    fitted: FittedModel,
    photos: Sequence[Photo],
    labels: Sequence[Any],
    *,
    good: Sequence[Any] = (),
    skip_unreadable: bool = False,
    cache: bool = True,
) -> Assessment:
    """``good`` are the labels that stand for a one-class classifier's class, besides its own name."""
    labels = _matched(fitted, labels, good)
    answers, seen, errors, recogniser = [], {}, [], DuplicateLookup(fitted)
    for index, (outcome, embeddings) in enumerate(
        fitted.classify_and_embed(photos, fitted.choices.rejection_rate, cache)
    ):
        photo = photos[index]
        if isinstance(outcome, ImageError):
            errors.append((photo.name, outcome))
            continue
        said = {"probability": outcome.probability, "unknown": outcome.unknown, "novelty": outcome.novelty}
        answers.append(Answered(index=index, path=photo.name, label=labels[index], answer=outcome.label, **said))
        if original := recogniser.original(photo, embeddings[POOLED]):
            seen[index] = Seen(path=photo.name, fitted_as=original.name)
    if not skip_unreadable or set(fitted.classes).isdisjoint(each.label for each in answers):
        all_readable([error for _, error in errors])
    return _tally(fitted, answers, seen, [Unreadable(path=name, error=error.cause) for name, error in errors])


def _matched(fitted: FittedModel, labels: Sequence[Any], good: Sequence[Any]) -> list[Any]:
    """Each label as the classifier spells it. What is wrong with them shows before any photo is opened."""
    classes = fitted.classes
    labels = resolve_labels(labels, classes)
    if not labels:
        raise FewsightError("There are no photos to test on.")
    if good and not fitted.choices.one_class:
        raise FewsightError("Only a one-class classifier can be told which labels are good.")
    names = set(labels)
    good = resolve_labels(good, names)
    if absent := [label for label in good if label not in names]:
        raise FewsightError(f"No photo has the label {absent[0]!r}. {suggest(str(absent[0]), map(str, names))}")
    labels = [classes[0] if label in good else label for label in labels]
    for label, known in look_alikes(labels, classes).items():
        log.warning(f"The classifier has no class {label!r}, so its photos count as strangers. Did you mean {known!r}?")
    if set(classes).isdisjoint(labels):
        advice = "Name the good photos' label with --good." if fitted.choices.one_class else "Names must be the same."
        raise FewsightError(
            f"None of the photos' labels ({some(map(repr, sorted_classes(names)))}) is a class of the classifier "
            f"({some(map(repr, classes))}). {advice}"
        )
    return labels


def _tally(
    fitted: FittedModel, answers: list[Answered], seen: dict[int, Seen], unreadable: list[Unreadable]
) -> Assessment:
    order, classes, one_class = fitted.classes, set(fitted.classes), fitted.choices.one_class
    known = [each for each in answers if each.label in classes]
    strangers = [each for each in answers if each.label not in classes]

    def is_right(each: Answered) -> bool:
        return each.unknown != (each.label in classes) if one_class else each.answer == each.label

    counted = answers if one_class else known
    verdicts = defaultdict(list)
    for each in counted:
        verdicts[each.label in classes if one_class else each.label].append(is_right(each))
    right = sum(map(is_right, counted))
    cells = Counter((each.label, each.answer) for each in known)
    has_matrix = 1 < len(classes) <= _MAX_MATRIX_CLASSES
    bands = () if one_class else _reliability(known)
    gap = sum(abs(band.probability * band.tested - band.right) for band in bands)
    mistakes = [each for each in counted if not is_right(each)]
    scores = _class_scores(fitted, known, [each for each in counted if not (one_class and each.unknown)])
    return Assessment(
        accuracy=100 * right / len(counted),
        interval=wilson_interval(right, len(counted)),
        tested=len(counted),
        balanced_accuracy=100 * fmean(map(fmean, verdicts.values())),
        expected_accuracy=fitted.findings.accuracy,
        untested=[score.label for score in scores if not score.photos],
        classes=scores,
        confusion_matrix=[[cells[a, b] for b in order] for a in order] if has_matrix else None,
        confusions=[MixUp(label=a, taken_for=b, count=count) for (a, b), count in cells.most_common() if a != b],
        calibration_error=None if one_class else _percent(gap, len(known)),
        reliability=bands,
        false_alarms=_share([each.unknown for each in known]),
        strangers=len(strangers),
        new_classes=_new_classes(strangers),
        caught=_share([each.unknown for each in strangers]),
        auroc=_auroc(known, strangers) if strangers else None,
        seen=list(seen.values()),
        unseen_accuracy=_share([is_right(each) for each in counted if each.index not in seen]),
        mistakes=sorted(mistakes, key=lambda each: (-each.probability, -each.novelty)),
        missed=sorted((each for each in strangers if not each.unknown), key=lambda each: each.novelty),
        unreadable=unreadable,
        one_class=one_class,
    )


def _class_scores(fitted: FittedModel, known: list[Answered], given: list[Answered]) -> list[ClassScore]:
    """From the photos that are of the classes, and those that were ``given`` to them."""
    photos, answered = Counter(each.label for each in known), Counter(each.answer for each in given)
    right = Counter(each.label for each in given if each.answer == each.label)
    expected = {result.label: _percent(result.right, result.tested) for result in fitted.findings.classes}
    return [
        ClassScore(
            label=label,
            photos=photos[label],
            answered=answered[label],
            right=right[label],
            precision=_percent(right[label], answered[label]),
            recall=_percent(right[label], photos[label]),
            expected_recall=expected.get(label),
        )
        for label in fitted.classes
    ]


def _new_classes(strangers: list[Answered]) -> list[NewClass]:
    by_label = defaultdict(list)
    for each in strangers:
        by_label[each.label].append(each)
    return [
        NewClass(
            label=label,
            photos=len(by_label[label]),
            flagged=sum(each.unknown for each in by_label[label]),
            taken_for=Counter(each.answer for each in by_label[label]).most_common(1)[0][0],
        )
        for label in sorted_classes(by_label)
    ]


def _reliability(known: list[Answered]) -> tuple[Band, ...]:
    probabilities = torch.tensor([each.probability for each in known])
    return reliability_bands(probabilities, torch.tensor([each.answer == each.label for each in known]))


def _auroc(known: list[Answered], strangers: list[Answered]) -> float:
    """A tie counts half."""
    usual, strange = np.sort([each.novelty for each in known]), [each.novelty for each in strangers]
    below = np.searchsorted(usual, strange, "left") + np.searchsorted(usual, strange, "right")
    return float(50 * below.mean() / len(usual))


def _share(flags: list[bool]) -> float | None:
    return _percent(sum(flags), len(flags))


def _percent(part: float, whole: int) -> float | None:
    return 100 * part / whole if whole else None
