"""The labelled photos in an uploaded zip or tar file."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

from fewsight.classifier.inputs import Photo, labelled_photos
from fewsight.core.errors import FewsightError
from fewsight.data.archives import ARCHIVE_NAME, unpacking
from fewsight.serve.refusal import Refusal

MOST_FILES = 5000
MOST_BYTES = 10**9


@contextmanager
def archived_photos(name: str, content: BinaryIO, known: Iterable[Any]) -> Iterator[tuple[list[Photo], list[Any]]]:
    """The photos and their labels, as ``fewsight fit`` would find them. The files last until the block ends."""
    if not (match := ARCHIVE_NAME.fullmatch(name)):
        raise Refusal(422, f"{name}: expected a .zip or .tar file of class folders.")
    with TemporaryDirectory(prefix="fewsight-") as folder:
        archive = Path(folder) / f"upload.{match[2]}"
        with archive.open("wb") as copy:
            shutil.copyfileobj(content, copy)
        try:
            with unpacking(archive, MOST_FILES, MOST_BYTES):
                yield labelled_photos(archive, known=known)
        except FewsightError as error:
            error.args = (str(error).replace(os.fspath(archive), name),)
            raise
