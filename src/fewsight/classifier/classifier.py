"""The core behind the commands, the server and ``FewShotClassifier``: a classifier, its edits and its file."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from threading import RLock
from typing import Self

from fewsight.classifier.copies import with_sketches
from fewsight.classifier.edits import AddNegatives, AddPhotos, AddUnlabelled, Describe, Edit, describe_placing
from fewsight.classifier.file import fingerprint, locked, read_classifier, read_classifier_or_draft, write_classifier
from fewsight.classifier.fine_tuning import with_tuned_backbone
from fewsight.classifier.header import ClassifierConfig
from fewsight.classifier.history import Change, History, Snapshot, forget_change, recall_change, remember_change
from fewsight.classifier.labels import resolve_labels
from fewsight.classifier.model import FittedModel
from fewsight.classifier.multiclass.ensemble import ensemble_members, reads_names
from fewsight.classifier.multiclass.fitting import check_draft, check_labels, check_one_class, refit
from fewsight.classifier.training_data import TrainingData
from fewsight.classifier.turns import check_turns
from fewsight.core.device import Runtime
from fewsight.core.errors import Conflict, FewsightError, NotSaved, UsageError, printable
from fewsight.core.progress import log
from fewsight.models.loading import load_backbone

_MAX_UNDOS = 50
_NO_DESCRIPTIONS, _NO_UNLABELLED, _NO_NEGATIVES = Describe(), AddUnlabelled(), AddNegatives()
_IN_MEMORY = RLock()  # for classifiers that have no file to lock; a lock of their own could not be pickled


def empty_draft(backbones: Sequence[str], choices: ClassifierConfig, runtime: Runtime) -> TrainingData:
    check_turns(choices)
    if choices.one_class and (choices.head != "auto" or choices.framing == "centre"):
        raise UsageError("A one-class classifier compares the patches of whole photos, so it takes no head or framing.")
    sources = tuple(map(load_backbone, backbones))
    for source in sources:
        source.run_classifier_on(runtime)
    if reads_names(choices.head):
        ensemble_members(choices.head, sources)  # refuses a backbone that reads no text, before any photo is opened
    return TrainingData(sources=sources, choices=choices)


def fit_classifier(
    backbones: Sequence[str],
    choices: ClassifierConfig,
    photos: AddPhotos,
    runtime: Runtime,
    describe: Describe = _NO_DESCRIPTIONS,
    unlabelled: AddUnlabelled = _NO_UNLABELLED,
    negatives: AddNegatives = _NO_NEGATIVES,
) -> FittedModel:
    """A new classifier: an empty one, and its first edits."""
    labels = resolve_labels(photos.labels, [])
    if choices.one_class:
        check_one_class(labels, len(labels) + len(negatives.photos))
    else:
        check_labels(labels, resolve_labels([label for label, _ in describe.descriptions], set(labels)))
    draft = empty = empty_draft(backbones, choices, runtime)
    describe.check(empty)
    unlabelled.check(empty)
    negatives.check(empty)
    if choices.fine_tune:
        draft = with_tuned_backbone(empty, photos.photos, labels, photos.skip_unreadable)
    for edit in (photos, describe, unlabelled, negatives):
        draft, _ = edit.apply(draft)
    check_draft(draft)  # unreadable photos may have been skipped
    fitted = Snapshot.first(refit(draft, empty)).fitted
    fitted.warn_if_untrained()
    return fitted


def save_classifier(path: Path, classifier: TrainingData) -> None:
    """Replace the file, once any edit of it that is under way has ended."""
    with locked(path) if path.is_file() else nullcontext():
        write_classifier(path, classifier)


class Editor:
    """Holds a classifier in ``now`` and edits it. An edit is made whole or not at all.

    With a ``path``, each edit takes the file's lock, starts from what the file then holds, and is on disk before it
    shows. So any number of editors, in any number of processes, keep each other's edits.

    Args:
        classifier: What to start from.
        path: The file to keep it in, which need not exist yet.
        allow_drafts: Let an edit leave fewer than two classes with photos.
        remember: Keep the last change in the cache, from where a later process can undo it.
    """

    def __init__(
        self, classifier: TrainingData, path: Path | None = None, *, allow_drafts: bool = False, remember: bool = False
    ) -> None:
        self.now = Snapshot.first(classifier)
        self.path, self.allow_drafts, self.remember = path, allow_drafts, remember
        self._fingerprint: str | None = None

    @classmethod
    def open(cls, path: Path, runtime: Runtime, *, allow_drafts: bool = False, remember: bool = False) -> Self:
        seen = fingerprint(path)  # before reading, so that a write meanwhile is noticed
        read = read_classifier_or_draft if allow_drafts else read_classifier
        editor = cls(read(path, runtime), path, allow_drafts=allow_drafts, remember=remember)
        editor._fingerprint = seen
        return editor

    @property
    def stale(self) -> bool:
        """Whether another program has written the file since this editor last read or wrote it."""
        return self.path is not None and fingerprint(self.path) not in (None, self._fingerprint)

    def refresh(self) -> Snapshot:
        """Take up what another program has written to the file. Changes from before that can no longer be undone."""
        if self.path and self.stale:
            seen, sources = fingerprint(self.path), self.now.classifier.sources
            read = read_classifier_or_draft if self.allow_drafts else read_classifier
            history = History(end="Another program has changed the file, so earlier changes cannot be undone.")
            self.now = self.now.followed_by(read(self.path, sources[0].encoder.runtime, sources), history)
            self._fingerprint = seen
        return self.now

    def edit(self, edits: Sequence[Edit], in_full: bool = False) -> Snapshot:
        """Apply the edits in order, as one change, and fit again as far as that is needed, or else ``in_full``."""
        return self.edit_as_planned(lambda _: edits, in_full=in_full)

    def edit_as_planned(
        self, plan: Callable[[Snapshot], Sequence[Edit]], continuing: int | None = None, in_full: bool = False
    ) -> Snapshot:
        """The same for edits that depend on the classifier, which cannot change between the plan and the edits.

        Photos that come in batches are undone together: if the revision ``continuing`` is still the latest, the edits
        join the change that led to it. Both must only add photos.
        """
        with self._locked() as now:
            draft = start = replace(now.classifier.as_draft(), gallery=with_sketches(now.classifier.gallery))
            descriptions = []
            for edit in plan(now):
                draft, description = edit.apply(draft)
                if description:
                    descriptions.append(description)
            if in_full:
                descriptions.append("fit again in full")
            if not descriptions:
                return now
            description, done, end = ", then ".join(descriptions), now.history.done, now.history.end
            if continuing == now.revision and done:
                start, done = done[-1].revert(start), done[:-1]
                description = describe_placing(start.gallery, draft.gallery) or description
            if len(done) == _MAX_UNDOS:
                done, end = done[1:], f"Only the last {_MAX_UNDOS} changes can be undone."
            change = Change.between(start, draft, description)
            self._commit(draft, History(done=(*done, change), end=end), in_full)
            if self.path and self.remember:
                _try_to_remember(self.path, change)
            return self.now

    def undo(self, revision: int | None = None) -> Snapshot:
        """Undo the last change; with a ``revision``, only if that is still the latest."""
        with self._locked() as now:
            now.require_revision(revision, "undone")
            history = now.history
            change = history.done[-1] if history.done else None
            if self.path and self.remember:
                change = change or recall_change(self.path)
            if change is None:
                raise Conflict("There is nothing to undo." + ("" if self.remember else f" {history.end}"))
            draft, opposite = change.reversal(now.classifier.as_draft())
            self._commit(draft, replace(history, done=history.done[:-1], undone=(*history.undone, opposite)))
            if self.path and self.remember:
                forget_change(self.path)
            log.info(printable(f"Undone: {change.description}."))
            return self.now

    def redo(self, revision: int | None = None) -> Snapshot:
        """Make the last undone change again. Only changes to classes and their labelled photos can be redone."""
        with self._locked() as now:
            now.require_revision(revision, "redone")
            history = now.history
            if not history.undone:
                raise Conflict("There is nothing to redo.")
            draft, opposite = history.undone[-1].reversal(now.classifier.as_draft())
            self._commit(draft, replace(history, done=(*history.done, opposite), undone=history.undone[:-1]))
            return self.now

    def change_backbones(self, backbones: Sequence[str], runtime: Runtime) -> Snapshot:
        """Keep the classes, and take other backbones. Photos would have to be embedded again, so there may be none."""
        with self._locked() as now:
            old = now.classifier.as_draft()
            if [source.name for source in old.sources] == list(backbones):
                return now
            if old.gallery.entries or old.unlabelled.entries or old.negatives.entries:
                raise Conflict(
                    "The backbone can be changed only while there are no photos, since the classifier does not keep "
                    "the images. Start a new classifier, and add them there."
                )
            draft = replace(old, sources=empty_draft(backbones, old.choices, runtime).sources, text_vectors={})
            if draft.descriptions and draft.text_reader is None:
                raise Conflict("That backbone cannot read text. Remove the classes' descriptions first.")
            self._commit(draft, History(end="The backbone has been changed, so earlier changes cannot be undone."))
            return self.now

    @contextmanager
    def _locked(self) -> Iterator[Snapshot]:
        with locked(self.path) if self.path else _IN_MEMORY:
            yield self.refresh()

    def _commit(self, draft: TrainingData, history: History, in_full: bool = False) -> None:
        if not self.allow_drafts:
            check_draft(draft)
        previous = self.now.classifier
        same_backbones = [source.name for source in draft.sources] == [source.name for source in previous.sources]
        classifier = refit(draft, previous if same_backbones and not in_full else draft)
        if self.path:
            try:
                write_classifier(self.path, classifier)
            except FewsightError as error:
                raise NotSaved(f"The change was not made. {error}") from error
            self._fingerprint = fingerprint(self.path)
        self.now = self.now.followed_by(classifier, history)


def _try_to_remember(path: Path, change: Change) -> None:
    """The change is already made, so a cache that cannot be written must not make it look failed."""
    try:
        remember_change(path, change)
    except FewsightError as error:
        log.warning(f"This change cannot be undone later. {error}")
