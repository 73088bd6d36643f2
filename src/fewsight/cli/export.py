from pathlib import Path
from typing import Annotated

from typer import Option

from fewsight.cli.options import REJECTION_HELP, Classifier, Plugins, check_options


def export(
    classifier: Classifier,
    out: Annotated[Path, Option(metavar="FILE.onnx", help="The file to write.")],
    rejection_rate: Annotated[float | None, Option(help=f"{REJECTION_HELP} [default: as fitted]")] = None,
    novelty: Annotated[
        bool, Option("--novelty", help="Add an output with the number behind the unknown flag.")
    ] = False,
    plugins: Plugins = None,
) -> None:
    """Write the whole classifier as one ONNX file, which runs with onnxruntime alone."""
    from fewsight.classifier.file import read_classifier
    from fewsight.classifier.fitting import with_choices
    from fewsight.classifier.header import Choices
    from fewsight.export.export import export_onnx
    from fewsight.runtime.device import Runtime

    check_options(Choices, rejection_rate=rejection_rate or 0)
    fitted = read_classifier(classifier, Runtime.choose("cpu", "float32"))
    difference = export_onnx(with_choices(fitted, rejection_rate=rejection_rate), out, novelty)
    print(
        f"{out}: {out.stat().st_size / 1e6:.1f} MB; on trial images, probabilities differ by {difference:.1g} at most."
    )
