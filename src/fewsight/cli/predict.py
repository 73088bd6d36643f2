from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Argument, Exit, Option

from fewsight.cli.options import Cache, Device, Paths, Plugins, Precision, RejectionRate, check_options
from fewsight.cli.rows import Format, FormatOption, Row, column_width, row_printer
from fewsight.core.errors import UsageError, counted

if TYPE_CHECKING:
    from fewsight.classifier.inputs import Photo
    from fewsight.classifier.prediction import Prediction
    from fewsight.data.images import ImageError

_COLUMNS = ["path", "label", "probability", "unknown", "error"]


class _Answering(NamedTuple):
    classes: list[Any]
    calibrated: bool
    one_class: bool
    has_novelty: bool
    outcomes: "Iterator[Prediction | ImageError]"


def predict(
    classifier: Annotated[Path, Argument(help="A .fewsight file, or an .onnx file from export.")],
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
    from fewsight.classifier.inputs import loose_photos
    from fewsight.data.images import ImageError
    from fewsight.export.exported import is_exported
    from fewsight.runtime.progress import log

    if rejection_rate is not None:
        from fewsight.classifier.header import Choices

        check_options(Choices, rejection_rate=rejection_rate)
    photos = loose_photos(paths)
    classes, calibrated, one_class, has_novelty, outcomes = (
        _from_onnx(classifier, photos, rejection_rate, device, precision)
        if is_exported(classifier)
        else _from_classifier(classifier, photos, rejection_rate, device, precision, cache)
    )
    if not (calibrated or one_class):
        log.warning(f"{classifier} could not be tested on held-out photos, so its probabilities are uncalibrated.")
    names, ranks = [photo.name for photo in photos], min(top or 1, len(classes))
    write = _printer(output, names, classes, ranks, one_class and has_novelty)
    failed = 0
    for photo, outcome in zip(photos, outcomes, strict=True):
        if isinstance(outcome, ImageError):
            failed += 1
            write({"path": photo.name, "error": outcome.cause})
            continue
        row = {"path": photo.name, "label": outcome.label, "probability": outcome.probability}
        row |= {"unknown": outcome.unknown} | ({"novelty": outcome.novelty} if has_novelty else {})
        row |= {"calibrated": calibrated}
        write(row | {"top": _likeliest(outcome, classes, top)} if top else row)
    if failed:
        log.warning(f"{counted(failed, 'image')} of {len(photos)} could not be read.")
        raise Exit(1)


def _from_classifier(
    path: Path, photos: list["Photo"], rejection_rate: float | None, device: str, precision: str, cache: bool
) -> _Answering:
    from fewsight.classifier.file import read_classifier
    from fewsight.runtime.device import Runtime

    fitted = read_classifier(path, Runtime.choose(device, precision))
    rate = fitted.choices.rejection_rate if rejection_rate is None else rejection_rate
    outcomes = fitted.classify(photos, rate, cache)
    return _Answering(fitted.classes, fitted.calibrated, fitted.choices.one_class, True, outcomes)


def _from_onnx(
    path: Path, photos: list["Photo"], rejection_rate: float | None, device: str, precision: str
) -> _Answering:
    from fewsight.export.exported import ExportedClassifier

    if device not in ("auto", "cpu") or precision not in ("auto", "float32"):
        raise UsageError(f"{path}: an ONNX file runs on the CPU, in the precision that it was exported in.")
    exported = ExportedClassifier.load(path)
    if rejection_rate not in (None, exported.rejection_rate):
        raise UsageError(
            f"{path}: its rejection rate is fixed at {exported.rejection_rate:g}. "
            f"For another, export it again with --rejection-rate {rejection_rate:g}."
        )
    outcomes = exported.outcomes(photos)
    return _Answering(exported.classes, exported.calibrated, exported.one_class, exported.has_novelty, outcomes)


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
