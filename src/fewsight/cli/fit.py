import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from fewsight.classifier.presets import DEFAULT_BACKBONE, choose_backbones
from fewsight.cli.options import (
    REJECTION_HELP,
    THUMBNAILS_HELP,
    Classifier,
    Device,
    Json,
    LabelColumn,
    PathColumn,
    Plugins,
    Precision,
    Report,
    check_options,
)
from fewsight.cli.report import check_if_asked, write_if_asked
from fewsight.core.errors import FewsightError, UsageError, printable

if TYPE_CHECKING:
    from fewsight.classifier.edits import Describe
    from fewsight.classifier.header import Header
    from fewsight.classifier.photos import Photo
    from fewsight.classifier.training_data import TrainingData


def inspect(
    classifier: Classifier,
    photos: Annotated[
        bool, Option("--photos", help="List each photo's id, class and name. A negative has no class.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show what a classifier holds, and what fit found."""
    from fewsight.classifier.header import read_header

    header = read_header(classifier)
    if photos and not as_json:
        for name, label, digest in header.photos:
            print(digest, printable(str(label)), printable(name), sep="\t")
        for name, digest in header.negatives:
            print(digest, "", printable(name), sep="\t")
    else:
        print_summary(header, as_json)


def print_summary(header: "Header", as_json: bool) -> None:
    from fewsight.classifier.summary import summarise

    print(json.dumps(header.model_dump(mode="json")) if as_json else summarise(header))


_PHOTOS_HELP = "A folder of class folders, a label file (CSV, JSON or JSONL), or an archive of either."
LabelledPhotos = Annotated[Path, Argument(help=_PHOTOS_HELP)]
SkipUnreadable = Annotated[
    bool, Option("--skip-unreadable", help="Go on without the photos that cannot be read, and name each.")
]
Descriptions = Annotated[
    list[str] | None,
    Option("--describe", metavar="LABEL=TEXT", help="Words for a class, which then needs no photo. Repeatable."),
]
Unlabelled = Annotated[
    list[str] | None, Option(metavar="PATH", help="Photos without labels to learn from: a folder, say. Repeatable.")
]
Negatives = Annotated[
    list[str] | None,
    Option(metavar="PATH", help="Photos that belong to no class, so that those like them are flagged. Repeatable."),
]


def fit(
    photos: Annotated[Path | None, Argument(help=_PHOTOS_HELP)] = None,
    *,
    out: Annotated[Path, Option(metavar="CLASSIFIER", help="The .fewsight file to write.")],
    preset: Annotated[str | None, Option(help="fast, default or best; see `fewsight list backbones`.")] = None,
    backbone: Annotated[
        list[str] | None,
        Option(
            help="hf:ID, timm:NAME, a folder of weights, a run folder or a shipped model. Repeatable. "
            f"[default: {DEFAULT_BACKBONE}]"
        ),
    ] = None,
    describe: Descriptions = None,
    unlabelled: Unlabelled = None,
    negatives: Negatives = None,
    one_class: Annotated[
        bool, Option("--one-class", help="Learn from a folder of good photos, and flag what is new in others.")
    ] = False,
    head: Annotated[str, Option(help="auto, probe, or a name from `fewsight list methods`.")] = "auto",
    rejection_rate: Annotated[float, Option(help=REJECTION_HELP)] = 0.05,
    framing: Annotated[
        str, Option(help="Look at the whole photo or its centre. auto embeds both and chooses.")
    ] = "auto",
    turns: Annotated[
        bool, Option("--turns", help="Also learn from mirrored and turned copies, where they are harmless. Slower.")
    ] = False,
    fine_tune: Annotated[
        bool, Option("--fine-tune", help="Also train a copy of the first backbone, briefly. It takes minutes on a CPU.")
    ] = False,
    thumbnails: Annotated[bool, Option(help=THUMBNAILS_HELP)] = True,
    label_column: LabelColumn = None,
    path_column: PathColumn = None,
    skip_unreadable: SkipUnreadable = False,
    as_json: Json = False,
    report: Report = None,
    device: Device = "auto",
    precision: Precision = "auto",
    plugins: Plugins = None,
) -> None:
    """Make a classifier from a few photos of each class, and say how well it should do."""
    if photos is None and not describe:
        raise UsageError("Name the photos to learn from, or describe each class with --describe LABEL=TEXT.")
    backbones = choose_backbones(backbone or [], preset, describing=bool(describe))

    from fewsight.classifier.classifier import fit_classifier, save_classifier
    from fewsight.classifier.edits import AddNegatives, AddPhotos, AddUnlabelled
    from fewsight.classifier.file import check_destination, header_of
    from fewsight.classifier.header import ClassifierConfig
    from fewsight.classifier.multiclass.fitting import check_labels, check_one_class
    from fewsight.classifier.photos import good_photos, labelled_photos, loose_photos
    from fewsight.core.device import Runtime

    choices = check_options(
        ClassifierConfig,
        head=head,
        framing=framing,
        rejection_rate=rejection_rate,
        thumbnails=thumbnails,
        turns=turns,
        fine_tune=fine_tune,
        one_class=one_class,
    )
    runtime = Runtime.choose(device, precision)
    described = parse_descriptions(describe)
    read = good_photos if one_class else labelled_photos
    found, labels = read(photos, label_column, path_column) if photos else ([], [])
    if not describe:
        try:
            check_one_class(labels, len(labels)) if one_class else check_labels(labels)
        except FewsightError as error:
            raise FewsightError(f"{photos}: {error}") from None
    heap = AddUnlabelled(loose_photos(unlabelled or []), skip_unreadable)
    strangers = AddNegatives(loose_photos(negatives or []), skip_unreadable)
    check_destination(out)
    check_if_asked(report, out)
    labelled = AddPhotos(found, labels, skip_unreadable)
    fitted = fit_classifier(backbones, choices, labelled, runtime, described, heap, strangers)
    save_classifier(out, fitted)
    print_summary(header_of(fitted), as_json)
    write_if_asked(out, report)


def parse_descriptions(options: list[str] | None) -> "Describe":
    from fewsight.classifier.edits import Describe
    from fewsight.classifier.labels import Typed

    descriptions = []
    for option in options or []:
        label, _, text = (part.strip() for part in option.partition("="))
        if not (label and text):
            raise UsageError(f"--describe {option}: expected LABEL=TEXT, such as --describe 'A-17=a rusty hex bolt'.")
        descriptions.append((Typed(label), text))
    return Describe(descriptions)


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

    from fewsight.classifier.classifier import Editor, save_classifier
    from fewsight.classifier.edits import (
        AddNegatives,
        AddPhotos,
        AddUnlabelled,
        EmbedBackbone,
        KeepThumbnails,
        edits_in_order,
    )
    from fewsight.classifier.file import check_destination, header_of, read_classifier
    from fewsight.classifier.labels import Typed
    from fewsight.classifier.photos import loose_photos
    from fewsight.core.device import Runtime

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
    sources: list[str], label: str | None, label_column: str | None, path_column: str | None, draft: "TrainingData"
) -> "tuple[list[Photo], list[Any]]":
    from fewsight.classifier.labels import Typed, look_alikes
    from fewsight.classifier.photos import good_photos, labelled_photos, loose_photos
    from fewsight.core.progress import log
    from fewsight.data.folders import is_image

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
