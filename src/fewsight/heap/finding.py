"""The photos of a heap, without the copies that sorting it has made."""

import os
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path

from fewsight.classifier.inputs import Photo, loose_photos
from fewsight.core.errors import FewsightError, counted, some
from fewsight.data.sorted_folder import RECORD
from fewsight.runtime.progress import log


def heap_photos(paths: Iterable[str], outputs: Collection[Path] = ()) -> list[Photo]:
    """Each file once. Those in ``outputs`` are passed over, and so is a sorted folder that lies below a path."""
    real, is_sorted = cache(Path.resolve), cache(lambda folder: (folder / RECORD).exists())
    outputs = set(map(real, outputs))

    @cache
    def is_output(folder: Path, named: Path) -> bool:
        below = (each for each in (folder, *folder.parents) if named in each.parents)
        return any(map(is_sorted, below)) or not outputs.isdisjoint([real(folder), *real(folder).parents])

    photos: dict[tuple[Path, str], Photo] = {}
    passed_over = []
    for path in paths:
        for photo in loose_photos([path]):
            file = file_of(photo)
            if is_output(file.parent, Path(path)):
                passed_over.append(photo.name)
            else:
                photos.setdefault((real(file.parent), file.name), photo)
    if passed_over and not photos:
        raise FewsightError(
            f"All of these photos are in sorted folders already: {some(passed_over, 3)}. "
            "To sort them again, name their own folder, and a new one to sort into."
        )
    if passed_over:
        log.info(f"Passed over {counted(len(passed_over), 'photo')} in sorted folders, such as {passed_over[0]}.")
    return list(photos.values())


def file_of(photo: Photo) -> Path:
    assert isinstance(photo.image, str | os.PathLike)
    return Path(photo.image)
