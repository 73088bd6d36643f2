"""The one way in for labelled images: a folder, an archive, a label file, or a data set in memory."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from fewsight.core.errors import FewsightError, UsageError
from fewsight.core.progress import log
from fewsight.data import live
from fewsight.data.archives import is_archive, stamp_of, unpacked
from fewsight.data.folders import ClassFiles, Folder, LabelledFile, is_image
from fewsight.data.label_files import ChosenColumns, LabelFile
from fewsight.data.layouts import WHOLE, LayoutReader, Parts, by_split
from fewsight.data.listed import Listing
from fewsight.data.locating import Locator
from fewsight.data.names import SPLITS, split_named, text_key

DataLike = Any
"""A path, a torch or Hugging Face data set, a mapping from splits to those, or a ``LabelledData``."""

_OTHER_FILES = {
    **dict.fromkeys((".xlsx", ".xls", ".ods", ".numbers"), "Save the sheet as 'CSV UTF-8'"),
    **dict.fromkeys((".rar", ".7z"), "Unpack it, and name the folder"),
    ".parquet": "Open it with Hugging Face's `datasets`, and pass that in Python",
}


@dataclass(frozen=True)
class LabelledData:
    """Labelled images, in splits or as a whole. Each part is listed when it is first asked for.

    ``name`` is for messages and records. The files are below ``folder``, or named by a label file in it.
    """

    name: str
    folder: Path
    parts: Parts
    source_stamp: str | None = None
    _listed: dict[str, ClassFiles] = field(default_factory=dict, repr=False)

    @property
    def splits(self) -> list[str]:
        """Those of train, val and test that have labels; none if the data is not split."""
        return [split for split in self.parts if split != WHOLE]

    def classes(self, split: str = WHOLE) -> ClassFiles:
        if split not in self.parts:
            raise FewsightError(
                f"{self.name}: there is no '{split}' split with labels, only {' and '.join(self.parts)}."
            )
        if split not in self._listed:
            classes = self.parts[split]()
            stamp = self.source_stamp and f"{self.source_stamp} {split}"
            self._listed[split] = replace(classes, source_stamp=stamp) if stamp else classes
        return self._listed[split]

    def __str__(self) -> str:
        return self.name


def open_data(
    data: DataLike, label_column: str | None = None, path_column: str | None = None, known: Iterable[Any] = ()
) -> LabelledData:
    """Work out how the data is laid out, and say what was passed over. It stops where the layout is ambiguous.

    ``known`` are the classes of the classifier that the images are for, which tell a class from a wrapping folder.
    """
    if isinstance(data, LabelledData):
        return data
    chosen = ChosenColumns(label_column, path_column)
    if not isinstance(data, str | os.PathLike):
        return LabelledData(live.describe(data), live.scratch_folder(), _live_parts(data, chosen))
    source = Path(data)
    if not source.exists():
        raise FewsightError(f"{source}: there is no such folder or CSV file, nor an archive.")
    archive = is_archive(source)
    if source.is_file() and not archive:
        return LabelledData(str(source), source.parent, _label_file_parts(source, chosen))
    reader = LayoutReader(chosen, {text_key(str(label)) for label in known}, confined=archive)
    folder = reader.unwrapped(Folder(unpacked(source) if archive else source, str(source)))
    return LabelledData(str(source), folder.path, reader.parts(folder), stamp_of(source) if archive else None)


def _live_parts(data: Any, chosen: ChosenColumns) -> Parts:
    def classes_of(dataset: Any, place: str) -> ClassFiles:
        if isinstance(dataset, str | os.PathLike):
            return open_data(dataset, chosen.label, chosen.path).classes()
        return live.live_classes(dataset, place, chosen)

    name, parts = live.describe(data), Parts()
    if not isinstance(data, Mapping):
        return {WHOLE: partial(classes_of, data, name)}
    for key, dataset in data.items():
        split = split_named(str(key))
        if split is None or split in parts or live.lacks_labels(dataset, chosen):
            log.warning(f"{name}: passed over '{key}', which is no labelled train, val or test split.")
        else:
            parts[split] = partial(classes_of, dataset, f"{name}['{key}']")
    if not parts:
        raise UsageError(f"{name}: expected data sets under the keys 'train', 'val' and 'test'.")
    # Hugging Face calls a data set without splits "train".
    return {WHOLE: parts["train"]} if list(parts) == ["train"] else {s: parts[s] for s in SPLITS if s in parts}


def _label_file_parts(file: Path, chosen: ChosenColumns) -> Parts:
    if is_image(file):
        raise UsageError(f"{file}: this is one image. Expected a folder of class folders, a label file or an archive.")
    if advice := _OTHER_FILES.get(file.suffix.lower()):
        raise FewsightError(f"{file}: this kind of file is not read. {advice}.")
    folder = Folder(file.parent)
    listing = Listing.of(LabelFile(file, str(file), chosen), Locator(folder))
    log.info(f"{file}: the classes are from {listing.source.describe(listing.columns)}.")
    listing.report()
    photos: dict[str | None, list[LabelledFile]] = defaultdict(list)
    for photo, split in zip(listing.photos, listing.splits, strict=True):
        photos[split].append(photo)
    splits = by_split(photos, folder, str(file)) if len(photos) > 1 else {}
    whole = ClassFiles.of(folder.path, str(file), listing.photos)
    return {split: partial(splits.__getitem__, split) for split in splits} | {WHOLE: lambda: whole}
