from pathlib import Path
from typing import Annotated

from typer import Option

from fewsight.cli.options import REJECTION_HELP, Classifier, Plugins, check_options
from fewsight.core.defaults import MAX_LOSS
from fewsight.core.errors import UsageError, counted


def export(
    classifier: Classifier,
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")],
    int8: Annotated[bool, Option("--int8", help="Use 8 bits, for a smaller and quicker file.")] = False,
    photos: Annotated[
        list[str] | None,
        Option(metavar="PATH", help="With --int8, photos to calibrate and compare on. [default: its own thumbnails]"),
    ] = None,
    max_loss: Annotated[
        float,
        Option(min=0, metavar="POINTS", help="With --int8, the most accuracy that may be lost."),
    ] = MAX_LOSS,
    rejection_rate: Annotated[float | None, Option(help=f"{REJECTION_HELP} [default: as fitted]")] = None,
    novelty: Annotated[
        bool, Option("--novelty", help="Add an output with the number behind the unknown flag.")
    ] = False,
    plugins: Plugins = None,
) -> None:
    """Write the whole classifier as one ONNX file, which runs with onnxruntime alone."""
    if not int8 and (photos or max_loss != MAX_LOSS):
        raise UsageError("--photos and --max-loss go with --int8.")
    from fewsight.classifier.file import read_classifier
    from fewsight.classifier.fitting import with_choices
    from fewsight.classifier.header import Choices
    from fewsight.classifier.inputs import loose_photos
    from fewsight.export.export import export_int8, export_onnx
    from fewsight.runtime.device import Runtime

    check_options(Choices, rejection_rate=rejection_rate or 0)
    given = loose_photos(photos) if photos else None
    fitted = with_choices(read_classifier(classifier, Runtime.choose("cpu", "float32")), rejection_rate=rejection_rate)
    if not int8:
        difference = export_onnx(fitted, out, novelty)
        print(f"{_with_size(out)}; on trial images, probabilities differ by {difference:.1g} at most.")
        return
    report = export_int8(fitted, out, novelty, given, max_loss)
    compared = counted(report.photos, "photo") if given else f"{report.photos} altered copies of its own photos"
    print(f"{_with_size(out)}, against {report.float32_megabytes:.1f} in float32; {report.speed:.1f}× the speed here.")
    print(f"On {compared}, {report.changes()}. Probabilities moved by {report.largest_difference:.2f} at most.")


def _with_size(file: Path) -> str:
    return f"{file}: {file.stat().st_size / 1e6:.1f} MB"
