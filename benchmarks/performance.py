"""Time fewsight beside its baselines and beside another release, check that the answers agree, and save the result.

    pip install easyfsl==1.5.0
    python benchmarks/performance.py CIFAR_FS_FOLDER [--release SRC_FOLDER [--release-name NAME]]

SRC_FOLDER is the src folder of another checkout. Run it on a quiet machine with 10 GB of memory. It takes about ten
minutes on two cores, because the slowest jobs do only a share of their work, and are extrapolated.
"""

import argparse
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from measuring import FEWSIGHT, RESULTS, ROOT, Measured, python, result_section, rewrite, save_result

MODEL = "protonet-conv4-cifar-fs"
POINTS = 0.2
EPISODES, PEER_EPISODES = 2000, 150
ROUNDS = 2
BUDGET = (
    "float32 on every side, and 2,000 episodes for each evaluation. "
    f"Releases of fewsight take turns, and each has the best of {ROUNDS} rounds; a baseline runs once. "
    f"EasyFSL's time from images is extrapolated from {PEER_EPISODES} episodes. "
    "For ResNet-12, the baseline is extrapolated from 8 episodes, and fewsight from a fifth of the images and episodes"
)

# Multiply-adds, of convolutions and of the search alone. A backward pass counts as two forward ones.
CONV4 = 9 * 64 * (3 * 32**2 + 64 * (16**2 + 8**2 + 4**2))
TRAINING_STEP = 3 * 80 * CONV4
SEARCH = 75 * 629 * 5 * 5 * 629 * 64
QPN_STEP = SEARCH + 100 * 9 * 64 * (2 * 3 * 84**2 + 3 * 64 * (84**2 + 42**2 + 21**2))
RESNET12 = sum(
    side**2 * out_channels * (10 * in_channels + 18 * out_channels)
    for side, in_channels, out_channels in ((32, 3, 64), (16, 64, 160), (8, 160, 320), (4, 320, 640))
)

Timing = dict[str, Any]  # seconds, and perhaps megabytes and an answer
Row = dict[str, Any]


class Checkout:
    """Runs jobs with the fewsight in ``src``, and a cache of its own."""

    def __init__(self, src: Path, data: Path, cache: Path) -> None:
        if not (src / "fewsight").is_dir():
            sys.exit(f"{src} has no fewsight package in it.")
        self.data, self.cache = data, cache
        self.environment = {"PYTHONPATH": str(src.resolve()), "FEWSIGHT_CACHE": str(cache)}

    def python(self, *words: object) -> Measured:
        return python(*words, environment=self.environment)

    def job(self, name: str) -> Timing:
        return json.loads(self.python(ROOT / "benchmarks/workloads.py", name, self.data).output)

    def evaluate(self, forget: str | None) -> Timing:
        """The whole command, after deleting a part of the cache."""
        if forget is not None:
            shutil.rmtree(self.cache / forget)
        options = ("--data", self.data, "--shots", 5, "--episodes", EPISODES, "--json")
        done = self.python(*FEWSIGHT, "evaluate", MODEL, *options, "--device", "cpu", "--precision", "float32")
        return json.loads(done.output) | {"seconds": done.seconds}

    def start(self, *words: str) -> Timing:
        return {"seconds": min(self.python(*words).seconds for _ in range(3))}


@contextmanager
def checkouts(description: str | None) -> Iterator[tuple[Checkout, dict[str, Checkout]]]:
    """From the command line: this checkout, and by its name the other release, if one is given."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--release", type=Path, help="The src folder of another release, to time in the same run.")
    parser.add_argument("--release-name", default="The other release", help="What the table calls it.")
    asked = parser.parse_args()
    with TemporaryDirectory() as folder:
        os.environ |= {"CUDA_VISIBLE_DEVICES": "", "WORKLOADS_FOLDER": folder}
        other = asked.release and Checkout(asked.release, asked.data, Path(folder) / "other")
        yield Checkout(ROOT / "src", asked.data, Path(folder) / "this"), {asked.release_name: other} if other else {}


def best_in_turns(measure: Callable[[Checkout], Timing], sides: list[Checkout]) -> list[Timing]:
    """Each side's quickest round. Taking turns shares a drifting machine out fairly."""
    rounds = [[measure(side) for side in sides] for _ in range(ROUNDS)]
    return [min(own, key=lambda timing: timing["seconds"]) for own in zip(*rounds, strict=True)]


def agree(what: str, ours: Any, theirs: Any, absolute: float = 0, relative: float = 0) -> None:
    gap = np.abs(np.subtract(ours, theirs)).max()
    if not gap <= absolute + relative * np.abs(theirs).max():
        sys.exit(f"{what}: the answers differ by {gap:.3g}.")


def peer_evaluation(here: Checkout) -> Timing:
    """Its start counts once, and its episodes in proportion."""
    weights = ROOT / f"src/fewsight/models/shipped/{MODEL}.safetensors"
    done = here.python(ROOT / "benchmarks/peer.py", weights, here.data / "test", PEER_EPISODES)
    loop = json.loads(done.output)
    return loop | {"seconds": done.seconds + loop["seconds"] * (EPISODES / PEER_EPISODES - 1)}


def rows(here: Checkout, releases: dict[str, Checkout]) -> Iterator[Row]:
    def row(
        work: str, baseline: str, theirs: Timing, measure: Callable[[Checkout], Timing], multiply_adds: int = 0
    ) -> tuple[Row, Timing]:
        ours, *others = best_in_turns(measure, [here, *releases.values()])
        cells = {"Work": work, "Baseline": baseline, "Baseline (s)": theirs["seconds"], "Ours (s)": ours["seconds"]}
        cells["Times faster"] = theirs["seconds"] / ours["seconds"]
        cells["Our GFLOP/s"] = 2 * multiply_adds / ours["seconds"] / 1e9 if multiply_adds else None
        for name, other in zip(releases, others, strict=True):
            change = 100 * (ours["seconds"] / other["seconds"] - 1)
            cells |= {f"{name} (s)": other["seconds"], "Change in time (%)": change}
        if "megabytes" in ours:
            cells |= {"Baseline's memory (MB)": theirs["megabytes"], "Our memory (MB)": ours["megabytes"]}
        print(cells, file=sys.stderr)
        return cells, ours

    def job(work: str, baseline: str, name: str, multiply_adds: int = 0, **tolerance: float) -> Row:
        theirs = here.job(f"plain-{name}")
        cells, ours = row(work, baseline, theirs, lambda checkout: checkout.job(name), multiply_adds)
        agree(work, ours["answer"], theirs["answer"], **tolerance)
        return cells

    for checkout in (here, *releases.values()):  # so that no side pays for reading the files from disk
        checkout.evaluate(None)
    peer = peer_evaluation(here)
    for work, forget in (
        ("`evaluate`, ProtoNet Conv-4, the whole command, with an empty cache", "."),
        ("The same for a new model, with the images decoded", "embeddings"),
        ("The same again, with the embeddings cached", None),
    ):
        cells, ours = row(work, "EasyFSL", peer, lambda checkout, forget=forget: checkout.evaluate(forget))
        # The peer draws its own episodes here. The next job holds it to ours.
        agree(work, ours["accuracy"], peer["accuracy"], 3 * ours["ci95"] * (EPISODES / PEER_EPISODES) ** 0.5)
        yield cells
    yield job("The same from ready features", "EasyFSL", "features", absolute=POINTS)
    yield job("ProtoNet training, one 5-way 1-shot episode", "EasyFSL", "training", TRAINING_STEP, relative=1e-3)
    yield job("Neighbour search, QPN's 5-shot episode at 84 px", "`matmul` + `topk`", "search", SEARCH, absolute=1e-4)
    yield job("A training step of `qpn-paper`, 5 shots", "Plain PyTorch", "qpn", QPN_STEP, relative=0.02)
    yield job(
        "`evaluate`, MLCN ResNet-12 at 32 px", "One episode at a time", "resnet", 12000 * RESNET12, absolute=POINTS
    )
    import_torch = here.start("-c", "import torch")
    yield row("`fewsight --help`", "`import torch`", import_torch, lambda each: each.start(*FEWSIGHT, "--help"))[0]


if __name__ == "__main__":
    with checkouts(__doc__) as (this, others):
        measured, best = list(rows(this, others)), this.job("products")
    peaks = f"The best float32 matrix product ran at {best['product']:.0f} GFLOP/s, and the best convolution at"
    save_result("performance", measured, budget=f"{BUDGET}. {peaks} {best['convolution']:.0f}", seeds=[0])
    rewrite("performance.md", "performance", result_section(RESULTS / "performance.json"))
