"""The class that a request means. It names one by its id or by its label, in a body or a query, never in a path."""

from typing import Any

from fewsight.classifier.labels import Typed, find_class
from fewsight.classifier.snapshot import Snapshot
from fewsight.core.errors import printable
from fewsight.serve.refusal import Refusal

_LONGEST_CLASS_NAME = 200


def existing_class(now: Snapshot, label: str | None, class_id: str | None) -> Any:
    if class_id is not None and label is None:
        return now.label_of(class_id)
    if class_id is None and label is not None:
        return find_class(Typed(label), now.classifier.all_classes)
    raise Refusal(422, "Name the class by either its label or its class_id.")


def destination(now: Snapshot, label: str | None, class_id: str | None = None) -> Any:
    """A class, new or not. One that exists keeps any name that it has; the rules for names are only for new ones."""
    if label is None or class_id is not None:
        return existing_class(now, label, class_id)
    return Typed(label) if label in now.names else new_label(label)


def new_label(name: str) -> Typed:
    label = name.strip()
    if not 0 < len(label) <= _LONGEST_CLASS_NAME or printable(label) != label:
        raise Refusal(422, f"A class's name needs 1 to {_LONGEST_CLASS_NAME} characters, and no control characters.")
    return Typed(label)
