"""Pretrained backbones on 5-way episodes of CIFAR-FS, without the classes' names.

    python benchmarks/cifar_pretrained.py data/cifar_fs

Accuracies are in percent, with 95% intervals over episodes, and both heads are inductive. `simpleshot` chooses the
backbone and its input size on the validation classes, and only that choice meets the test classes. `rfs` is logistic
regression, here with `head.copies=0`; it was added after the test figure of `simpleshot` was known.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from measuring import command_line, estimate, save_result

import fewsight
from fewsight.core.device import Runtime
from fewsight.core.errors import counted
from fewsight.data.folders import list_classes

SIZES = {"small": (98, 112, 224), "base": (98, 112, 168)}
BACKBONES = [f"hf:facebook/dinov2-{model}:{size}px" for model, sizes in SIZES.items() for size in sizes]
HEADS = {"simpleshot": {}, "rfs": {"head.copies": 0}}


def first_images(folder: Path, count: int, out: Path) -> Path:
    """A folder of links to the first ``count`` images of each class."""
    for name, files in list_classes(folder).files.items():
        (out / name).mkdir(parents=True)
        for file in files[:count]:
            (out / name / file.name).symlink_to(file.resolve())
    return out


def measure(backbone: str, head: str, data: Path) -> dict[str, Any]:
    size = {"queries": 5, "episodes": 600} if data.name == "val" else {"queries": 15, "episodes": 2000}
    curve = fewsight.accuracy_curve(
        backbone, data, head=head, overrides=HEADS[head], protocol="episodes", shots=[1, 5], **size
    )
    figures = {counted(each.shots, "shot"): estimate(each.accuracy, each.ci95) for each in curve.evaluations}
    return {"Classes": data.name, "Backbone": f"`{backbone}`", "Head": f"`{head}`"} | figures


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    with TemporaryDirectory() as temporary:
        val = first_images(data / "val", 10, Path(temporary, "val"))
        test = first_images(data / "test", 100, Path(temporary, "test"))
        tried = {backbone: measure(backbone, "simpleshot", val) for backbone in BACKBONES}
        chosen = max(tried, key=lambda choice: tried[choice]["1 shot"]["mean"] + tried[choice]["5 shots"]["mean"])
        rows = [*tried.values(), measure(chosen, "rfs", val), *(measure(chosen, head, test) for head in HEADS)]
    budget = (
        "600 episodes of the first 10 images of each validation class with 5 queries, and 2,000 of the first 100 of "
        f"each test class with 15, in {Runtime.choose().precision}"
    )
    save_result("cifar-pretrained", rows, budget=budget, seeds=[0])


if __name__ == "__main__":
    main()
