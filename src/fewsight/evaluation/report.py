"""An evaluation as a page, with the images of its worst episodes."""

from collections.abc import Sequence
from pathlib import Path

from fewsight.core.html import file_uri, write_page
from fewsight.data.images import make_thumbnail, read_image
from fewsight.data.pixel_rule import NEW_RULE
from fewsight.evaluation.result import Evaluation


def write_evaluation_report(
    path: Path, result: Evaluation, curve: Sequence[Evaluation] = (), plot: bytes = b""
) -> None:
    """A ``curve`` has the results at each number of shots, and comes with its ``plot`` as SVG."""
    rule = result.profile.pixel_rule if result.profile else NEW_RULE
    write_page(
        path,
        "evaluation.html",
        result=result,
        curve=curve,
        plot=file_uri(plot, "image/svg+xml"),
        classes=sorted(result.class_accuracy.items(), key=lambda item: item[1]),
        thumbnail=lambda image: file_uri(make_thumbnail(read_image(image, 128, rule))),
    )
