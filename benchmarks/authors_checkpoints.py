"""Import the RelationNet and DN4 authors' checkpoints, and test them on miniImageNet beside their own figures.

    git clone https://github.com/floodsung/LearningToCompare_FSL data/LearningToCompare_FSL
    git clone https://github.com/WenbinLee/DN4 data/DN4
    python benchmarks/authors_checkpoints.py data/mini_imagenet data/LearningToCompare_FSL data/DN4

Only their checkpoints and test logs are read. None of their code is run. Our figures have 95% intervals over episodes.
The last two columns are the authors' own, on their own images.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from measuring import command_line, estimate, save_result
from PIL import Image

import fewsight

SHOTS = (1, 5)
# The published 5-way accuracies with Conv-4, in percent, by shots: Sung et al. (2018) and Li et al. (2019).
PAPERS = {"relationnet": {1: 50.44, 5: 65.32}, "dn4": {1: 51.24, 5: 71.02}}
# The authors' test code gives RelationNet's BatchNorm this many queries of each class at a time.
RELATIONNET_QUERIES = {1: 3, 5: 5}
RELATIONNET_EPISODES = 1000
# DN4 scores each query alone, so fewer queries only widen the interval.
DN4_QUERIES, DN4_EPISODES = 3, 600


class Case(NamedTuple):
    """``log`` is the authors' own test of this checkpoint, if they published one."""

    name: str
    library: str
    shots: int
    queries: int
    episodes: int
    checkpoint: Path
    head_weights: Path | None = None
    log: Path | None = None


def cases(relationnet: Path, dn4: Path) -> Iterator[Case]:
    for shots in SHOTS:
        encoder, relation = (
            relationnet / f"miniimagenet/models/miniimagenet_{part}_5way_{shots}shot.pkl"
            for part in ("feature_encoder", "relation_network")
        )
        yield Case(
            "RelationNet", "relationnet", shots, RELATIONNET_QUERIES[shots], RELATIONNET_EPISODES, encoder, relation
        )
    logs = {
        "DN4, 2019": "DN4_2019_Version/results/DN4_miniImageNet_Conv64F_5Way_{}Shot_K3/Test_resutls.txt",
        "DN4, 2023": "results/SGD_Cosine_Lr0.05_DN4_Conv64F_Local_Epoch_30_miniImageNet_84_84_5Way_{}Shot"
        "/Test_results.txt",
    }
    for name, pattern in logs.items():
        for shots in SHOTS:
            log = dn4 / pattern.format(shots)
            yield Case(name, "dn4", shots, DN4_QUERIES, DN4_EPISODES, log.with_name("model_best.pth.tar"), log=log)


def logged_accuracy(log: Path) -> float:
    """The mean over the authors' repeated tests, with which their log ends."""
    return round(float(re.findall(r"(?:Aver|Mean)_accuracy: ([\d.]+)", log.read_text("utf-8"))[-1]), 2)


def measure(case: Case, data: Path) -> dict[str, Any]:
    with TemporaryDirectory() as folder:
        model = Path(folder, "model.safetensors")
        fewsight.import_weights(case.checkpoint, model, library=case.library, head_weights=case.head_weights)
        sizes = {"shots": case.shots, "queries": case.queries, "episodes": case.episodes}
        result = fewsight.evaluate(model, data, precision="float32", **sizes)
    print(case.name, result, flush=True)
    return {
        "Checkpoint": case.name,
        "Shots": case.shots,
        "Queries a class": case.queries,
        "Episodes": case.episodes,
        "Transductive": "yes" if result.transductive else "no",
        "fewsight, %": estimate(result.accuracy, result.ci95),
        "The authors' test log, %": case.log and logged_accuracy(case.log),
        "Their paper, %": PAPERS[case.library][case.shots],
    }


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("data", type=Path, help="miniImageNet, as `fewsight prepare` lays it out")
    parser.add_argument("relationnet", type=Path, help="a clone of floodsung/LearningToCompare_FSL")
    parser.add_argument("dn4", type=Path, help="a clone of WenbinLee/DN4")
    args = parser.parse_args()
    with Image.open(min(args.data.glob("test/*/*"))) as image:
        copy = f"{image.format} files of {image.width} × {image.height} px"
    rows = [measure(case, args.data) for case in cases(args.relationnet, args.dn4)]
    budget = (
        f"no training; 5-way episodes of miniImageNet's test classes, in float32, from a copy with {copy}. "
        "RelationNet has as many queries as its BatchNorm had in the authors' tests. "
        f"DN4 has {DN4_QUERIES} queries a class to save time, which only widens its interval"
    )
    save_result("authors-checkpoints", rows, budget=budget, seeds=[0])


if __name__ == "__main__":
    main()
