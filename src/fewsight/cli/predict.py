from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Argument, Exit, Option

from fewsight.cli.options import (
    Cache,
    Classifier,
    Device,
    Format,
    FormatOption,
    Paths,
    Plugins,
    Precision,
    RejectionRate,
    Row,
    check_options,
    column_width,
    row_printer,
)
from fewsight.core.errors import FewsightError, UsageError, counted, printable

if TYPE_CHECKING:
    from fewsight.classifier.explain.explanation import Explanation
    from fewsight.classifier.photos import Photo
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
    from fewsight.classifier.export.exported import is_exported
    from fewsight.classifier.photos import loose_photos
    from fewsight.core.progress import log
    from fewsight.data.images import ImageError

    if rejection_rate is not None:
        from fewsight.classifier.header import ClassifierConfig

        check_options(ClassifierConfig, rejection_rate=rejection_rate)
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
    from fewsight.core.device import Runtime

    fitted = read_classifier(path, Runtime.choose(device, precision))
    rate = fitted.choices.rejection_rate if rejection_rate is None else rejection_rate
    outcomes = fitted.classify(photos, rate, cache)
    return _Answering(fitted.classes, fitted.calibrated, fitted.choices.one_class, True, outcomes)


def _from_onnx(
    path: Path, photos: list["Photo"], rejection_rate: float | None, device: str, precision: str
) -> _Answering:
    from fewsight.classifier.export.exported import ExportedClassifier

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


_MAX_PHOTOS = 500  # a page with more is too large for a browser


def explain(
    classifier: Classifier,
    paths: Paths,
    out: Annotated[Path, Option(metavar="DIR", help="Where the page, the heat maps and the JSON go.")],
    label: Annotated[str | None, Option(help="Explain this class, and not the best one.")] = None,
    device: Device = "auto",
    precision: Precision = "auto",
    plugins: Plugins = None,
) -> None:
    """Show why: each photo's top classes, the labelled photos that decided it, and a heat map."""
    from fewsight.classifier.explain.explain import explain_photo
    from fewsight.classifier.explain.report import PAGE, write_explanations
    from fewsight.classifier.file import read_classifier
    from fewsight.classifier.labels import Typed, find_class
    from fewsight.classifier.photos import loose_photos
    from fewsight.core.device import Runtime
    from fewsight.core.html import check_page_destination
    from fewsight.core.progress import log
    from fewsight.data.images import ImageError

    photos, failures = loose_photos(paths), []
    if len(photos) > _MAX_PHOTOS:
        raise FewsightError(f"There are {len(photos):,} photos, over the limit of {_MAX_PHOTOS} for one page.")
    check_page_destination(out / PAGE)
    fitted = read_classifier(classifier, Runtime.choose(device, precision))
    asked = None if label is None else find_class(Typed(label), fitted.classes)

    def outcomes() -> "Iterator[Explanation | ImageError]":
        for photo in photos:
            try:
                found = explain_photo(fitted, photo, asked)
            except ImageError as error:
                log.warning(printable(str(error)))
                failures.append(error)
                yield error
            else:
                print(printable(_line(found, was_asked=asked is not None)))
                yield found

    write_explanations(out, outcomes(), fitted.calibrated, fitted.choices.one_class)
    print(f"Open {out / PAGE}")
    if failures:
        raise Exit(1)


def _line(found: "Explanation", was_asked: bool) -> str:
    parts = [found.name, str(found.label), f"{found.novelty:.3f}" if found.one_class else f"{found.probability:.1%}"]
    if found.unknown:
        parts.append("unknown")
    if was_asked and not found.one_class:
        best = found.top[0]
        parts.append(f"(the class that you asked for; the best class is {best.label}, at {best.probability:.1%})")
    return "  ".join(parts)
