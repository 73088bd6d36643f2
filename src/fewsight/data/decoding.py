"""Decoding many image files into one array, in worker processes.

For small images Pillow holds the GIL most of the time, so threads gain nothing. The workers run this module, which
does not import torch. Unlike those of ``multiprocessing``, they do not run the user's script again.
"""

import hashlib
import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO, NamedTuple

from fewsight.core.errors import FewsightError, counted
from fewsight.core.progress import log, track
from fewsight.core.recipe import Preprocessing
from fewsight.data.images import ImageError, decode_image, require_readable, to_square
from fewsight.data.pixel_rule import PixelRule

_IMAGES_PER_JOB = 8000
_BYTES_PER_JOB = 2**27
_MAX_ERRORS_SHOWN = 20
_MAX_WARNINGS_SHOWN = 5


class DecodedFile(NamedTuple):
    """A file's digest and warnings. An unreadable file has an empty digest, and the cause as its only warning."""

    digest: str
    warnings: list[str]


def decode_in_process(paths: Sequence[Path], preprocessing: Preprocessing, rule: PixelRule, out: BinaryIO) -> bytes:
    """Write each image's uint8 pixels [S, S, 3] to ``out`` in order, and return a digest of the files' content."""
    outcomes = []
    with track("Decoding", len(paths)) as advance:
        for outcome in _decode(paths, preprocessing, rule, out):
            outcomes.append(outcome)
            advance(1)
    return _digest(paths, outcomes)


def decode_in_workers(
    paths: Sequence[Path], size: int, preprocessing: Preprocessing, rule: PixelRule, out: Path, workers: int
) -> bytes:
    """Like ``decode_in_process``, but in parallel. ``size`` is the files' total size in bytes."""

    def run(rows: range) -> list[DecodedFile]:
        names = list(map(str, paths[rows.start : rows.stop]))
        job = [str(out), rows.start, preprocessing.model_dump(), rule.model_dump(), names]
        # Not joblib: its workers import modules from the current folder, which may be a data set. -P prevents that.
        done = subprocess.run([sys.executable, "-Pm", __name__], input=json.dumps(job).encode(), capture_output=True)
        if done.returncode:
            cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"status {done.returncode}"
            raise FewsightError(f"Decoding stopped between {paths[rows[0]]} and {paths[rows[-1]]}: {cause}.")
        return [DecodedFile(*outcome) for outcome in json.loads(done.stdout)]

    count = workers * (max(len(paths) // _IMAGES_PER_JOB, size // _BYTES_PER_JOB) // workers + 1)
    jobs = [range(len(paths) * number // count, len(paths) * (number + 1) // count) for number in range(count)]
    outcomes = []
    with ThreadPoolExecutor(workers) as pool, track("Decoding", len(paths)) as advance:
        for done in pool.map(run, filter(None, jobs)):
            outcomes += done
            advance(len(done))
    return _digest(paths, outcomes)


def _decode(
    paths: Sequence[Path], preprocessing: Preprocessing, rule: PixelRule, out: BinaryIO
) -> Iterator[DecodedFile]:
    for path in paths:
        pixels = bytes(3 * preprocessing.decoded_size**2)
        try:
            content = path.read_bytes()
            decoded = decode_image(path if path.suffix == ".npy" else content, path, preprocessing.decoded_size, rule)
            pixels = to_square(decoded.picture, preprocessing).tobytes()
            # If the pixels depend on the pixel rule, the digest must cover the rule as well as the file.
            digest = hashlib.sha256(content + rule.model_dump_json().encode() if decoded.depends_on_rule else content)
            outcome = DecodedFile(digest.hexdigest(), decoded.warnings)
        except OSError as error:
            outcome = DecodedFile("", [f"cannot be read: {error.strerror}"])
        except ImageError as error:
            outcome = DecodedFile("", [error.cause])
        out.write(pixels)
        yield outcome


def _digest(paths: Sequence[Path], outcomes: list[DecodedFile]) -> bytes:
    """The combined digest of all files. Raises an error if any is unreadable, and logs the warnings."""
    paired = list(zip(paths, outcomes, strict=True))
    digests = require_readable(
        [digest or ImageError(path, warnings[0]) for path, (digest, warnings) in paired], _MAX_ERRORS_SHOWN
    )
    warnings = [f"{path}: {warning}." for path, outcome in paired for warning in outcome.warnings]
    for warning in warnings[:_MAX_WARNINGS_SHOWN]:
        log.warning(warning)
    if rest := warnings[_MAX_WARNINGS_SHOWN:]:
        log.warning(f"{counted(len(rest), 'more such warning')} not shown.")
    return hashlib.sha256(bytes.fromhex("".join(digests))).digest()


def _run_worker() -> None:
    file, first_row, settings, rule, names = json.load(sys.stdin)
    preprocessing = Preprocessing(**settings)
    with Path(file).open("r+b") as out:
        out.seek(first_row * 3 * preprocessing.decoded_size**2)
        outcomes = list(_decode(list(map(Path, names)), preprocessing, PixelRule(**rule), out))
    json.dump(outcomes, sys.stdout)


if __name__ == "__main__":
    _run_worker()
