from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from fewsight.cli.fit import Descriptions, Negatives, SkipUnreadable, Unlabelled, parse_descriptions
from fewsight.cli.inspect import print_summary
from fewsight.cli.options import (
    THUMBNAILS_HELP,
    Classifier,
    Device,
    Json,
    LabelColumn,
    PathColumn,
    Plugins,
    Precision,
    Report,
)
from fewsight.cli.report import check_if_asked, write_if_asked
from fewsight.core.errors import FewsightError, UsageError

if TYPE_CHECKING:
    from fewsight.classifier.draft import Draft
    from fewsight.classifier.inputs import Photo


def update(
    classifier: Classifier,
    photos: Annotated[
        list[str] | None,
        Argument(help="Photos to add, in any form that fit takes; with --label, images or folders of them."),
    ] = None,
    add: Annotated[list[str] | None, Option(metavar="PHOTOS", help="The same as naming PHOTOS. Repeatable.")] = None,
    label: Annotated[str | None, Option(help="The class, new or not, of all the added or moved photos.")] = None,
    move: Annotated[
        list[str] | None, Option(metavar="PHOTO", help="A photo's name or id, to give it --label. Repeatable.")
    ] = None,
    remove: Annotated[
        list[str] | None,
        Option(metavar="PHOTO", help="A name or id from `fewsight inspect --photos`. Repeatable."),
    ] = None,
    remove_class: Annotated[list[str] | None, Option(metavar="CLASS", help="A class to remove. Repeatable.")] = None,
    add_class: Annotated[
        list[str] | None, Option(metavar="CLASS", help="A class to make, with no photos yet. Repeatable.")
    ] = None,
    rename: Annotated[tuple[str, str] | None, Option(metavar="OLD NEW", help="Rename a class.")] = None,
    describe: Descriptions = None,
    unlabelled: Unlabelled = None,
    negatives: Negatives = None,
    undo: Annotated[
        bool, Option("--undo", help="Undo the last update, if nothing has changed the file since.")
    ] = False,
    refit: Annotated[
        bool, Option("--refit", help="Fit and test in full, which a large classifier puts off after a small change.")
    ] = False,
    out: Annotated[Path | None, Option(help="Write here, and leave CLASSIFIER as it is.")] = None,
    thumbnails: Annotated[
        bool | None, Option("--thumbnails/--no-thumbnails", help=f"{THUMBNAILS_HELP} [default: as fitted]")
    ] = None,
    embed_backbone: Annotated[
        bool, Option("--embed-backbone", help="Put the backbone into the file, which then opens with no network.")
    ] = False,
    label_column: LabelColumn = None,
    path_column: PathColumn = None,
    skip_unreadable: SkipUnreadable = False,
    as_json: Json = False,
    report: Report = None,
    device: Device = "auto",
    precision: Precision = "auto",
    plugins: Plugins = None,
) -> None:
    """Add, move or remove photos, rename or describe classes, or undo. The old photos are not needed."""
    sources = [*(photos or []), *(add or [])]
    asked = [sources, move, remove, remove_class, add_class, rename, describe, unlabelled, embed_backbone, refit]
    has_edits = any(asked) or bool(negatives) or thumbnails is not None
    if undo and (has_edits or out):
        raise UsageError("--undo goes alone: it takes no other change, and no --out.")
    if not (has_edits or undo) or (label is not None and not (sources or move)):
        raise UsageError(
            "Name photos to add (loose ones with --label CLASS), or use --move, --remove, --rename, --undo or the like."
        )
    if move and label is None:
        raise UsageError("Say where the photos of --move go, with --label CLASS.")
    if not all(name.strip() for name in [label, *(add_class or []), *(rename or [])] if name is not None):
        raise UsageError("A class needs a name that is not blank.")

    from fewsight.classifier.editor import Editor, save_classifier
    from fewsight.classifier.edits import (
        AddNegatives,
        AddPhotos,
        AddUnlabelled,
        EmbedBackbone,
        KeepThumbnails,
        edits_in_order,
    )
    from fewsight.classifier.file import check_destination, header_of, read_classifier
    from fewsight.classifier.inputs import loose_photos
    from fewsight.classifier.labels import Typed
    from fewsight.runtime.device import Runtime

    if out and out.resolve() == classifier.resolve():
        out = None  # so that it is edited under its lock
    runtime = Runtime.choose(device, precision)
    editor = Editor(read_classifier(classifier, runtime)) if out else Editor.open(classifier, runtime, remember=True)
    check_destination(out or classifier)
    check_if_asked(report, out or classifier)
    added, labels = _photos_to_add(sources, label, label_column, path_column, editor.now.classifier)
    edits = edits_in_order(
        remove=remove or [],
        remove_classes=map(Typed, remove_class or []),
        rename=[(Typed(rename[0]), Typed(rename[1]))] if rename else [],
        move=[(photo, Typed(label or "")) for photo in move or []],
        add_classes=map(Typed, add_class or []),
        add=AddPhotos(added, labels, skip_unreadable),
        describe=parse_descriptions(describe),
        add_unlabelled=AddUnlabelled(loose_photos(unlabelled or []), skip_unreadable),
        add_negatives=AddNegatives(loose_photos(negatives or []), skip_unreadable),
    )
    if thumbnails is not None:
        edits.insert(0, KeepThumbnails(thumbnails))
    if embed_backbone:
        edits.append(EmbedBackbone())
    try:
        fitted = (editor.undo() if undo else editor.edit(edits, in_full=refit)).fitted
    except FewsightError as error:
        raise FewsightError(f"{classifier} is unchanged. {error}") from None
    if out:
        save_classifier(out, fitted)
    print_summary(header_of(fitted), as_json)
    write_if_asked(out or classifier, report)


def _photos_to_add(
    sources: list[str], label: str | None, label_column: str | None, path_column: str | None, draft: "Draft"
) -> "tuple[list[Photo], list[Any]]":
    from fewsight.classifier.inputs import good_photos, labelled_photos, loose_photos
    from fewsight.classifier.labels import Typed, look_alikes
    from fewsight.data.folders import is_image
    from fewsight.runtime.progress import log

    if label is not None:
        loose = loose_photos(sources)
        return loose, [Typed(label)] * len(loose)
    photos, labels, known = [], [], draft.all_classes
    for source in map(Path, sources):
        if draft.choices.one_class:
            found, their_labels = good_photos(source, label_column, path_column, known[0])
        elif is_image(source):
            raise UsageError(f"{source}: say which class this photo belongs to, with --label CLASS.")
        else:
            found, their_labels = labelled_photos(source, label_column, path_column, known)
        photos += found
        labels += their_labels
    for new, old in look_alikes(labels, known).items():
        log.warning(f"{new!r} becomes a new class beside {old!r}. If that is a slip, run update again with --undo.")
    return photos, labels
