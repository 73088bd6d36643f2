"""Text that looks the same is the same: macOS stores "é" as two characters, where a keyboard types one.

The names that people give to the parts of a data set.

The names that ``fewsight sort`` keeps for itself in the folder that it fills.
"""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

# A space that does not break is a space. Soft hyphens, zero-width spaces and direction marks are not seen at all.
_AS_SEEN = {0xA0: " ", 0x202F: " "} | dict.fromkeys((0xAD, 0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF), "")
SPLITS = ("train", "val", "test")
_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_FILLERS = {"set", "data", "dataset", "split", "images", "imgs", "img", "photos", "seg", "labels", "label", "list"}
UNSURE, UNKNOWN = "_unsure", "_unknown"
LIST = "sorted.csv"
RECORD = ".fewsight-sort.json"


def text_key(text: str) -> str:
    """What two texts share if they look the same. Letter case still counts."""
    if text.isascii():
        return text.strip()
    return unicodedata.normalize("NFC", text.translate(_AS_SEEN)).strip()


def same_spelling(labels: Iterable[Any], known: Iterable[Any] = ()) -> list[Any]:
    """Each text as the ``known`` label that looks the same, or else as the first such label. Other types stay."""
    known = [label for label in known if isinstance(label, str)]
    exact, spellings = set(known), {text_key(label): label for label in reversed(known)}
    return [
        spellings.setdefault(text_key(label), label) if isinstance(label, str) and label not in exact else label
        for label in labels
    ]


def split_named(name: str) -> str | None:
    """The split that a folder, a file's stem or a cell names: "Training set" does, but "train station" does not."""
    words = [word for word in re.split(r"[\W_]+", name.lower()) if word and word not in _FILLERS]
    return _WORDS.get(words[0]) if len(words) == 1 else None
