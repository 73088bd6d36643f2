"""The speed of evaluation and training, beside baselines that must give the same answers.

    python benchmarks/performance.py data/cifar_fs
    python benchmarks/performance.py data/cifar_fs --release SRC [--only ROW...] [--quick] [--cpu-time]

Evaluations are of 5-way 5-shot episodes of CIFAR-FS, with 15 queries a class. EasyFSL 1.5 runs as in its tutorials,
with one loader worker for each thread and with the same weights and augmentation. The ResNet-12 is untrained. GFLOP/s
is the arithmetic of the convolutions and the search, divided by the whole time. Memory is the peak that the work adds
to its process. The baselines need 10 GB of memory.
"""

import json
import shutil
import sys
from collections.abc import Callable, Mapping
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from measuring import FEWSIGHT, ROOT, Measured, command_line, python, release_folder, save_result, table_of

MODEL = "protonet-conv4-cifar-fs"
MAX_POINTS = 0.2  # between our accuracy and a baseline's on the same episodes
EPISODES, PEER_EPISODES = 2000, 150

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


class Checkout:
    """Runs jobs with the fewsight in ``src``, and with a ``cache`` of its own that starts empty."""

    def __init__(self, src: Path, cache: Path, data: Path, quick: bool = False, cpu_time: bool = False) -> None:
        self.cache, self.data, self.quick, self.cpu_time = cache, data, quick, cpu_time
        self.environment = {"PYTHONPATH": str(src), "FEWSIGHT_CACHE": str(cache), "CUDA_VISIBLE_DEVICES": ""}

    def python(self, *words: object) -> Measured:
        return python(*words, environment=self.environment)

    def prune_cache(self, keep: str) -> None:
        """Delete the cache's folders, but for those that match the pattern ``keep``."""
        for folder in self.cache.glob("*"):
            if not fnmatch(folder.name, keep):
                shutil.rmtree(folder)

    def job(self, name: str) -> Timing:
        self.prune_cache("images")  # or a second round would find its embeddings there
        options = ["--folder", self.cache.parent, *["--quick"] * self.quick, *["--cpu-time"] * self.cpu_time]
        return json.loads(self.python(ROOT / "benchmarks/workloads.py", name, self.data, *options).output)

    def evaluate(self, keep: str) -> Timing:
        """The whole command, with only those folders of the cache that match the pattern ``keep``."""
        command = (*FEWSIGHT, "evaluate", MODEL, "--data", self.data, "--shots", 5, "--episodes", EPISODES, "--json")
        command += ("--device", "cpu", "--precision", "float32")
        if keep and not any(self.cache.glob("embedding*")):
            self.python(*command)
        self.prune_cache(keep)
        done = self.python(*command)
        return {"seconds": done.elapsed(self.cpu_time), "answer": json.loads(done.output)["accuracy"]}

    def start(self, *words: str) -> Timing:
        return {"seconds": min(self.python(*words).elapsed(self.cpu_time) for _ in range(3))}


class Work(NamedTuple):
    """A row of the table. ``tolerance`` has the arguments of ``require_agreement``."""

    title: str
    ours: Callable[[Checkout], Timing]
    baseline_title: str
    baseline: Callable[[Checkout], Timing]
    tolerance: Mapping[str, float]
    multiply_adds: int = 0


def peer_evaluation(here: Checkout) -> Timing:
    """EasyFSL's evaluation from images. Its start counts once, and its episodes in proportion."""
    weights = ROOT / f"src/fewsight/models/shipped/{MODEL}.safetensors"
    done = here.python(ROOT / "benchmarks/peer.py", weights, here.data / "test", PEER_EPISODES)
    loop = json.loads(done.output)
    return {"seconds": done.seconds + loop["seconds"] * (EPISODES / PEER_EPISODES - 1), "answer": loop["accuracy"]}


def evaluation(title: str, keep: str) -> Work:
    # The peer draws its own episodes, so this allows for their noise. The job "features" holds it to our episodes.
    return Work(title, partial(Checkout.evaluate, keep=keep), "EasyFSL", peer_evaluation, {"absolute": 4.5})


def job(name: str, title: str, baseline_title: str, multiply_adds: int = 0, **tolerance: float) -> Work:
    ours, baseline = (partial(Checkout.job, name=each) for each in (name, f"plain-{name}"))
    return Work(title, ours, baseline_title, baseline, tolerance, multiply_adds)


WORKS = {
    "cold": evaluation("`evaluate`, ProtoNet Conv-4, the whole command, with an empty cache", keep=""),
    "decoded": evaluation("The same for a new model, with the images decoded", keep="images"),
    "cached": evaluation("The same again, with the embeddings cached", keep="*"),
    "features": job("features", "The same from ready features", "EasyFSL", absolute=MAX_POINTS),
    "training": job("training", "ProtoNet training, one 5-way 1-shot episode", "EasyFSL", TRAINING_STEP, relative=1e-3),
    "search": job(
        "search", "Neighbour search, QPN's 5-shot episode at 84 px", "`matmul` + `topk`", SEARCH, absolute=1e-4
    ),
    "qpn": job("qpn", "A training step of `qpn-paper`, 5 shots", "Plain PyTorch", QPN_STEP, relative=0.02),
    "resnet": job(
        "resnet", "`evaluate`, MLCN ResNet-12 at 32 px", "One episode at a time", 12000 * RESNET12, absolute=MAX_POINTS
    ),
    "help": Work(
        "`fewsight --help`",
        lambda checkout: checkout.start(*FEWSIGHT, "--help"),
        "`import torch`",
        lambda checkout: checkout.start("-c", "import torch"),
        {},
    ),
}


def quickest(work: Work, sides: list[Checkout], rounds: int) -> list[Timing]:
    """Each side's quickest round. The sides take turns, so that a drifting machine favours neither."""
    timings = [[work.ours(side) for side in sides] for _ in range(rounds)]
    return [min(own, key=lambda timing: timing["seconds"]) for own in zip(*timings, strict=True)]


def require_agreement(title: str, ours: Timing, theirs: Timing, absolute: float = 0, relative: float = 0) -> None:
    gap = np.abs(np.subtract(ours.get("answer", 0), theirs.get("answer", 0))).max()
    if not gap <= absolute + relative * np.abs(theirs.get("answer", 0)).max():
        sys.exit(f"{title}: the answers differ by {gap:.3g}.")


def against_baselines(works: list[Work], here: Checkout, rounds: int) -> list[dict[str, Any]]:
    baselines, rows = {baseline: baseline(here) for baseline in dict.fromkeys(work.baseline for work in works)}, []
    for work in works:
        (ours,), theirs = quickest(work, [here], rounds), baselines[work.baseline]
        require_agreement(work.title, ours, theirs, **work.tolerance)
        row = {"Work": work.title, "Baseline": work.baseline_title, "Baseline (s)": theirs["seconds"]}
        row |= {"Ours (s)": ours["seconds"], "Times faster": theirs["seconds"] / ours["seconds"]}
        row["Our GFLOP/s"] = 2 * work.multiply_adds / ours["seconds"] / 1e9 if work.multiply_adds else None
        if "megabytes" in ours:
            row |= {"Baseline's memory (MB)": theirs["megabytes"], "Our memory (MB)": ours["megabytes"]}
        rows.append(row)
        print(row, file=sys.stderr)
    return rows


def against_release(works: list[Work], here: Checkout, release: Checkout, rounds: int) -> list[dict[str, Any]]:
    rows = []
    for work in works:
        ours, theirs = quickest(work, [here, release], rounds)
        require_agreement(work.title, ours, theirs, **work.tolerance)
        row = {"Work": work.title, "Ours (s)": ours["seconds"], "The release (s)": theirs["seconds"]}
        rows.append(row | {"Change (%)": 100 * (ours["seconds"] / theirs["seconds"] - 1)})
        print(rows[-1], file=sys.stderr)
    return rows


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("data", type=Path, help="CIFAR-FS, as `fewsight prepare` lays it out.")
    parser.add_argument("--only", nargs="+", choices=WORKS, help="Time only these rows, and save nothing.")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--release", type=release_folder, help="Compare with this src folder alone, and save nothing.")
    parser.add_argument("--quick", action="store_true", help="With --release: fewer steps, repeats and images.")
    parser.add_argument("--cpu-time", action="store_true", help="With --release: for one thread on a busy machine.")
    arguments = parser.parse_args()
    if (arguments.quick or arguments.cpu_time) and not arguments.release:
        parser.error("--quick and --cpu-time need --release.")
    works, options = [WORKS[name] for name in arguments.only or WORKS], (arguments.quick, arguments.cpu_time)
    with TemporaryDirectory() as folder:
        here = Checkout(ROOT / "src", Path(folder, "cache"), arguments.data, *options)
        if arguments.release:
            release = Checkout(arguments.release, Path(folder, "release-cache"), arguments.data, *options)
            rows = against_release(works, here, release, arguments.rounds)
        else:
            rows = against_baselines(works, here, arguments.rounds)
        if arguments.release or arguments.only:
            print(table_of(rows))
            return
        peak = here.job("products")
    budget = (
        f"float32 on every side, and {EPISODES:,} episodes for each evaluation. fewsight has the best of "
        f"{arguments.rounds} rounds; a baseline runs once. EasyFSL's time from images is extrapolated from "
        f"{PEER_EPISODES} episodes. For ResNet-12, the baseline is extrapolated from 8 episodes, and fewsight from a "
        f"fifth of the images and episodes. The best float32 matrix product ran at {peak['product']:.0f} GFLOP/s, and "
        f"the best convolution at {peak['convolution']:.0f}"
    )
    save_result("performance", rows, budget=budget, seeds=[0])


if __name__ == "__main__":
    main()
