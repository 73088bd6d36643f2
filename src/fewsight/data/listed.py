"""Matching label files to the photos that they list, and deciding whether they or the subfolders give the classes."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from fewsight.core.errors import FewsightError, UsageError, counted, some
from fewsight.core.progress import log
from fewsight.data.archives import is_archive, unpacked
from fewsight.data.folders import Folder, LabelledFile, is_image, warn_skipped
from fewsight.data.label_files import ChosenColumns, LabelFile
from fewsight.data.names import split_named, text_key
from fewsight.data.tables import JSON_SUFFIXES, NoHeader, plain_heading

PathParts = tuple[str, ...]

_ABSOLUTE_PATH = re.compile(r"/|[A-Za-z]:/|\w+://")
_URL = re.compile(r"\w+://|/data/(upload|local-files)/")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio puts it before the name of a file that is uploaded
_TABLE_SUFFIXES = (".csv", ".tsv", *JSON_SUFFIXES)
_TOOL_FILE_STEMS = ("metadata", "_classes", "_annotations")  # Hugging Face's and Roboflow's; they override folders
_MAX_TABLES = 20  # a folder with more has a sidecar file for each photo, not label files


class Locator:
    """Finds the photos that a label file names, possibly by paths from another computer or a web tool.

    It tries each path as written, and then searches by file name below ``root``. If ``confined``, as for a label file
    in an archive, nothing outside ``root`` is ever read.
    """

    def __init__(self, root: Folder, confined: bool = False) -> None:
        self.root, self.confined = root, confined

    def locate(self, names: list[str], label_file: Path, place: str) -> list[Path]:
        """The file for each name. A name that is not found gets a path that does not exist, so reading it fails."""
        base, found = label_file.parent, {}
        claimed: dict[Path, str] = {}
        for name in dict.fromkeys(names):
            if path := self._as_typed(name, base) or self._in_archive(name):
                found[name], claimed[path] = path, name
        for name in (name for name in dict.fromkeys(names) if name not in found):
            path = self._by_name(name, label_file, place)
            # "b/1.jpg" is not "a/1.jpg", nor are two uploads of one name the same photo.
            if path and _key(claimed.setdefault(path, name)) != _key(name):
                raise FewsightError(
                    f"{place}: both {claimed[path]} and {name} could be {self.root.place_of(path)}. Give each photo's "
                    "path from the label file's folder."
                )
            found[name] = path or base / self._missing(name)
        return [found[name] for name in names]

    def _as_typed(self, name: str, base: Path) -> Path | None:
        for path in (base / name, base / name.replace("\\", "/")):
            plain = Path(os.path.normpath(path))
            allowed = not self.confined or plain.is_relative_to(self.root.path)
            if allowed and os.path.isfile(path):  # noqa: PTH113 (pathlib raises for a name that is too long)
                return plain if plain == path or plain.resolve() == path.resolve() else path
        return None

    def _in_archive(self, name: str) -> Path | None:
        """Resolve a path into an archive, as ``fewsight suggest`` writes them: /photos/unlabelled.zip/1.jpg."""
        path = Path(os.path.normpath(name))
        if self.confined or not path.is_absolute():
            return None
        return next((unpacked(each) / path.relative_to(each) for each in path.parents if is_archive(each)), None)

    def _missing(self, name: str) -> str:
        name = name.replace("\\", "/")
        return "/".join(part for part in name.split("/") if part not in ("", "..")) if self.confined else name

    def _by_name(self, name: str, label_file: Path, place: str) -> Path | None:
        typed, is_absolute = _parts(name), bool(_ABSOLUTE_PATH.match(name.replace("\\", "/")))
        if not typed:
            return None
        named = self._images.get(typed[-1].casefold()) or self._images.get(_UPLOAD_PREFIX.sub("", typed[-1]).casefold())
        split, ranks = split_named(label_file.stem), {}
        for path, parts in named or []:
            shared = _common_suffix_length(typed[:-1], parts[:-1])
            if is_absolute or shared == min(len(typed), len(parts)) - 1:
                ranks[path] = (
                    path.is_relative_to(label_file.parent),
                    shared,
                    split is not None and split in map(split_named, parts[:-1]),
                    typed[-1] in (parts[-1], text_key(path.stem)),
                    path.parent == label_file.parent.joinpath(*parts[len(parts) - 1 - shared : -1]),
                )
        best = [path for path, rank in ranks.items() if rank == max(ranks.values())]
        if len(best) > 1:
            raise FewsightError(
                f"{place}: {name} could be any of {some(map(self.root.place_of, best), 3)}. Give each photo's whole "
                "path, in a column that --path-column names."
            )
        return best[0] if best else None

    @cached_property
    def _images(self) -> dict[str, list[tuple[Path, PathParts]]]:
        """The images below ``root``, indexed by file name both with and without the extension."""
        images = defaultdict(list)
        for path in self.root.images:
            parts = tuple(map(text_key, path.relative_to(self.root.path).parts))
            for name in (path.name, path.stem):
                images[text_key(name).casefold()].append((path, parts))
        return images


@dataclass(frozen=True)
class Listing:
    """A label file's photos, and the split of each where the file has a column for it."""

    source: LabelFile
    columns: list[int]
    photos: list[LabelledFile]
    splits: list[str | None]
    unlabelled: list[str]

    @classmethod
    def of(cls, source: LabelFile, locator: Locator, columns: list[int] | None = None) -> "Listing":
        columns = columns or source.label_columns()
        rows = source.rows(columns)
        labelled = [row for row in rows if row.label]
        if not labelled:
            raise FewsightError(f"{source.place}: no photo has a label in {source.describe(columns)}.")
        paths = locator.locate([row.name for row in labelled], source.file, source.place)
        photos = [LabelledFile(r.name, path, text_key(r.label or "")) for r, path in zip(labelled, paths, strict=True)]
        return cls(source, columns, photos, [row.split for row in labelled], [r.name for r in rows if not r.label])

    def report(self) -> None:
        """Log anything in the file that its author may not have intended."""
        place, labels = self.source.place, {photo.label for photo in self.photos}
        base = self.source.file.parent
        typed = ((photo, text_key(str(base / photo.name.replace("\\", "/")))) for photo in self.photos)
        if moved := [photo for photo, path in typed if os.path.normpath(path) != text_key(str(photo.path))]:
            found = os.path.relpath(moved[0].path, base)
            log.info(f"{place}: matched {counted(len(moved), 'photo')} by name, such as {moved[0].name} to {found}.")
        if self.unlabelled:
            log.warning(
                f"{place}: skipped {counted(len(self.unlabelled), 'photo')} without a label: "
                f"{some(self.unlabelled, 3)}."
            )
        if joined := sorted(label for label in labels if _combines_labels(label, labels)):
            log.warning(f"{place}: these look like several labels, but each is one class: {some(map(repr, joined))}.")
        classes_of = Counter(path for path, _ in {(photo.path, photo.label) for photo in self.photos})
        if twice := dict.fromkeys(photo.name for photo in self.photos if classes_of[photo.path] > 1):
            log.warning(f"{place}: listed under more than one label: {some(twice, 3)}.")


def tables_in(folder: Folder) -> list[Path]:
    """The files that may be label files. Sidecar files, which are named after a photo, are excluded."""
    tables = [path for path in folder.files if path.suffix.lower() in _TABLE_SUFFIXES]
    if not tables or len(tables) > _MAX_TABLES:
        return []
    photos = {name for path in folder.files if is_image(path) for name in (path.stem, path.name)}
    return [path for path in tables if path.stem not in photos and "submission" not in path.stem.lower()]


def has_label_file(folder: Folder, chosen: ChosenColumns) -> bool:
    """Whether a table in this folder lists photos, or is too malformed to tell."""

    def lists_photos(file: Path) -> bool:
        try:
            return not LabelFile(file, file.name, chosen).is_predictions
        except FewsightError as error:
            return not isinstance(error, NoHeader)

    return any(map(lists_photos, tables_in(folder)))


def listings_in(folder: Folder, splits: list[Folder], chosen: ChosenColumns, confined: bool) -> list[Listing]:
    """The label files that give the folder's classes, or none if its subfolders do. Ambiguity is an error.

    Label files inside the ``splits`` folders are ignored here, and read with their split.
    """
    tables = list(_tables_near(folder, splits))
    if not tables:
        return []
    locator, has_classes = Locator(folder, confined), any(map(_could_be_classes, splits or [folder]))
    certain: list[Listing] = []
    guessed: list[Listing] = []
    errors: dict[Path, FewsightError] = {}
    for file in tables:
        try:
            source = LabelFile(file, folder.place_of(file), chosen)
            if source.is_predictions:
                continue
            if source.named_labels():
                certain.append(_with_photos(Listing.of(source, locator)))
            elif has_classes:
                guessed += [_with_photos(Listing.of(source, locator, [n])) for n in source.possible_labels()]
            else:
                guessed.append(_with_photos(Listing.of(source, locator)))
        except FewsightError as error:
            errors[file] = error
    found = certain or guessed
    # Without a label file, nothing would give the classes, or not the ones that were asked for.
    needed = not found and not any(map(tables_in, splits)) and (bool(chosen.label) or not has_classes)
    for file, failure in errors.items():
        if isinstance(failure, NoHeader):
            if needed and file.suffix.lower() != ".json":
                raise failure
        elif needed:
            raise failure
        elif _is_meant_for_labels(file) and not isinstance(failure, UsageError) and split_named(file.stem) != "test":
            raise FewsightError(f"{failure} Fix it, or name the label file to use, or pass --label-column folder.")
        else:
            log.warning(f"Skipped {failure}")
    if not found or not has_classes or chosen.label:
        return found
    return found if _overrides_folders(found, folder, splits, guessed=not certain) else []


def merged(listings: list[Listing], folder: Folder) -> dict[str | None, list[LabelledFile]]:
    """The photos of all label files by split. It is an error if two files give one photo different labels."""
    first: dict[Path, tuple[Listing, str]] = {}
    parts: dict[str | None, list[LabelledFile]] = defaultdict(list)
    for listing in listings:
        listing.report()
        for (name, path, label), split in zip(listing.photos, listing.splits, strict=True):
            other, other_label = first.setdefault(path, (listing, label))
            if other is not listing and other_label != label:
                raise FewsightError(
                    f"{folder.place}: {other.source.place} calls {name} '{other_label}', but {listing.source.place} "
                    f"calls it '{label}'. Name the one label file to use, in place of the folder."
                )
            relative = _relative_parts(folder, path)
            split = (
                split or split_named(listing.source.file.stem) or (split_named(relative[0]) if relative[1:] else None)
            )
            parts[split].append(LabelledFile("/".join(relative) or name, path, label))
    warn_skipped(folder, (path for path in folder.images if path not in first), "that no label file lists", "image")
    return {split: list(dict.fromkeys(photos)) for split, photos in parts.items()}


def _tables_near(folder: Folder, splits: list[Folder]) -> Iterator[Path]:
    yield from tables_in(folder)
    for inner in folder.folders:
        if inner not in splits:
            yield from tables_in(inner)
            yield from (path for each in inner.folders for path in tables_in(each) if _is_tool_export(path))


def _could_be_classes(folder: Folder) -> bool:
    return sum(each.has_images for each in folder.folders) > 1


def _with_photos(listing: Listing) -> Listing:
    if not any(photo.path.is_file() for photo in listing.photos):
        names = some((photo.name for photo in listing.photos), 3)
        raise FewsightError(f"{listing.source.place}: none of the photos that it lists is there: {names}.")
    return listing


def _is_meant_for_labels(file: Path) -> bool:
    return _is_tool_export(file) or bool(re.search("label|annotation", file.stem, re.I) or split_named(file.stem))


def _overrides_folders(listings: list[Listing], folder: Folder, splits: list[Folder], guessed: bool) -> bool:
    """Whether the label files give the classes, in a folder whose subfolders could also be classes."""
    pairs = [_folders_and_labels(listing, folder, splits) for listing in listings]
    agree = [all(plain_heading(name) == plain_heading(label) for name, label in each) for each in pairs]
    if any(agree) if guessed else all(agree):
        return False
    listing, together = listings[agree.index(False)], set().union(*pairs)
    names, labels = ({plain_heading(pair[side]) for pair in together} for side in (0, 1))
    if not guessed and len(together) == len(names) == len(labels) and all(map(str.isdigit, labels)):
        log.warning(
            f"{folder.place}: the classes are the folders, and {listing.source.describe(listing.columns)} gives them "
            f"numbers. To use those, pass {listing.source.place}."
        )
        return False
    if not guessed and all(_is_tool_export(each.source.file) for each in listings):
        return True
    lists_most = 2 * sum(len(each.photos) for each in listings) >= len(folder.images)
    if not guessed and len(together) > len(names) and names.isdisjoint(labels) and lists_most:
        return True  # the labels cut across the folders, so those are days, cameras or batches
    heading = listing.source.table.headings[listing.columns[0]]
    use_labels = f"--label-column '{heading}'" if len(listing.columns) == 1 else f"{listing.source.place} itself"
    raise FewsightError(
        f"{folder.place}: the classes could be its folders ({some(sorted({name for name, _ in together}), 3)}) or "
        f"{listing.source.describe(listing.columns)}. Pass --label-column folder, or {use_labels}."
    )


def _folders_and_labels(listing: Listing, folder: Folder, splits: list[Folder]) -> set[tuple[str, str]]:
    """Each label, with the class that its photo's folder would give."""
    split_names = {each.name for each in splits}
    pairs = set()
    for photo in listing.photos:
        above = _relative_parts(folder, photo.path)[:-1]
        above = above[1:] if above and above[0] in split_names else above
        if above or photo.path.is_file():
            pairs.add((above[0] if above else "", photo.label))
    return pairs


def _relative_parts(folder: Folder, path: Path) -> tuple[str, ...]:
    return path.relative_to(folder.path).parts if path.is_relative_to(folder.path) else ()


def _is_tool_export(file: Path) -> bool:
    return file.name.lower().partition(".")[0] in _TOOL_FILE_STEMS


def _combines_labels(label: str, labels: set[str]) -> bool:
    parts = re.split(r"\s*[,;|\s]\s*", label)
    return len(parts) > 1 and labels.issuperset(parts)


def _parts(name: str) -> PathParts:
    if _URL.match(name):
        name = unquote(name.partition("?d=")[2] or name.partition("?")[0])
    return tuple(text_key(part) for part in name.replace("\\", "/").split("/") if part not in ("", "."))


def _key(name: str) -> PathParts:
    return tuple(part.casefold() for part in _parts(name))


def _common_suffix_length(first: PathParts, second: PathParts) -> int:
    """The number of trailing components that two paths share."""
    pairs = zip(reversed(first), reversed(second), strict=False)
    return len(list(takewhile(lambda pair: pair[0].casefold() == pair[1].casefold(), pairs)))
