"""Reading classifiers of format version 1."""

from collections import defaultdict
from typing import Any

from fewsight.classifier.findings import contradictions_among
from fewsight.classifier.labels import from_json
from fewsight.classifier.photos import SIGNATURE, SKETCH, SupportPhoto
from fewsight.core.formats import Layout

# The first entry that a tensor's name starts with gives the types that it may have.
_TYPES = {
    f"photos/{SIGNATURE}": {"uint8"},
    f"photos/{SKETCH}": {"uint8"},
    "photos/": {"float16"},
    "thumbnails/lengths": {"int64"},
    "unknown/rows": {"int64"},
    "unknown/": {"float32"},
    "expert.regions/photos": {"int64"},
    "expert.head/": {"float16", "float32", "float64", "int64", "uint8", "bool"},
    "expert.": {"float16", "float32"},
}


def migrate(header: dict[str, Any]) -> dict[str, Any]:
    """Add the findings that follow from the old ones. Those knew photos by name, so a shared name gets no id."""
    try:
        return header | {"findings": _completed(header["findings"], header["photos"])}
    except (KeyError, TypeError, ValueError):
        return header  # it is damaged, and its validation will say where


def _completed(findings: dict[str, Any], photos: list[Any]) -> dict[str, Any]:
    by_name = defaultdict(list)
    for name, label, digest in photos:
        by_name[name].append(SupportPhoto(name, from_json(label), digest))

    def id_of(suspect: dict[str, Any]) -> str | None:
        ids = {photo.id for photo in by_name[suspect["name"]] if photo.label == from_json(suspect["label"])}
        return ids.pop() if len(ids) == 1 else None

    def photos_of(names: list[str]) -> list[SupportPhoto]:
        found = [photo for name in dict.fromkeys(names) for photo in by_name[name]]
        return found if len(found) == len(names) else []

    duplicates = [photos_of(names) for names in findings["duplicates"]]
    return findings | {
        "untested": [result["label"] for result in findings["classes"] if not result["tested"]],
        "fixed_camera": [],
        "copies": [],
        "duplicate_ids": [[photo.id for photo in group] for group in duplicates],
        "contradictions": contradictions_among(duplicates),
        "suspects": [suspect | {"id": id_of(suspect)} for suspect in findings["suspects"]],
    }


def misshapen(layout: Layout, photos: int, own_head: bool) -> str | None:
    """The name of a tensor whose type or rows cannot be right. Version 1's checksum covers neither.

    A user's ``own_head`` may keep a state of any type.
    """
    for name, (dtype, shape) in layout.items():
        types = next((types for start, types in _TYPES.items() if name.startswith(start)), None)
        if types and dtype not in types and not (own_head and name.startswith("expert.head/")):
            return name
        if name.startswith("photos/") and shape[:1] != (photos,):
            return name
    return None
