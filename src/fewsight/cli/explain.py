from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from fewsight.cli.options import Classifier, Device, Paths, Plugins, Precision
from fewsight.core.errors import FewsightError, printable

if TYPE_CHECKING:
    from fewsight.explain.explanation import Explanation

_MOST_PHOTOS = 500  # a page with more is too large for a browser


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
    from fewsight.classifier.file import read_classifier
    from fewsight.classifier.inputs import loose_photos
    from fewsight.classifier.labels import Typed, find_class
    from fewsight.data.images import ImageError
    from fewsight.explain.explain import explain_photo
    from fewsight.report.explanations import PAGE, write_explanations
    from fewsight.report.pages import check_page_destination
    from fewsight.runtime.device import Runtime
    from fewsight.runtime.progress import log

    photos, failures = loose_photos(paths), []
    if len(photos) > _MOST_PHOTOS:
        raise FewsightError(f"There are {len(photos):,} photos, over the limit of {_MOST_PHOTOS} for one page.")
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
