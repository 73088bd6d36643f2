from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fewsight.classifier.presets import choose_backbones
from fewsight.cli.inspect import print_summary
from fewsight.cli.options import (
    REJECTION_HELP,
    THUMBNAILS_HELP,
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
from fewsight.core.defaults import DEFAULT_BACKBONE
from fewsight.core.errors import FewsightError, UsageError

if TYPE_CHECKING:
    from fewsight.classifier.edits import Describe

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

    from fewsight.classifier.editor import fit_classifier, save_classifier
    from fewsight.classifier.edits import AddNegatives, AddPhotos, AddUnlabelled
    from fewsight.classifier.file import check_destination, header_of
    from fewsight.classifier.fitting import check_labels, check_one_class
    from fewsight.classifier.header import Choices
    from fewsight.classifier.inputs import good_photos, labelled_photos, loose_photos
    from fewsight.runtime.device import Runtime

    choices = check_options(
        Choices,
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
