"""Names for the sorted folders and files, which stay valid and distinct on Linux, macOS and Windows."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import PurePath
from typing import Any

from fewsight.data.sorted_folder import LIST, UNKNOWN, UNSURE
from fewsight.data.text import text_key

_FORBIDDEN = re.compile(r'[<>:"/\\|?*\x00-\x1f\x7f\ud800-\udfff]|^[. ]+|[. ]+\Z')
_DEVICE = re.compile(r"(CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(COM|LPT)[0-9¹²³]) *(\.|\Z)", re.IGNORECASE)
_MOST_BYTES = 255


class Names:
    """Hands out the names in one folder. Two that differ only in case count as one, as on macOS and Windows."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(map(_folded, taken))
        self._tried: Counter[str] = Counter()  # so that 20,000 files called image.jpg are not each tried from 1

    def reserve(self, name: str) -> None:
        self._taken.add(_folded(name))

    def take(self, stem: str, suffix: str = "", is_free: Callable[[str], bool] = lambda name: True) -> str:
        """The name itself, or else "stem (2)", "stem (3)" and so on."""
        wanted = _folded(stem + suffix)
        while True:
            self._tried[wanted] += 1
            ending = suffix if self._tried[wanted] == 1 else f" ({self._tried[wanted]}){suffix}"
            name = _shortened(stem, _MOST_BYTES - len(os.fsencode(ending))) + ending
            if _folded(name) not in self._taken and is_free(name):
                self.reserve(name)
                return name


def folder_names(classes: Sequence[Any]) -> dict[Any, str]:
    """Each class's own folder. A label that is a safe name already has the first claim to it."""
    names, safe = Names([UNSURE, UNKNOWN, LIST]), {label: _safe(str(label)) for label in classes}
    return {label: names.take(safe[label]) for label in sorted(classes, key=lambda label: safe[label] != str(label))}


def is_plain(name: str) -> bool:
    """Whether it names something directly inside a folder."""
    return PurePath(name).name == name and name not in ("", "..") and "\0" not in name


def _safe(label: str) -> str:
    name = _FORBIDDEN.sub("_", label)
    name = _FORBIDDEN.sub("_", _shortened(name, _MOST_BYTES - 1))  # the cut may leave a dot at the end
    return f"_{name}" if not name or _DEVICE.match(name) else name


def _shortened(text: str, most_bytes: int) -> str:
    text = text[: max(0, most_bytes)]
    while text and len(os.fsencode(text)) > most_bytes:
        text = text[:-1]
    return text


def _folded(name: str) -> str:
    return text_key(name).casefold()
