from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    from fewsight.evaluation.result import Evaluation


def report(
    subject: Annotated[Path, Argument(help="A run folder or a .fewsight file.")],
    out: Annotated[Path, Option(metavar="FILE.html", help="The page to write.")],
) -> None:
    """Write a run's curves, or a classifier's findings, as one HTML page."""
    write_if_asked(subject, out)


def check_if_asked(page: Path | None, *other_outputs: Path) -> None:
    """Before the long work."""
    if page:
        from fewsight.core.errors import UsageError
        from fewsight.core.html import check_page_destination

        if page.resolve() in [path.resolve() for path in other_outputs]:
            raise UsageError(f"{page}: --report needs a file of its own.")
        check_page_destination(page)


def write_if_asked(subject: "Evaluation | Path", page: Path | None) -> None:
    if page:
        from fewsight.core.progress import log
        from fewsight.reports import write_report

        write_report(subject, page)
        log.info(f"Wrote {page}")
