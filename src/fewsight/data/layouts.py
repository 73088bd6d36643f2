"""Working out how a folder is laid out: what wraps it, what its splits are, and what gives its classes."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

from fewsight.core.errors import FewsightError, UsageError, counted, some
from fewsight.core.progress import log
from fewsight.data.folders import ClassFiles, Folder, LabelledFile, classes_in, is_image, say_passed_over
from fewsight.data.label_files import ChosenColumns
from fewsight.data.listed import has_label_file, listings_in, merged, tables_in
from fewsight.data.names import SPLITS, split_named, text_key

WHOLE = "all"
Parts = dict[str, Callable[[], ClassFiles]]
"""What lists each split, or what lists the ``WHOLE`` of data that has no splits."""

_BY_FOLDER, _BY_SUBFOLDER = "folder", "subfolder"
_IMAGE_FOLDERS = {"images", "imgs", "jpegimages"}
_COMPANION_FOLDERS = {"labels", "masks", "annotations", "segmentations", "thumbnails"}
_TABLE_LIKE = {".csv", ".tsv", ".json", ".jsonl", ".txt", ".xlsx", ".xls", ".ods", ".parquet"}
_PAPERWORK = ("readme", "license", "licence", "dataset.json")


@dataclass(frozen=True)
class LayoutReader:
    """``known`` are the ``text_key``s of the classes of a classifier that the photos are for, if there is one."""

    chosen: ChosenColumns
    known: Collection[str] = ()
    confined: bool = False

    def unwrapped(self, folder: Folder) -> Folder:
        """The folder inside any lone folders that only wrap it."""
        chain = [folder]
        while (lone := self._lone_folder(chain[-1])) and (lone.folders or tables_in(lone)):
            chain.append(lone)
        inner = next((each for each in reversed(chain) if self._has_classes(each)), folder)
        if inner is not folder:
            log.info(f"{folder.place}: reading {inner.place}, the only folder with images.")
            say_passed_over(
                folder, (p for p in folder.images if not p.is_relative_to(inner.path)), "beside it", "image"
            )
        elif chain[1:] and chain[1].folders:
            log.warning(
                f"{folder.place}: its lone folder '{chain[1].name}' is taken for one class. If the folders inside it "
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
            return {WHOLE: partial(_as_is, *listed.values())}
        if splits and not listed:
            others = (each.path for each in folder.folders if each not in splits.values() and each.has_images)
            say_passed_over(folder, others, "beside the splits", "folder")
        found: Parts = {**labelled, **{split: partial(_as_is, classes) for split, classes in listed.items()}}
        return {split: found[split] for split in SPLITS if split in found} or {WHOLE: partial(self._classes, folder)}

    def _split(self, folder: Folder) -> ClassFiles:
        # Archives often wrap a split in a second folder of its name. Any other lone folder is its one class.
        lone = self._lone_folder(folder)
        if lone and (split_named(lone.name) or (lone.name.lower() in _IMAGE_FOLDERS and lone.folders)):
            return self._split(lone)
        if listed := self._listed(folder, []):
            return ClassFiles.of(folder.path, folder.place, [row for part in listed.values() for row in part.rows])
        return self._classes(folder)

    def _listed(self, folder: Folder, splits: list[Folder]) -> dict[str, ClassFiles]:
        """The splits that label files give. Photos that are in none count as training photos."""
        if self.chosen.label in (_BY_FOLDER, _BY_SUBFOLDER):
            return {}
        listings = listings_in(folder, splits, self.chosen, self.confined)
        if not listings:
            return {}
        sources = some(listing.source.describe(listing.columns) for listing in listings)
        log.info(f"{folder.place}: the classes are from {sources}.")
        return by_split(merged(listings, folder), folder, folder.place)

    def _classes(self, folder: Folder) -> ClassFiles:
        if self.chosen.label not in (None, _BY_FOLDER, _BY_SUBFOLDER) or self.chosen.path:
            named = self.chosen.label or self.chosen.path
            raise UsageError(f"{folder.place}: no label file here lists photos and has a column '{named}'.")
        classes = classes_in(folder)
        say_passed_over(folder, filter(is_image, folder.files), "outside the class folders", "image")
        others = [path for path in folder.walk() if not is_image(path) and not path.name.lower().startswith(_PAPERWORK)]
        tables = [path for path in others if path.parent == folder.path and path.suffix.lower() in _TABLE_LIKE]
        say_passed_over(folder, tables, "and took the folders for the classes", "table")
        say_passed_over(folder, (path for path in others if path not in tables), "of other kinds than images")
        if self.chosen.label == _BY_SUBFOLDER:
            rows = [LabelledFile(name, path, text_key(path.parent.name)) for name, path, _ in classes.labelled()]
            return ClassFiles.of(folder.path, folder.place, rows)
        if self.chosen.label is None:
            _question_the_folders(folder)
        return classes

    def _lone_folder(self, folder: Folder) -> Folder | None:
        """The only folder that holds images, unless it is a known class, or a label file is beside it."""
        if len(folder.folders) > 1 and all(each.has_images for each in folder.folders[:2]):
            return None
        full = [each for each in folder.folders if each.has_images]
        if len(full) != 1 or text_key(full[0].name) in self.known:
            return None
        beside = [folder, *(each for each in folder.folders if each is not full[0])]
        if any(map(self._has_label_file, beside)):
            return None
        return None if full[0].name.lower() in SPLITS else full[0]

    def _has_label_file(self, folder: Folder) -> bool:
        return self.chosen.label not in (_BY_FOLDER, _BY_SUBFOLDER) and has_label_file(folder, self.chosen)

    def _has_classes(self, folder: Folder) -> bool:
        """For a classifier that has classes, new names alone do not show that a folder's subfolders are classes."""
        names = [text_key(each.name) for each in folder.folders if each.has_images]
        if self._has_label_file(folder) or split_folders(folder):
            return True
        return any(name in self.known for name in names) if self.known else bool(names)


def split_folders(folder: Folder) -> dict[str, Folder]:
    """The folder's ``train``, ``val`` and ``test``; none for a plain folder of classes."""
    # Where two folders name one split, the plainer name wins.
    by_length = sorted(folder.folders, key=lambda each: -len(each.name))
    found = {split: each for each in by_length if (split := split_named(each.name))}
    others = [each for each in folder.folders if not split_named(each.name)]
    if not found or not others:
        return found
    # A class may be called "train" too. It holds images where a split holds folders, and so do its neighbours.
    if not any(each.folders or tables_in(each) for each in found.values()):
        return {}
    return found if sum(any(map(is_image, each.files)) for each in others) <= len(found) else {}


def by_split(photos: dict[str | None, list[LabelledFile]], folder: Folder, place: str) -> dict[str, ClassFiles]:
    rows = {split: photos.get(split, []) for split in SPLITS}
    rows["train"] = rows["train"] + photos.get(None, [])
    parts = {split: each for split, each in rows.items() if each}
    return {
        split: ClassFiles.of(folder.path, place if len(parts) == 1 else f"{place} ({split})", each)
        for split, each in parts.items()
    }


def _as_is(classes: ClassFiles) -> ClassFiles:
    return classes


def _question_the_folders(folder: Folder) -> None:
    """Stop or warn if the subfolders do not look like classes."""
    names = {each.name.lower() for each in folder.folders}
    if names & _IMAGE_FOLDERS and names & _COMPANION_FOLDERS:
        raise FewsightError(
            f"{folder.place}: its folders ({some(sorted(names))}) do not look like classes. Name the folder that holds "
            "the class folders, or a label file. If they are the classes, pass --label-column folder."
        )
    full = [each for each in folder.folders if each.has_images]
    inner = [{text_key(sub.name) for sub in each.folders if sub.has_images} for each in full]
    if len(full) > 1 and all(inner) and len(set.union(*inner)) > 1 and not any(map(split_named, set.union(*inner))):
        log.warning(
            f"{folder.place}: the classes are {counted(len(full), 'folder')} ({some((f.name for f in full), 3)}), each "
            f"with folders of its own ({some(sorted(set.union(*inner)), 3)}). If those are the classes, pass "
            "--label-column subfolder; if not, --label-column folder ends this warning."
        )
