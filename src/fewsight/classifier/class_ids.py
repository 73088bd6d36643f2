"""Ids that follow classes through renames, so that a request made before a rename still reaches its class."""

import secrets
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from fewsight.classifier.draft import Draft


def follow_classes(ids: Mapping[Any, str], old: Draft | None, new: Draft) -> dict[Any, str]:
    """The id of each label, once ``old`` has become ``new``. A removed class keeps its id, in case that is undone.

    A class counts as renamed if its label has gone and a new label has exactly its photos. That needs no record of
    the edit, and so it also holds for an undo and for what another program did.
    """
    followed, classes = dict(ids), new.all_classes
    before = set(old.all_classes if old else ())
    if old and (gone := before.difference(classes)):
        arrivals = _by_photos(new, set(classes) - before)
        for photos, labels in _by_photos(old, gone).items():
            if len(labels) == len(arrivals[photos]) == 1:
                followed[arrivals[photos][0]] = followed.pop(labels[0])
    return followed | {label: secrets.token_hex(6) for label in classes if label not in followed}


def _by_photos(draft: Draft, labels: set[Any]) -> defaultdict[frozenset[str], list[Any]]:
    photos, classes = defaultdict(set), defaultdict(list)
    for entry in draft.gallery.entries:
        photos[entry.label].add(entry.id)
    for label in labels:
        classes[frozenset(photos[label])].append(label)
    return classes
