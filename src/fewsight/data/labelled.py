"""Opening labelled images from a folder, an archive, a label file or a data set in memory.

For a folder, this detects the layout: any wrapper folders, the splits, and whether subfolders or label files give the
classes.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from fewsight.core.errors import FewsightError, UsageError, counted, some
from fewsight.core.progress import log
from fewsight.data import live
from fewsight.data.archives import is_archive, stamp_of, unpacked
from fewsight.data.folders import ClassFiles, Folder, LabelledFile, classes_in, is_image, warn_skipped
from fewsight.data.label_files import ChosenColumns, LabelFile
from fewsight.data.listed import Listing, Locator, has_label_file, listings_in, merged, tables_in
from fewsight.data.names import SPLITS, split_named, text_key

DataLike = Any
"""A path, a torch or Hugging Face data set, a mapping from splits to those, or a ``LabelledData``."""
WHOLE = "all"
Parts = dict[str, Callable[[], ClassFiles]]
"""For each split, a function that lists its files. Data without splits has the one key ``WHOLE``."""

_UNSUPPORTED_FILES = {
    **dict.fromkeys((".xlsx", ".xls", ".ods", ".numbers"), "Save the sheet as 'CSV UTF-8'"),
    **dict.fromkeys((".rar", ".7z"), "Unpack it, and name the folder"),
    ".parquet": "Open it with Hugging Face's `datasets`, and pass that in Python",
}
_BY_FOLDER, _BY_SUBFOLDER = "folder", "subfolder"
_IMAGE_FOLDERS = {"images", "imgs", "jpegimages"}
_COMPANION_FOLDERS = {"labels", "masks", "annotations", "segmentations", "thumbnails"}
_TABLE_LIKE = {".csv", ".tsv", ".json", ".jsonl", ".txt", ".xlsx", ".xls", ".ods", ".parquet"}
_DOCUMENTATION_FILES = ("readme", "license", "licence", "dataset.json")


@dataclass(frozen=True)
class LabelledData:
    """Labelled images, in splits or as a whole. Each part is listed when it is first asked for.

    ``name`` is for messages and records. The files are below ``folder``, or listed by a label file in it.
    """

    name: str
    folder: Path
    parts: Parts
    source_stamp: str | None = None
    _listed: dict[str, ClassFiles] = field(default_factory=dict, repr=False)

    @property
    def splits(self) -> list[str]:
        """Which of train, val and test exist and have labels. Empty if the data is not split."""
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
    """Detect the data's layout, and warn about skipped files. An ambiguous layout is an error.

    ``known`` are the classes of the classifier that the images are for. They tell a class folder from a wrapper.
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
    reader = _LayoutReader(chosen, {text_key(str(label)) for label in known}, confined=archive)
    folder = reader.unwrapped(Folder(unpacked(source) if archive else source, str(source)))
    return LabelledData(str(source), folder.path, reader.parts(folder), stamp_of(source) if archive else None)


@dataclass(frozen=True)
class _LayoutReader:
    """Detects a folder's layout. ``known`` holds the ``text_key`` of each class of the target classifier, if any."""

    chosen: ChosenColumns
    known: Collection[str] = ()
    confined: bool = False

    def unwrapped(self, folder: Folder) -> Folder:
        """The data folder inside any wrapper folders."""
        chain = [folder]
        while (only := self._only_subfolder(chain[-1])) and (only.folders or tables_in(only)):
            chain.append(only)
        inner = next((each for each in reversed(chain) if self._has_classes(each)), folder)
        if inner is not folder:
            log.info(f"{folder.place}: reading {inner.place}, the only folder with images.")
            warn_skipped(folder, (p for p in folder.images if not p.is_relative_to(inner.path)), "beside it", "image")
        elif chain[1:] and chain[1].folders:
            log.warning(
                f"{folder.place}: its only folder '{chain[1].name}' is taken for one class. If the folders inside it "
                f"({some((each.name for each in chain[-1].folders), 3)}) are the classes, pass {chain[-1].place}."
            )
        return inner

    def parts(self, folder: Folder) -> Parts:
        splits = split_folders(folder)
        if any(text_key(each.name) in self.known for each in splits.values()):  # the classifier has a class "train"
            splits = {}
        listed = self._listed(folder, list(splits.values()))
        # A split of loose images, such as a contest's test photos, has no labels.
        labelled = {
            split: partial(self._split, each)
            for split, each in splits.items()
            if split not in listed and (each.folders or tables_in(each) or (split == "train" and not listed))
        }
        if len(listed) == 1 and not labelled:
            return {WHOLE: partial(_identity, *listed.values())}
        if splits and not listed:
            others = (each.path for each in folder.folders if each not in splits.values() and each.has_images)
            warn_skipped(folder, others, "beside the splits", "folder")
        found: Parts = {**labelled, **{split: partial(_identity, classes) for split, classes in listed.items()}}
        return {split: found[split] for split in SPLITS if split in found} or {WHOLE: partial(self._classes, folder)}

    def _split(self, folder: Folder) -> ClassFiles:
        # Archives often wrap a split in a second folder of its name. Any other single subfolder is a class.
        only = self._only_subfolder(folder)
        if only and (split_named(only.name) or (only.name.lower() in _IMAGE_FOLDERS and only.folders)):
            return self._split(only)
        if listed := self._listed(folder, []):
            return ClassFiles.of(folder.path, folder.place, [row for part in listed.values() for row in part.rows])
        return self._classes(folder)

    def _listed(self, folder: Folder, splits: list[Folder]) -> dict[str, ClassFiles]:
        """The splits that label files define. Photos without a split count as training photos."""
        if self.chosen.label in (_BY_FOLDER, _BY_SUBFOLDER):
            return {}
        listings = listings_in(folder, splits, self.chosen, self.confined)
        if not listings:
            return {}
        sources = some(listing.source.describe(listing.columns) for listing in listings)
        log.info(f"{folder.place}: the classes are from {sources}.")
        return _by_split(merged(listings, folder), folder, folder.place)

    def _classes(self, folder: Folder) -> ClassFiles:
        if self.chosen.label not in (None, _BY_FOLDER, _BY_SUBFOLDER) or self.chosen.path:
            named = self.chosen.label or self.chosen.path
            raise UsageError(f"{folder.place}: no label file here lists photos and has a column '{named}'.")
        classes = classes_in(folder)
        warn_skipped(folder, filter(is_image, folder.files), "outside the class folders", "image")
        others = [
            path
            for path in folder.walk()
            if not is_image(path) and not path.name.lower().startswith(_DOCUMENTATION_FILES)
        ]
        tables = [path for path in others if path.parent == folder.path and path.suffix.lower() in _TABLE_LIKE]
        warn_skipped(folder, tables, "and used the folders as classes", "table")
        warn_skipped(folder, (path for path in others if path not in tables), "not in an image format")
        if self.chosen.label == _BY_SUBFOLDER:
            rows = [LabelledFile(name, path, text_key(path.parent.name)) for name, path, _ in classes.labelled()]
            return ClassFiles.of(folder.path, folder.place, rows)
        if self.chosen.label is None:
            _check_class_folders(folder)
        return classes

    def _only_subfolder(self, folder: Folder) -> Folder | None:
        """The only folder that holds images, unless it is a known class, or a label file is beside it."""
        if len(folder.folders) > 1 and all(each.has_images for each in folder.folders[:2]):
            return None
        with_images = [each for each in folder.folders if each.has_images]
        if len(with_images) != 1 or text_key(with_images[0].name) in self.known:
            return None
        beside = [folder, *(each for each in folder.folders if each is not with_images[0])]
        if any(map(self._has_label_file, beside)):
            return None
        return None if with_images[0].name.lower() in SPLITS else with_images[0]

    def _has_label_file(self, folder: Folder) -> bool:
        return self.chosen.label not in (_BY_FOLDER, _BY_SUBFOLDER) and has_label_file(folder, self.chosen)

    def _has_classes(self, folder: Folder) -> bool:
        """Whether the folder holds classes. If classes are ``known``, a subfolder must have one of their names."""
        names = [text_key(each.name) for each in folder.folders if each.has_images]
        if self._has_label_file(folder) or split_folders(folder):
            return True
        return any(name in self.known for name in names) if self.known else bool(names)


def split_folders(folder: Folder) -> dict[str, Folder]:
    """The ``train``, ``val`` and ``test`` subfolders. Empty for a plain folder of classes."""
    # Where two folders name one split, the shorter name wins.
    by_length = sorted(folder.folders, key=lambda each: -len(each.name))
    found = {split: each for each in by_length if (split := split_named(each.name))}
    others = [each for each in folder.folders if not split_named(each.name)]
    if not found or not others:
        return found
    # A class may be called "train" too. Unlike a split, it holds images directly, as its siblings do.
    if not any(each.folders or tables_in(each) for each in found.values()):
        return {}
    return found if sum(any(map(is_image, each.files)) for each in others) <= len(found) else {}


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
            log.warning(f"{name}: skipped '{key}', which is not a labelled train, val or test split.")
        else:
            parts[split] = partial(classes_of, dataset, f"{name}['{key}']")
    if not parts:
        raise UsageError(f"{name}: expected data sets under the keys 'train', 'val' and 'test'.")
    # Hugging Face calls a data set without splits "train".
    return {WHOLE: parts["train"]} if list(parts) == ["train"] else {s: parts[s] for s in SPLITS if s in parts}


def _label_file_parts(file: Path, chosen: ChosenColumns) -> Parts:
    if is_image(file):
        raise UsageError(f"{file}: this is one image. Expected a folder of class folders, a label file or an archive.")
    if advice := _UNSUPPORTED_FILES.get(file.suffix.lower()):
        raise FewsightError(f"{file}: this kind of file is not read. {advice}.")
    folder = Folder(file.parent)
    listing = Listing.of(LabelFile(file, str(file), chosen), Locator(folder))
    log.info(f"{file}: the classes are from {listing.source.describe(listing.columns)}.")
    listing.report()
    photos: dict[str | None, list[LabelledFile]] = defaultdict(list)
    for photo, split in zip(listing.photos, listing.splits, strict=True):
        photos[split].append(photo)
    splits = _by_split(photos, folder, str(file)) if len(photos) > 1 else {}
    whole = ClassFiles.of(folder.path, str(file), listing.photos)
    return {split: partial(splits.__getitem__, split) for split in splits} | {WHOLE: lambda: whole}


def _by_split(photos: dict[str | None, list[LabelledFile]], folder: Folder, place: str) -> dict[str, ClassFiles]:
    rows = {split: photos.get(split, []) for split in SPLITS}
    rows["train"] = rows["train"] + photos.get(None, [])
    parts = {split: each for split, each in rows.items() if each}
    return {
        split: ClassFiles.of(folder.path, place if len(parts) == 1 else f"{place} ({split})", each)
        for split, each in parts.items()
    }


def _identity(classes: ClassFiles) -> ClassFiles:
    return classes


def _check_class_folders(folder: Folder) -> None:
    """Raise an error or warn if the subfolders do not look like classes."""
    names = {each.name.lower() for each in folder.folders}
    if names & _IMAGE_FOLDERS and names & _COMPANION_FOLDERS:
        raise FewsightError(
            f"{folder.place}: its folders ({some(sorted(names))}) do not look like classes. Name the folder that holds "
            "the class folders, or a label file. If they are the classes, pass --label-column folder."
        )
    outer = [each for each in folder.folders if each.has_images]
    inner = [{text_key(sub.name) for sub in each.folders if sub.has_images} for each in outer]
    inner_names = set().union(*inner)
    if len(outer) > 1 and all(inner) and len(inner_names) > 1 and not any(map(split_named, inner_names)):
        log.warning(
            f"{folder.place}: the classes are {counted(len(outer), 'folder')} ({some((f.name for f in outer), 3)}), "
            f"each with folders of its own ({some(sorted(inner_names), 3)}). If those are the classes, pass "
            "--label-column subfolder; if not, --label-column folder ends this warning."
        )
