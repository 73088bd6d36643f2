"""A test of a multi-class classifier, as text."""

from collections.abc import Iterator

from fewsight.classifier.assessment import Assessment, percent, text_table, weakest_first
from fewsight.core.errors import counted

_PAIRS_SHOWN, _WIDEST_MATRIX = 5, 12


def figures(result: Assessment) -> Iterator[str]:
    yield from result.headline("Accuracy")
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


def tables(result: Assessment) -> list[list[str]]:
    classes = [
        [str(score.label), str(score.photos), *map(percent, (score.precision, score.recall, score.expected_recall))]
        for score in weakest_first(result)
    ]
    new = [[str(new.label), str(new.photos), str(new.flagged), str(new.taken_for)] for new in result.new_classes]
    return [
        text_table(["Class", "photos", "precision", "recall", "recall at fit"], classes),
        _confusions(result),
        text_table(["New class", "photos", "flagged", "mostly taken for"], new),
    ]


def _confusions(result: Assessment) -> list[str]:
    if result.confusion_matrix and len(result.classes) <= _WIDEST_MATRIX:
        numbered = list(enumerate(zip(result.classes, result.confusion_matrix, strict=True), start=1))
        rows = [[f"{n} {score.label}", *(str(count or ".") for count in counts)] for n, (score, counts) in numbered]
        return text_table(["True class, by answer", *(str(n) for n, _ in numbered)], rows)
    rows = [[f"{pair.label} taken for {pair.taken_for}", str(pair.count)] for pair in result.confusions]
    return text_table(["Most confused pairs", "photos"], rows, _PAIRS_SHOWN)
