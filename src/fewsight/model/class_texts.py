"""From the classes' labels to the text vectors that a head reads."""

import re
from collections.abc import Sequence
from typing import Any

from fewsight.heads import ClassTexts, Head
from fewsight.model.encoders import Source
from fewsight.ops.vectors import unit


def plain_words(label: Any) -> str:
    """A label without its markup, as in "017.Cardinal", "hex_nut" and "HexNut"."""
    words = re.sub(r"^\d+[._]+(?=[^\W\d])", "", str(label))
    return re.sub(r"[\s_-]+|(?<=[a-z])(?=[A-Z])", " ", words)


def class_texts(source: Source, head: Head, labels: Sequence[Any]) -> ClassTexts:
    """Vectors [N, C]: each is the mean over the head's templates. The ``source`` must read text."""
    assert source.text_scale is not None
    names = [plain_words(label).strip().rstrip(".") for label in labels]
    vectors = source.embed_texts([template.replace("{}", name) for name in names for template in head.templates])
    return ClassTexts(unit(vectors.unflatten(0, (len(names), -1)).mean(1)), source.text_scale)
