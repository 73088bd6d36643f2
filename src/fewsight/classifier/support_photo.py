"""How a labelled photo is known, in a gallery and in a file."""

from typing import Any, NamedTuple

SIGNATURE, SKETCH = "signature", "sketch"


class SupportPhoto(NamedTuple):
    """One labelled photo. ``id`` is a digest of its pixels at the backbone's size."""

    name: str
    label: Any
    id: str
