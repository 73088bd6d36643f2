"""What an edit is, and what all edits share.

Saying what an edit did to photos.

Edits that bring new photos.

The edit that brings photos of no class.

Edits of the photos that a classifier has.

Edits of classes: their names and their descriptions.

Edits of what a classifier's file holds beside its photos.

The edits that a classifier takes. The commands, the server and ``FewShotClassifier`` all use these.

An edit changes photos, labels or choices, and says what it did. ``Editor`` does the rest: locking, fitting, saving
and undoing. A label may be ``Typed``. A photo is named by its id, its name, or a path that ends in its name.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any, Protocol

from fewsight.classifier.embedding import Intake, embed_negatives, embed_unlabelled, take_in
from fewsight.classifier.gallery import Gallery
from fewsight.classifier.labels import find_class, resolve_labels, sorted_classes
from fewsight.classifier.multiclass.ensemble import reads_names
from fewsight.classifier.multiclass.fitting import check_one_class, check_size, with_choices
from fewsight.classifier.photos import Photo, SupportPhoto, rule_for
from fewsight.classifier.presets import TEXT_BACKBONE
from fewsight.classifier.training_data import TrainingData
from fewsight.core.errors import Conflict, FewsightError, NotFound, UsageError, counted, printable, some
from fewsight.core.progress import log


class Edit(Protocol):
    def apply(self, draft: TrainingData) -> tuple[TrainingData, str]:
        """The edited draft, and what was done, such as "rename nut to bolt". That is empty if nothing changed."""


def with_gallery(draft: TrainingData, gallery: Gallery, classes: Iterable[Any]) -> TrainingData:
    """A class stays until it is removed, so those of ``classes`` that have no photo are kept as empty ones."""
    empty = sorted_classes(set(classes) - set(gallery.classes))
    check_size(len(gallery.classes) + len(empty), len(gallery.entries))
    if draft.choices.one_class:
        check_one_class([*gallery.classes, *empty], len(gallery.entries) + len(draft.negatives.entries))
    remaining = {*gallery.classes, *empty}
    descriptions = {label: text for label, text in draft.descriptions.items() if label in remaining}
    return replace(draft, gallery=gallery, empty_classes=tuple(empty), descriptions=descriptions)


def placements(entries: list[SupportPhoto]) -> set[tuple[str, Any]]:
    return {(entry.id, entry.label) for entry in entries}


def describe_placing(old: Gallery, new: Gallery) -> str:
    """Which photos ``new`` has gained, and which it has in another class. Empty if there are none."""
    had, moves = placements(old.entries), _moves(old, new)
    moved_ids = {entry.id for entry in moves}
    added = [entry for entry in new.entries if (entry.id, entry.label) not in had and entry.id not in moved_ids]
    done = [f"add {counted(len(added), 'photo')} to {classes_of(added)}"] if added else []
    if moved := list(moves):
        done.append(f"move {names_of(moved)} from {classes_of(moved)} to {classes_of(list(moves.values()))}")
    return " and ".join(done)


def log_moves(old: Gallery, new: Gallery) -> None:
    for before, after in _moves(old, new).items():
        log.info(printable(f"Moved {before.name} from {before.label} to {after.label}."))


def names_of(entries: list[SupportPhoto]) -> str:
    return entries[0].name if len(entries) == 1 else counted(len(entries), "photo")


def classes_of(entries: list[SupportPhoto]) -> str:
    labels = dict.fromkeys(entry.label for entry in entries)
    return some("the negatives" if label is None else str(label) for label in labels)


def _moves(old: Gallery, new: Gallery) -> dict[SupportPhoto, SupportPhoto]:
    """Each photo that has left its class for another, before and after."""
    had, has = placements(old.entries), placements(new.entries)
    arrived = {entry.id: entry for entry in new.entries if (entry.id, entry.label) not in had}
    now = {entry.id: entry for entry in new.entries} | arrived
    return {entry: now[entry.id] for entry in old.entries if (entry.id, entry.label) not in has and entry.id in now}


MAX_UNLABELLED = 10_000


@dataclass(frozen=True)
class AddPhotos:
    """Add photos to classes, new or not. One that another class has is moved, so that a correction always takes."""

    photos: Sequence[Photo]
    labels: Sequence[Any]
    skip_unreadable: bool = False

    def apply(self, draft: TrainingData) -> tuple[TrainingData, str]:
        return self.embedded(draft).apply(draft) if self.photos else (draft, "")

    def embedded(self, draft: TrainingData) -> "AddEmbedded":
        """The same edit, with the photos read and embedded for this draft."""
        labels = resolve_labels(self.labels, draft.all_classes)
        check_size(len({*draft.all_classes, *labels}), len(draft.gallery.entries) + len(labels))
        if draft.choices.one_class:
            check_one_class([*draft.all_classes, *labels], len(draft.gallery.entries) + len(labels))
        draft = replace(draft, pixel_rule=rule_for(self.photos, draft.pixel_rule))
        return AddEmbedded(take_in(draft, self.photos, labels, draft.gallery, self.skip_unreadable), labels)


@dataclass(frozen=True)
class AddEmbedded:
    """The same for photos that are already embedded. The classes in ``labels`` are made even if they get no photo."""

    intake: Intake
    labels: Sequence[Any] = ()

    def apply(self, draft: TrainingData) -> tuple[TrainingData, str]:
        gallery, given = draft.gallery, self.intake.gallery
        had, wanted = placements(gallery.entries), placements(given.entries)
        new = [entry for entry in given.entries if (entry.id, entry.label) not in had]
        if len(new) < len(given.entries):
            log.info(f"Passing over {counted(len(given.entries) - len(new), 'photo')} that the classifier already has.")

        given_ids = {entry.id for entry in given.entries}
        kept = [entry for entry in gallery.entries if entry.id not in given_ids or (entry.id, entry.label) in wanted]
        # A known photo that is given again gets the thumbnail that it lacked.
        gallery = replace(gallery, thumbnails=given.thumbnails | gallery.thumbnails)
        if new or len(kept) < len(gallery.entries):
            gallery = gallery.rebuilt(kept).joined(given.rebuilt(new))

        log_moves(draft.gallery, gallery)
        done = describe_placing(draft.gallery, gallery)
        if len(gallery.thumbnails) > len(draft.gallery.thumbnails) and not done:
            done = "add thumbnails"
        draft = replace(draft, pixel_rule=self.intake.pixel_rule, negatives=draft.negatives.without(given_ids))
        return with_gallery(draft, gallery, [*draft.all_classes, *self.labels]), done


@dataclass(frozen=True)
class AddUnlabelled:
    """Add photos without labels, for the classifier to learn from."""

    photos: Sequence[Photo] = ()
    skip_unreadable: bool = False

    def check(self, draft: TrainingData) -> None:
        """What can be refused before any photo is opened."""
        if self.photos and draft.choices.one_class:
            raise UsageError("A one-class classifier cannot learn from unlabelled photos, which may hold defects.")
        if (count := len(draft.unlabelled.entries) + len(self.photos)) > MAX_UNLABELLED:
            raise FewsightError(f"There are {count:,} unlabelled photos, over the limit of {MAX_UNLABELLED:,}.")

    def apply(self, draft: TrainingData) -> tuple[TrainingData, str]:
        if not self.photos:
            return draft, ""
        self.check(draft)
        if len(draft.gallery.classes) < 2:
            raise UsageError("Unlabelled photos can help only once two classes have a labelled photo each.")
        draft = replace(draft, pixel_rule=rule_for(self.photos, draft.pixel_rule))
        given, known = embed_unlabelled(draft, self.photos, self.skip_unreadable), draft.unlabelled
        known_ids = {entry.id for entry in known.entries}
        new = list({entry.id: entry for entry in given.entries if entry.id not in known_ids}.values())
        done = f"add {counted(len(new), 'unlabelled photo')}" if new else ""
        return replace(draft, unlabelled=known.joined(given.rebuilt(new))), done


MAX_NEGATIVES = 10_000


@dataclass(frozen=True)
class AddNegatives:
    """Add photos that belong to no class, so that those like them are flagged. A labelled one leaves its class."""

    photos: Sequence[Photo] = ()
    skip_unreadable: bool = False

    def check(self, draft: TrainingData) -> None:
        """What can be refused before any photo is opened."""
        count = len(draft.negatives.entries) + len(self.photos)
        if draft.choices.one_class:
            check_one_class([], len(draft.gallery.entries) + count)
        if count > MAX_NEGATIVES:
            raise FewsightError(f"There are {count:,} negatives, over the limit of {MAX_NEGATIVES:,}.")

    def apply(self, draft: TrainingData) -> tuple[TrainingData, str]:
        if not self.photos:
            return draft, ""
        self.check(draft)
        if not draft.gallery.entries:
            raise UsageError("Negatives are compared with labelled photos, and there are none.")
        draft = replace(draft, pixel_rule=rule_for(self.photos, draft.pixel_rule))
        given = embed_negatives(draft, self.photos, self.skip_unreadable)
        given = given.without({entry.id for entry in draft.negatives.entries})
        new = {entry.id: entry for entry in given.entries}
        if not new:
            return draft, ""
        if labelled := [entry for entry in draft.gallery.entries if entry.id in new]:
            log.warning(printable(f"Moved {names_of(labelled)} from {classes_of(labelled)} to the negatives."))
        draft = replace(draft, negatives=draft.negatives.joined(given.rebuilt(list(new.values()))))
        return with_gallery(
            draft, draft.gallery.without(new), draft.all_classes
        ), f"add {counted(len(new), 'negative')}"


@dataclass(frozen=True)
class MovePhotos:
    """Give photos that the classifier has another label, new or not. The images are not needed."""

    photos: Sequence[str]
    label: Any

    def apply(self, draft: TrainingData) -> tuple[TrainingData, str]:
        gallery, (label,) = draft.gallery, resolve_labels([self.label], draft.all_classes)
        moved = dict.fromkeys(entry for photo in self.photos for entry in gallery.find(photo) if entry.label != label)
        if not moved:
            return draft, ""
        entries, present = [], placements(gallery.entries)
        for entry in gallery.entries:
            if entry not in moved:
                entries.append(entry)
            elif (entry.id, label) not in present:
                entries.append(entry._replace(label=label))
                present.add((entry.id, label))
        rearranged = gallery.rebuilt(entries)
        log_moves(gallery, rearranged)
        return with_gallery(draft, rearranged, draft.all_classes), describe_placing(gallery, rearranged)


@dataclass(frozen=True)
class RemovePhotos:
    """Remove photos from every class that has them, and from the negatives; or only from the class ``label``."""

    photos: Sequence[str]
    label: Any = None

    def apply(self, draft: TrainingData) -> tuple[TrainingData, str]:
        gallery, findable = draft.gallery, Gallery(draft.gallery.entries + draft.negatives.entries)
        gone = [entry for photo in self.photos for entry in findable.find(photo)]
        if self.label is not None:
            label = find_class(self.label, draft.all_classes)
            if not (gone := [entry for entry in gone if entry.label == label]):
                raise NotFound(f"The class {label!r} has no photo {some(self.photos)}.")
        if not gone:
            return draft, ""
        removed = set(gone)
        gallery = gallery.rebuilt([entry for entry in gallery.entries if entry not in removed])
        draft = replace(draft, negatives=draft.negatives.without({entry.id for entry in gone}))
        return with_gallery(draft, gallery, draft.all_classes), f"remove {names_of(gone)} from {classes_of(gone)}"


@dataclass(frozen=True)
class KeepOneDuplicate:
    """Of the photos with these ``ids``, keep only ``keep``, once, in the class ``label``."""

    ids: Sequence[str]
    keep: str
    label: Any

    def apply(self, draft: TrainingData) -> tuple[TrainingData, str]:
        gallery, label = draft.gallery, find_class(self.label, draft.all_classes)
        kept = next((entry for entry in gallery.find(self.keep) if entry.label == label), None)
        if kept is None:
            raise NotFound(f"The class {label!r} has no photo {self.keep}.")
        entries = [entry for entry in gallery.entries if entry.id not in self.ids or entry is kept]
        if not (removed := len(gallery.entries) - len(entries)):
            return draft, ""
        done = f"remove {counted(removed, 'duplicate')} of {kept.name}"
        return with_gallery(draft, gallery.rebuilt(entries), draft.all_classes), done


_NEAR_MATCH = 0.8  # difflib's ratio


@dataclass(frozen=True)
class AddClass:
    """Make a class that has no photos yet."""

    label: Any

    def apply(self, draft: TrainingData) -> tuple[TrainingData, str]:
        label = _free_label(self.label, draft)
        return with_gallery(draft, draft.gallery, [*draft.all_classes, label]), f"add the class {label}"


@dataclass(frozen=True)
class RenameClass:
    """Give a class a label that no other has."""

    label: Any
    new_label: Any

    def apply(self, draft: TrainingData) -> tuple[TrainingData, str]:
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

    def apply(self, draft: TrainingData) -> tuple[TrainingData, str]:
        gone = find_class(self.label, draft.all_classes)
        gallery = draft.gallery.rebuilt([entry for entry in draft.gallery.entries if entry.label != gone])
        classes = [label for label in draft.all_classes if label != gone]
        return with_gallery(draft, gallery, classes), f"remove the class {gone}"


@dataclass(frozen=True)
class Describe:
    """Give classes, new or not, words to be read in place of their names. Several for one class are joined."""

    descriptions: Sequence[tuple[Any, str]] = ()

    def check(self, draft: TrainingData) -> None:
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

    def apply(self, draft: TrainingData) -> tuple[TrainingData, str]:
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

    def apply(self, draft: TrainingData) -> tuple[TrainingData, str]:
        label = find_class(self.label, draft.all_classes)
        if label not in draft.descriptions:
            return draft, ""
        others = {other: text for other, text in draft.descriptions.items() if other != label}
        return replace(draft, descriptions=others), f"remove the description of {label}"


def _free_label(label: Any, draft: TrainingData) -> Any:
    (free,) = resolve_labels([label], draft.all_classes)
    if free in draft.all_classes:
        raise Conflict(f"There is already a class {free!r}.")
    return free


@dataclass(frozen=True)
class KeepThumbnails:
    """Keep a thumbnail of each photo that is added from now on, or drop all that there are."""

    keep: bool

    def apply(self, draft: TrainingData) -> tuple[TrainingData, str]:
        if self.keep == draft.choices.thumbnails:
            return draft, ""
        return with_choices(draft, thumbnails=self.keep), "keep thumbnails" if self.keep else "drop the thumbnails"


@dataclass(frozen=True)
class EmbedBackbone:
    """Put the backbones from the hub into the file, which then opens with no network."""

    def apply(self, draft: TrainingData) -> tuple[TrainingData, str]:
        sources = tuple(source.with_files() for source in draft.sources)
        if all(new is old for new, old in zip(sources, draft.sources, strict=True)):
            return draft, ""
        return replace(draft, sources=sources), "embed the backbone"


def edits_in_order(
    *,
    remove: Sequence[str],
    remove_classes: Iterable[Any],
    rename: Iterable[tuple[Any, Any]],
    move: Iterable[tuple[str, Any]],
    add_classes: Iterable[Any],
    add: AddPhotos,
    describe: Describe,
    add_unlabelled: AddUnlabelled,
    add_negatives: AddNegatives,
) -> list[Edit]:
    """The edits of one update. Removing comes first, so that a photo or a name can be replaced in one go."""
    destinations = defaultdict(list)
    for photo, label in move:
        destinations[label].append(photo)
    return [
        RemovePhotos(remove),
        *map(RemoveClass, dict.fromkeys(remove_classes)),
        *(RenameClass(label, new_label) for label, new_label in rename),
        *(MovePhotos(photos, label) for label, photos in destinations.items()),
        *map(AddClass, add_classes),
        add,
        describe,
        add_unlabelled,
        add_negatives,
    ]
