"""Finding the photos that a label file names, which it may do as another computer or a web tool knew them."""

import os
import re
from collections import defaultdict
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from fewsight.core.errors import FewsightError, some
from fewsight.data.archives import is_archive, unpacked
from fewsight.data.folders import Folder
from fewsight.data.names import split_named, text_key

PathParts = tuple[str, ...]

_ELSEWHERE = re.compile(r"/|[A-Za-z]:/|\w+://")
_ADDRESS = re.compile(r"\w+://|/data/(upload|local-files)/")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio puts it before the name of a file that is uploaded


class Locator:
    """Looks for photos as they are typed, and then by their names among the images below ``root``.

    If ``confined``, as for an archive's label file, nothing outside ``root`` is ever read.
    """

    def __init__(self, root: Folder, confined: bool = False) -> None:
        self.root, self.confined = root, confined

    def locate(self, names: list[str], label_file: Path, place: str) -> list[Path]:
        """Each name's file. One that is not found gets a path that does not exist, so that reading it says so."""
        home, found = label_file.parent, {}
        claimed: dict[Path, str] = {}
        for name in dict.fromkeys(names):
            if path := self._as_typed(name, home) or self._in_archive(name):
                found[name], claimed[path] = path, name
        for name in (name for name in dict.fromkeys(names) if name not in found):
            path = self._by_name(name, label_file, place)
            # "b/1.jpg" is not "a/1.jpg", nor are two uploads of one name the same photo.
            if path and _key(claimed.setdefault(path, name)) != _key(name):
                raise FewsightError(
                    f"{place}: both {claimed[path]} and {name} could be {self.root.place_of(path)}. Give each photo's "
                    "path from the label file's folder."
                )
            found[name] = path or home / self._missing(name)
        return [found[name] for name in names]

    def _as_typed(self, name: str, home: Path) -> Path | None:
        for path in (home / name, home / name.replace("\\", "/")):
            plain = Path(os.path.normpath(path))
            allowed = not self.confined or plain.is_relative_to(self.root.path)
            if allowed and os.path.isfile(path):  # noqa: PTH113 (pathlib raises for a name that is too long)
                return plain if plain == path or plain.resolve() == path.resolve() else path
        return None

    def _in_archive(self, name: str) -> Path | None:
        """As ``fewsight suggest`` names a photo of a heap that came as an archive: /photos/heap.zip/1.jpg."""
        path = Path(os.path.normpath(name))
        if self.confined or not path.is_absolute():
            return None
        return next((unpacked(each) / path.relative_to(each) for each in path.parents if is_archive(each)), None)

    def _missing(self, name: str) -> str:
        name = name.replace("\\", "/")
        return "/".join(part for part in name.split("/") if part not in ("", "..")) if self.confined else name

    def _by_name(self, name: str, label_file: Path, place: str) -> Path | None:
        typed, elsewhere = _parts(name), bool(_ELSEWHERE.match(name.replace("\\", "/")))
        if not typed:
            return None
        named = self._images.get(typed[-1].casefold()) or self._images.get(_UPLOAD_PREFIX.sub("", typed[-1]).casefold())
        split, ranks = split_named(label_file.stem), {}
        for path, parts in named or []:
            shared = _shared_end(typed[:-1], parts[:-1])
            if elsewhere or shared == min(len(typed), len(parts)) - 1:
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
        """By name, and by name without the extension."""
        images = defaultdict(list)
        for path in self.root.images:
            parts = tuple(map(text_key, path.relative_to(self.root.path).parts))
            for name in (path.name, path.stem):
                images[text_key(name).casefold()].append((path, parts))
        return images


def _parts(name: str) -> PathParts:
    if _ADDRESS.match(name):
        name = unquote(name.partition("?d=")[2] or name.partition("?")[0])
    return tuple(text_key(part) for part in name.replace("\\", "/").split("/") if part not in ("", "."))


def _key(name: str) -> PathParts:
    return tuple(part.casefold() for part in _parts(name))


def _shared_end(first: PathParts, second: PathParts) -> int:
    """How many last folders two paths have in common."""
    pairs = zip(reversed(first), reversed(second), strict=False)
    return len(list(takewhile(lambda pair: pair[0].casefold() == pair[1].casefold(), pairs)))
