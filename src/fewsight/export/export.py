"""Writing an ONNX file, once it has been seen to answer as the classifier does."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from fewsight.classifier.experts import experts_for
from fewsight.classifier.experts.named_head import NamedHead
from fewsight.classifier.fitted import Fitted
from fewsight.classifier.gallery import SIGNATURE
from fewsight.core.errors import FewsightError, require_extra
from fewsight.core.files import require_writable, write_bytes
from fewsight.export.graph import WholeClassifier, trace
from fewsight.export.session import open_session
from fewsight.runtime.device import Runtime
from fewsight.runtime.progress import log

TOLERANCE = 0.02
_MOST_BYTES = 2**31 - 2**26  # ONNX's limit for one file, less room for the graph
_TRIALS = ((1, 301, 187), (2, 24, 40), (5, 240, 320))  # batch, height, width
_BORDERLINE = 0.005  # of novelty; so near the threshold, rounding may flip the flag


def export_onnx(fitted: Fitted, path: Path, novelty: bool = False) -> float:
    """Write the file, and give the largest difference in a probability that its check found."""
    require_extra("onnx", "Exporting", "onnx", "onnxscript", "onnxruntime")
    _check_destination(path)
    if fitted.pixel_rule.window:
        log.warning(
            "This classifier was fitted on images of more than 8 bits, and the ONNX file takes 8. `fewsight predict` "
            "and `fewsight serve` convert them. Your own program must follow the rule in the metadata 'pixel_rule'."
        )
    with _on_the_cpu(fitted) as plain:
        whole = WholeClassifier(plain, novelty)
        _require_exportable(whole)
        log.info("Tracing the classifier. This can take a minute.")
        try:
            content = trace(whole)
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0][:300]
            raise _refusal(plain, f"it uses an operation that cannot be traced ({cause})") from error
        difference = _check(whole, content)
    write_bytes(path, content)
    return difference


def _check_destination(path: Path) -> None:
    if path.is_dir() or (path.exists() and path.suffix.lower() != ".onnx" and path.stat().st_size):
        raise FewsightError(f"{path}: this exists and is not an .onnx file, so it is left alone.")
    require_writable(path)


@contextmanager
def _on_the_cpu(fitted: Fitted) -> Iterator[Fitted]:
    """The classifier in float32, as the file will be."""
    sources, runtimes = fitted.sources, [source.encoder.runtime for source in fitted.sources]
    for source in sources:
        source.encoder.run_on(Runtime.choose("cpu", "float32"))
    try:
        yield replace(
            fitted, experts=[e for e in experts_for(fitted.choices.head, sources) if e.name in fitted.weights]
        )
    finally:
        for source, runtime in zip(sources, runtimes, strict=True):
            (source.trained or source.encoder).run_on(runtime)


def _require_exportable(whole: WholeClassifier) -> None:
    fitted = whole.fitted
    if any(isinstance(expert, NamedHead) and expert.head.traits.transductive for expert in fitted.experts):
        raise _refusal(fitted, "it is transductive, so a photo's answer would depend on the others in its batch")
    tensors = [*whole.parameters(), whole.known, *(t for e in whole.experts for t in fitted.states[e.name].values())]
    if (size := sum(tensor.nbytes for tensor in tensors)) > _MOST_BYTES:
        raise _refusal(fitted, f"it takes {size / 2**30:.1f} GiB, and one ONNX file holds under 2")


@torch.no_grad()
def _check(whole: WholeClassifier, content: bytes) -> float:
    fitted, largest = whole.fitted, 0.0
    batches = list(_trial_batches(fitted))
    try:
        session = open_session(content)
        outputs = [session.run(None, {"image": np.array(batch)}) for batch in batches]
    except Exception as error:  # onnxruntime's errors have no common base
        raise _refusal(fitted, f"onnxruntime cannot run it ({str(error)[:300]})") from error
    for batch, (probabilities, unknown, *_) in zip(batches, outputs, strict=True):
        queries = fitted.embed([fitted.squares(picture, [fitted.framing]) for picture in batch])
        answers = fitted.answer(queries, fitted.choices.rejection_rate)
        difference = float(np.abs(probabilities - [answer.probabilities for answer in answers]).max())
        if not difference <= TOLERANCE:
            raise _refusal(fitted, f"its probabilities would differ by {difference:.3f}, over the limit of {TOLERANCE}")
        clear = [abs(answer.novelty - whole.threshold) > _BORDERLINE for answer in answers]
        if (unknown != [answer.unknown for answer in answers])[clear].any():
            raise _refusal(fitted, "it would flag other photos as unknown")
        largest = max(largest, difference)
    return largest


def _trial_batches(fitted: Fitted) -> Iterator[list[Image.Image]]:
    """Labelled photos, as far as the file keeps them, at several sizes; and noise, which should be unknown."""
    gallery, random = fitted.gallery, np.random.default_rng(0)

    def picture(row: int) -> Image.Image:
        thumbnail = gallery.thumbnails.get(gallery.entries[row].id)
        if thumbnail:
            return Image.open(io.BytesIO(thumbnail), formats=["JPEG"]).convert("RGB")
        return Image.fromarray(gallery.tensors[SIGNATURE][row].numpy())

    for count, height, width in _TRIALS:
        pictures = [
            Image.fromarray(noise) for noise in random.integers(256, size=(count, height, width, 3), dtype=np.uint8)
        ]
        if gallery.entries:
            rows = random.integers(len(gallery.entries), size=count - 1 if count > 2 else count)
            pictures[: len(rows)] = [picture(row).resize((width, height)) for row in rows]
        yield pictures


def _refusal(fitted: Fitted, reason: str) -> FewsightError:
    return FewsightError(f"The head '{fitted.choices.head}' on {fitted.source.name} cannot be exported: {reason}.")
