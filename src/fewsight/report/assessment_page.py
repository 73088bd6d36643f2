"""A test of a classifier as a page, with the mistakes as pictures."""

from collections.abc import Sequence
from pathlib import Path

from fewsight.assessment.result import Answered, Assessment
from fewsight.classifier.fitted import Fitted
from fewsight.classifier.inputs import Photo
from fewsight.classifier.thumbnails import make_thumbnail
from fewsight.report.assessment import overview, percent, weakest_first
from fewsight.report.classifier import ShownPhoto
from fewsight.report.pages import write_page
from fewsight.report.plots import reliability_diagram


def write_assessment_report(path: Path, result: Assessment, fitted: Fitted, photos: Sequence[Photo]) -> None:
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
