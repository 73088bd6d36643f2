from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from fewsight.cli.options import Cache, Classifier, Device, Paths, Plugins, Precision, RejectionRate, check_options
from fewsight.cli.rows import Format, FormatOption, Row, column_width, row_printer
from fewsight.core.errors import counted

if TYPE_CHECKING:
    from fewsight.classifier.prediction import Prediction

_COLUMNS = ["path", "label", "probability", "unknown", "error"]


def predict(
    classifier: Classifier,
    paths: Paths,
    output: FormatOption = Format.table,
    top: Annotated[int | None, Option(min=1, metavar="K", help="Give the K likeliest classes of each photo.")] = None,
    rejection_rate: RejectionRate = None,
    cache: Cache = True,
    device: Device = "auto",
    precision: Precision = "auto",
    plugins: Plugins = None,
) -> None:
    """Classify photos. An unreadable one is reported, the rest go on, and the exit status is 1."""
    from fewsight.classifier.file import read_classifier
    from fewsight.classifier.header import Choices
    from fewsight.classifier.inputs import loose_photos
    from fewsight.data.images import ImageError
    from fewsight.runtime.device import Runtime
    from fewsight.runtime.progress import log

    check_options(Choices, rejection_rate=rejection_rate or 0)
    photos = loose_photos(paths)
    fitted = read_classifier(classifier, Runtime.choose(device, precision))
    classes, one_class = fitted.classes, fitted.choices.one_class
    if not (fitted.calibrated or one_class):
        log.warning(f"{classifier} could not be tested on held-out photos, so its probabilities are uncalibrated.")
    write = _printer(output, [photo.name for photo in photos], classes, min(top or 1, len(classes)), one_class)
    rate = fitted.choices.rejection_rate if rejection_rate is None else rejection_rate
    outcomes = fitted.classify(photos, rate, cache)
    failed = 0
    for photo, outcome in zip(photos, outcomes, strict=True):
        if isinstance(outcome, ImageError):
            failed += 1
            write({"path": photo.name, "error": outcome.cause})
            continue
        row = {"path": photo.name, "label": outcome.label, "probability": outcome.probability}
        row |= {"unknown": outcome.unknown, "novelty": outcome.novelty, "calibrated": fitted.calibrated}
        write(row | {"top": _likeliest(outcome, classes, top)} if top else row)
    if failed:
        log.warning(f"{counted(failed, 'image')} of {len(photos)} could not be read.")
        raise Exit(1)


def _likeliest(answer: "Prediction", classes: list[Any], count: int) -> list[Row]:
    order = (-answer.probabilities).argsort(kind="stable")[:count]
    return [{"label": classes[number], "probability": float(answer.probabilities[number])} for number in order]


def _printer(
    output: Format, paths: list[str], classes: list[Any], top: int, one_class: bool
) -> Callable[[Row], object]:
    """With one class every probability is 1, so the novelty is shown: in the table in its place, and in CSV last."""
    left, middle = column_width("path ", paths), column_width("label", classes)

    def line(row: Row) -> str:
        if "error" in row:
            return f"{row['path']:{left}}  error: {row['error']}"
        score = f"{row['novelty']:11.3f}" if one_class else f"{row['probability']:11.1%}"
        words = [f"{row['path']:{left}}", f"{row['label']!s:{middle}}", score]
        if others := row.get("top", [])[1:]:
            words.append("then " + ", ".join(f"{each['label']} {each['probability']:.1%}" for each in others))
        return "  ".join([*words, "unknown"] if row["unknown"] else words)

    def flat(row: Row) -> Row:
        ranked = enumerate(row.get("top", []), start=1)
        return row | {f"{key}_{rank}": value for rank, each in ranked for key, value in each.items()}

    runners_up = [f"{key}_{rank}" for rank in range(2, top + 1) for key in ("label", "probability")]
    heading = f"{'path':{left}}  {'label':{middle}}  {'novelty' if one_class else 'probability':>11}"
    write = row_printer(output, [*_COLUMNS, *(["novelty"] if one_class else runners_up)], heading, line)
    return (lambda row: write(flat(row))) if output is Format.csv else write
