"""A test of a classifier as text for a terminal.

A test of a classifier as a page, with the mistakes as pictures.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

from fewsight.classifier.assessment import Answered, Assessment, ClassScore
from fewsight.classifier.model import FittedModel
from fewsight.classifier.photos import Photo
from fewsight.classifier.report import ShownPhoto, reliability_diagram
from fewsight.core.errors import counted, printable, some
from fewsight.core.html import write_page
from fewsight.data.images import make_thumbnail

_CLASSES_SHOWN, _PAIRS_SHOWN, _WIDEST_MATRIX = 20, 5, 12


def summarise_assessment(result: Assessment) -> str:
    sections = [list(overview(result)), *([] if result.one_class else [_classes(result), _confusions(result)])]
    sections.append(_new_classes(result))
    return "\n\n".join("\n".join(map(printable, lines)) for lines in sections if lines)


def overview(result: Assessment) -> Iterator[str]:
    low, high = result.interval
    yield (
        f"{'Right verdicts' if result.one_class else 'Accuracy'}: {result.accuracy:.1f}% "
        f"(95% interval {low:.1f} to {high:.1f}), on {counted(result.tested, 'photo')}."
    )
    if result.seen:
        yield result.caution
    if result.untested:
        yield f"Untested, having no photo here: {some(map(str, result.untested))}."
    if result.unreadable:
        yield f"Left out: {counted(len(result.unreadable), 'photo')} that could not be read."
    yield from _inspection(result) if result.one_class else _classification(result)


def weakest_first(result: Assessment) -> list[ClassScore]:
    return sorted(result.classes, key=lambda score: (score.recall is None, score.recall))


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}%"


def _inspection(result: Assessment) -> Iterator[str]:
    yield f"False alarms: {result.false_alarms:.1f}% of {counted(result.classes[0].photos, 'good photo')}."
    if result.strangers:
        defective = counted(result.strangers, "defective photo")
        yield f"Caught: {result.caught:.1f}% of {defective}. AUROC: {result.auroc:.1f}%."
    else:
        yield "There is no defective photo here, so this does not show how many would be caught."


def _classification(result: Assessment) -> Iterator[str]:
    expected = result.expected_accuracy
    at_fit = "" if expected is None else f" Cross-validation at the fit gave {expected:.1f}%."
    yield f"With each class counting the same: {result.balanced_accuracy:.1f}%.{at_fit}"
    stated = 100 * sum(band.probability * band.tested for band in result.reliability) / result.tested
    yield f"Mean probability of the answers: {stated:.1f}%. Calibration error: {result.calibration_error:.1f} points."
    yield f"Flagged unknown: {result.false_alarms:.1f}% of these photos."
    if result.strangers:
        yield (
            f"Not in the accuracy: {counted(result.strangers, 'photo')} of classes that the classifier lacks. "
            f"{result.caught:.1f}% of them were flagged unknown (AUROC {result.auroc:.1f}%)."
        )


def _classes(result: Assessment) -> list[str]:
    rows = [
        [str(score.label), str(score.photos), *map(percent, (score.precision, score.recall, score.expected_recall))]
        for score in weakest_first(result)
    ]
    return _table(["Class", "photos", "precision", "recall", "recall at fit"], rows, _CLASSES_SHOWN)


def _confusions(result: Assessment) -> list[str]:
    if result.confusion_matrix and len(result.classes) <= _WIDEST_MATRIX:
        numbered = list(enumerate(zip(result.classes, result.confusion_matrix, strict=True), start=1))
        rows = [[f"{n} {score.label}", *(str(count or ".") for count in counts)] for n, (score, counts) in numbered]
        return _table(["True class, by answer", *(str(n) for n, _ in numbered)], rows, _WIDEST_MATRIX)
    rows = [[f"{pair.label} taken for {pair.taken_for}", str(pair.count)] for pair in result.confusions]
    return _table(["Most confused pairs", "photos"], rows, _PAIRS_SHOWN)


def _new_classes(result: Assessment) -> list[str]:
    rows = [[str(new.label), str(new.photos), str(new.flagged), str(new.taken_for)] for new in result.new_classes]
    if result.one_class:
        return _table(["Defect", "photos", "caught"], [row[:3] for row in rows], _CLASSES_SHOWN)
    return _table(["New class", "photos", "flagged", "mostly taken for"], rows, _CLASSES_SHOWN)


def _table(headings: list[str], rows: list[list[str]], most: int) -> list[str]:
    if not rows:
        return []
    shown = [headings, *rows[:most]]
    first, *others = (max(map(len, column)) for column in zip(*shown, strict=True))
    lines = ["  ".join([name.ljust(first), *map(str.rjust, cells, others)]) for name, *cells in shown]
    return lines + [f"and {len(rows) - most:,} more; --json lists all."] * (len(rows) > most)


def write_assessment_report(path: Path, result: Assessment, fitted: FittedModel, photos: Sequence[Photo]) -> None:
    """``photos`` are those that were tested. Only the ones that are shown are read again."""

    def shown(answered: Answered) -> ShownPhoto:
        return ShownPhoto(answered.path, answered.label, make_thumbnail(fitted.picture(photos[answered.index])))

    write_page(
        path,
        "assessment.html",
        result=result,
        overview=list(overview(result)),
        classes=weakest_first(result),
        percent=percent,
        shown=shown,
        reliability=reliability_diagram(result.reliability) if result.reliability else None,
    )
