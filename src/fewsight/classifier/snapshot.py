"""A classifier at one moment of its editing."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from fewsight.classifier.class_ids import follow_classes
from fewsight.classifier.draft import Draft
from fewsight.classifier.errors import Conflict, NotFound
from fewsight.classifier.fitted import Fitted
from fewsight.classifier.history import Change


@dataclass(frozen=True, kw_only=True)
class History:
    """The changes that can be undone and redone, each with the latest last. ``end`` says why no earlier one can."""

    done: tuple[Change, ...] = ()
    undone: tuple[Change, ...] = ()
    end: str


@dataclass(frozen=True)
class Snapshot:
    """It never changes, so any thread may read it. ``class_ids`` are by label."""

    classifier: Draft
    class_ids: Mapping[Any, str]
    history: History
    revision: int = 0

    @classmethod
    def first(cls, classifier: Draft) -> Self:
        history = History(end="Changes from before fewsight was last started cannot be undone.")
        return cls(classifier, follow_classes({}, None, classifier), history)

    def followed_by(self, classifier: Draft, history: History) -> Self:
        class_ids = follow_classes(self.class_ids, self.classifier, classifier)
        return replace(self, classifier=classifier, class_ids=class_ids, history=history, revision=self.revision + 1)

    @property
    def fitted(self) -> Fitted:
        if not isinstance(self.classifier, Fitted):
            one_class = self.classifier.choices.one_class
            lack = "it needs at least two good photos" if one_class else "at least two classes need a photo each"
            raise Conflict(f"There is no classifier yet: {lack}.")
        return self.classifier

    def label_of(self, class_id: str) -> Any:
        if class_id in self._labels:
            return self._labels[class_id]
        for label, known in self.class_ids.items():
            if known == class_id:
                raise NotFound(f"The class {label!r} has been removed.")
        raise NotFound("That class is not known: it has been removed, or fewsight has been started again since.")

    def require_revision(self, revision: int | None, verb: str) -> None:
        """Refuse a caller who last saw another ``revision``, and so would undo or redo what they have not seen."""
        if revision is None or revision == self.revision:
            return
        if revision > self.revision:
            cause = "fewsight has been started again since you last saw the classifier"
        else:
            cause = "the classifier has changed since you last saw it"
        raise Conflict(f"Nothing was {verb}, because {cause}. {'' if self.history.done else self.history.end}".strip())

    @cached_property
    def names(self) -> frozenset[str]:
        """The classes' labels as text."""
        return frozenset(map(str, self.classifier.all_classes))

    @cached_property
    def _labels(self) -> dict[str, Any]:
        return {self.class_ids[label]: label for label in self.classifier.all_classes}
