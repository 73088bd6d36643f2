"""Edits of classes: their names and their descriptions."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

from fewsight.classifier.draft import Draft
from fewsight.classifier.edits.base import with_gallery
from fewsight.classifier.errors import Conflict
from fewsight.classifier.experts import reads_names
from fewsight.classifier.labels import find_class, resolve_labels
from fewsight.classifier.presets import TEXT_BACKBONE
from fewsight.core.errors import UsageError, some
from fewsight.runtime.progress import log

_NEAR_MATCH = 0.8  # difflib's ratio


@dataclass(frozen=True)
class AddClass:
    """Make a class that has no photos yet."""

    label: Any

    def apply(self, draft: Draft) -> tuple[Draft, str]:
        label = _free_label(self.label, draft)
        return with_gallery(draft, draft.gallery, [*draft.all_classes, label]), f"add the class {label}"


@dataclass(frozen=True)
class RenameClass:
    """Give a class a label that no other has."""

    label: Any
    new_label: Any

    def apply(self, draft: Draft) -> tuple[Draft, str]:
        old, new = find_class(self.label, draft.all_classes), _free_label(self.new_label, draft)
        entries = [entry._replace(label=new) if entry.label == old else entry for entry in draft.gallery.entries]
        classes = [new if label == old else label for label in draft.all_classes]
        descriptions = {new if label == old else label: text for label, text in draft.descriptions.items()}
        draft = replace(draft, descriptions=descriptions)
        return with_gallery(draft, draft.gallery.rebuilt(entries), classes), f"rename {old} to {new}"


@dataclass(frozen=True)
class RemoveClass:
    """Remove a class and its photos."""

    label: Any

    def apply(self, draft: Draft) -> tuple[Draft, str]:
        gone = find_class(self.label, draft.all_classes)
        gallery = draft.gallery.rebuilt([entry for entry in draft.gallery.entries if entry.label != gone])
        classes = [label for label in draft.all_classes if label != gone]
        return with_gallery(draft, gallery, classes), f"remove the class {gone}"


@dataclass(frozen=True)
class Describe:
    """Give classes, new or not, words to be read in place of their names. Several for one class are joined."""

    descriptions: Sequence[tuple[Any, str]] = ()

    def check(self, draft: Draft) -> None:
        """What can be refused before any photo is opened."""
        for label, text in self.descriptions:
            if not isinstance(text, str) or not text.strip():
                raise UsageError(f"The description of {resolve_labels([label], [])[0]!r} must be some words.")
        if self.descriptions and draft.choices.one_class:
            raise UsageError("A one-class classifier compares photos only, so it takes no description.")
        if self.descriptions and not reads_names(draft.choices.head):
            raise UsageError(f"The head '{draft.choices.head}' does not read descriptions. Use the head 'auto'.")
        if self.descriptions and draft.text_reader is None:
            raise UsageError(
                f"{some(source.name for source in draft.sources)} cannot read text, so it cannot use a description. "
                f"Fit with the preset 'best', or with a SigLIP or CLIP model and its tokenizer, as in {TEXT_BACKBONE}."
            )

    def apply(self, draft: Draft) -> tuple[Draft, str]:
        self.check(draft)
        classes, texts = draft.all_classes, defaultdict(list)
        labels = resolve_labels([label for label, _ in self.descriptions], classes)
        for label, (_, text) in zip(labels, self.descriptions, strict=True):
            texts[label].append(text.strip())
        spellings = {str(label).casefold(): label for label in classes}
        for label in texts:
            if label not in classes and (near := get_close_matches(str(label).casefold(), spellings, 1, _NEAR_MATCH)):
                log.warning(
                    f"{label!r} is described as a new class with no photos. Did you mean {spellings[near[0]]!r}?"
                )
        descriptions = {**draft.descriptions, **{label: ", ".join(own) for label, own in texts.items()}}
        if descriptions == draft.descriptions:
            return draft, ""
        described = replace(draft, descriptions=descriptions)
        return with_gallery(described, draft.gallery, [*classes, *texts]), f"describe {some(map(str, texts))}"


@dataclass(frozen=True)
class RemoveDescription:
    """Let a class's name stand for it again."""

    label: Any

    def apply(self, draft: Draft) -> tuple[Draft, str]:
        label = find_class(self.label, draft.all_classes)
        if label not in draft.descriptions:
            return draft, ""
        others = {other: text for other, text in draft.descriptions.items() if other != label}
        return replace(draft, descriptions=others), f"remove the description of {label}"


def _free_label(label: Any, draft: Draft) -> Any:
    (free,) = resolve_labels([label], draft.all_classes)
    if free in draft.all_classes:
        raise Conflict(f"There is already a class {free!r}.")
    return free
