import json
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fewsight.cli.options import Classifier, Json
from fewsight.core.errors import printable

if TYPE_CHECKING:
    from fewsight.classifier.header import Header


def inspect(
    classifier: Classifier,
    photos: Annotated[
        bool, Option("--photos", help="List each photo's id, class and name. A negative has no class.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show what a classifier holds, and what fit found."""
    from fewsight.classifier.header import read_header

    header = read_header(classifier)
    if photos and not as_json:
        for name, label, digest in header.photos:
            print(digest, printable(str(label)), printable(name), sep="\t")
        for name, digest in header.negatives:
            print(digest, "", printable(name), sep="\t")
    else:
        print_summary(header, as_json)


def print_summary(header: "Header", as_json: bool) -> None:
    from fewsight.report.summary import summarise

    print(json.dumps(header.model_dump(mode="json")) if as_json else summarise(header))
