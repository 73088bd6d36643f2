from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from fewsight.cli.options import Cache, Classifier, Device, Paths, Plugins, Precision
from fewsight.cli.rows import Format, FormatOption, Row, column_width, row_printer
from fewsight.core.errors import FewsightError, UsageError, counted, printable

_COLUMNS = ["path", "label", "guess", "probability", "reason"]


def suggest(
    classifier: Classifier,
    paths: Paths,
    count: Annotated[int, Option(min=1, help="How many photos to suggest.")] = 20,
    output: FormatOption = Format.table,
    out: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Also write the list as a new sheet, to fill in for update.")
    ] = None,
    cache: Cache = True,
    device: Device = "auto",
    precision: Precision = "auto",
    plugins: Plugins = None,
) -> None:
    """List the photos that are most worth labelling next. Fill in the CSV's labels, and give it to update."""
    if out and out.suffix.lower() != ".csv":
        raise UsageError(f"--out {out}: the list is written as CSV, so give it a name that ends in .csv.")
    if out and out.exists():
        raise FewsightError(f"{out}: this exists and may hold your labels, so it is left alone. Name a new file.")

    from fewsight.classifier.file import read_classifier
    from fewsight.core.files import require_writable
    from fewsight.heap.finding import heap_photos
    from fewsight.heap.suggesting import suggest_photos
    from fewsight.report.cells import write_sheet
    from fewsight.runtime.device import Runtime
    from fewsight.runtime.progress import log

    if out:
        require_writable(out)
    photos = heap_photos(paths)
    fitted = read_classifier(classifier, Runtime.choose(device, precision))
    chosen, unreadable = suggest_photos(fitted, photos, count, cache)
    left, middle = column_width("path", (each.path for each in chosen)), column_width("guess", fitted.classes)

    def line(row: Row) -> str:
        return f"{row['path']:{left}}  {row['guess']!s:{middle}}  {row['probability']:11.1%}  {row['reason']}"

    # With whole paths, update finds the photos wherever the list is saved.
    rows = [{"path": "", "label": None} | asdict(each) | {"path": str(Path(each.path).absolute())} for each in chosen]
    write = row_printer(output, _COLUMNS, f"{'path':{left}}  {'guess':{middle}}  probability  reason", line)
    for row in map(asdict, chosen) if output is Format.table else rows:
        write(row)
    if out:
        write_sheet(out, _COLUMNS, rows)
        log.info(f"Fill in the labels in {out}, and then run: fewsight update {classifier} {out}")
    if len(chosen) < count:
        log.info(f"The heap has only {counted(len(chosen), 'photo')} that the classifier could learn from.")
    for error in unreadable:
        log.warning(printable(f"Passed over {error}"))
    if unreadable:
        raise Exit(1)
