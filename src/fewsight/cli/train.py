"""The commands that prepare data and make or check models: `prepare`, `train`, `import-weights`, `check`, `demo`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fewsight.cli.options import Assignments, Data, Device, Json, LabelColumn, PathColumn, Plugins, Precision, Report
from fewsight.cli.report import check_if_asked, write_if_asked


def prepare(
    benchmark: Annotated[str, Argument(help="A name from `fewsight list datasets`.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the train, val and test splits.")],
    source: Annotated[
        Path | None, Argument(help="An archive, a file or a folder. Without it, the official download.")
    ] = None,
    crop: Annotated[bool | None, Option(help="CUB: crop to the birds. By default, as the split's authors do.")] = None,
    rotations: Annotated[bool | None, Option(help="Omniglot: make each rotation a class, as is usual.")] = None,
    bgr: Annotated[bool, Option("--bgr", help="The source's .npz arrays are blue, green, red.")] = False,
    mirror: Annotated[str | None, Option(metavar="URL", help="Download the official files from this folder.")] = None,
) -> None:
    """Lay out a standard benchmark, and check its counts and images against the standard."""
    from fewsight.data.preparing.prepare import prepare

    made = prepare(benchmark, source, out=out, crop=crop, rotations=rotations, bgr=bgr, mirror=mirror)
    details = [made.benchmark, made.mark or "complete", f"images of {made.image_size} px", f"digest {made.digest}"]
    if made.cropped:
        details.append("cropped")
    if made.rotations:
        details.append("each class also in three rotations")
    print(f"{out}: {', '.join(details)}.")
    for split, classes in made.classes.items():
        print(f"  {split}: {classes:,} classes, {made.images[split]:,} images")
    if made.differences:
        print(f"It differs from the standard, and every result on it will say so: {'; '.join(made.differences)}.")
    print(made.credit)


def train(
    recipe: Annotated[str, Argument(help="A name from `fewsight list recipes`, or a TOML file.")],
    data: Data,
    out: Annotated[Path, Option(metavar="RUN", help="A new folder for the run.")],
    seed: Annotated[int | None, Option(help="Decides the initial weights and the episodes. [default: 0]")] = None,
    assignments: Assignments = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run in --out from its checkpoint.")] = False,
    minutes: Annotated[float | None, Option(help="Save and stop after this long, to be resumed later.")] = None,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Also write curves to RUN/tensorboard.")] = False,
    report: Report = None,
    device: Device = "auto",
    precision: Precision = "auto",
    label_column: LabelColumn = None,
    path_column: PathColumn = None,
    plugins: Plugins = None,
) -> None:
    """Train a model from a recipe."""
    from fewsight.core.recipe_files import parse_overrides

    overrides = parse_overrides(assignments or [])

    from fewsight.core import ranks
    from fewsight.training.train import train

    check_if_asked(report, out)
    run = train(
        recipe,
        data,
        out,
        seed=seed,
        overrides=overrides,
        resume=resume,
        device=device,
        precision=precision,
        label_column=label_column,
        path_column=path_column,
        minutes=minutes,
        tensorboard=tensorboard,
    )
    if ranks.rank():
        return
    chosen = "" if run.validation_accuracy is None else f", with {run.validation_accuracy:.2f}% on validation"
    print(f"{run.folder}: trained for {run.steps} steps in {run.seconds:.0f} s; kept step {run.best_step}{chosen}.")
    if run.total_steps > run.steps:
        print(f"With the runs that it started from, that makes {run.total_steps} steps in {run.total_seconds:.0f} s.")
    write_if_asked(run.folder, report)


def import_weights(
    checkpoint: Annotated[Path, Argument(help="A file that torch.save wrote, with a ResNet-12 or Conv-4 in it.")],
    library: Annotated[
        str, Option(help="The code that trained it: rfs, feat, libfewshot, easyfsl, dn4 or relationnet.")
    ],
    out: Annotated[Path, Option(metavar="FILE.safetensors", help="The new model file.")],
    head_weights: Annotated[
        Path | None, Option(metavar="CHECKPOINT", help="For relationnet: the file with the relation network.")
    ] = None,
    prefix: Annotated[str | None, Option(help="What the backbone's keys start with, if there are several.")] = None,
    assignments: Assignments = None,
    as_json: Json = False,
) -> None:
    """Turn another few-shot library's checkpoint into a model."""
    from fewsight.core.recipe_files import parse_overrides
    from fewsight.models.importing import import_weights

    overrides = parse_overrides(assignments or [])
    imported = import_weights(
        checkpoint, out, library=library, head_weights=head_weights, prefix=prefix, overrides=overrides
    )
    if as_json:
        print(json.dumps(asdict(imported) | {"file": str(imported.file)}))
    else:
        network, head, size = imported.backbone["name"], imported.head["name"], imported.data["image_size"]
        print(f"{imported.file}: {network} with the {head} head, for {size} px. Its training classes are unknown.")


def check(
    name: Annotated[str, Argument(help="A method or a backbone, built in or registered by a plugin.")],
    backbone: Annotated[bool, Option("--backbone", help="Check the backbone, if a method has the same name.")] = False,
    assignments: Assignments = None,
    plugins: Plugins = None,
) -> None:
    """Run the contract suite on a method or a backbone, such as your own."""
    from fewsight.core.recipe_files import parse_overrides
    from fewsight.methods import HEADS
    from fewsight.models.backbone_checks import BACKBONE_CHECKS, check_backbone
    from fewsight.models.backbones import BACKBONES
    from fewsight.models.head_checks import HEAD_CHECKS, check_head

    overrides = parse_overrides(assignments or [])
    if backbone or (name not in HEADS.complete() and name in BACKBONES):
        check_backbone(name, overrides)
        print(f"The backbone '{name}' passes all {len(BACKBONE_CHECKS)} checks.")
    else:
        check_head(name, overrides)
        print(f"The method '{name}' passes all {len(HEAD_CHECKS)} checks.")


def demo(
    out: Annotated[Path, Option(metavar="DIR", help="Where the page and result.json go.")] = Path("fewsight-demo"),
) -> None:
    """Train MLCN and QPN on printed letters, and test them on handwritten digits. No download."""
    from fewsight.training.demo import PAGE, run_demo

    for name, result in run_demo(out).items():
        print(f"{name:6}  {result}")
    print(f"Open {out / PAGE}")
