"""Each optimisation of `fewsight.accel`, on against off, with all the others on.

    python benchmarks/kernel_gains.py [--threads 1 2] [--clock wall|cpu] [--only NAME]

One for training is timed on whole steps of `train`, on random images. One for inference is timed on embedding a batch,
without the embedding cache.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from measuring import command_line, save_result
from PIL import Image

import fewsight
from fewsight import accel
from fewsight.core.device import Runtime

REPEATS, WARM_UP = 16, 4  # each half on and half off
ONLY_BATCH = {"episodes": False}
CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}
Tick = Callable[..., None]
Work = Callable[[Tick], None]  # it calls its argument after each repeat


def training(recipe: str, overrides: dict[str, Any], data: Path, tick: Tick) -> None:
    overrides = overrides | {"train.steps": WARM_UP + REPEATS, "train.validate_every": 0}
    with TemporaryDirectory() as out:
        fewsight.train(recipe, data, out, overrides=overrides, device="cpu", precision="float32", callback=tick)


@torch.no_grad()
def embedding(tick: Tick) -> None:
    model, images = fewsight.load_model("protonet-conv4-cifar-fs"), torch.randint(256, (64, 32, 32, 3))
    model.run_on(Runtime.choose("cpu", "float32"))
    folded = model.folded()
    with accel.reusing_memory():
        for _ in range(WARM_UP + REPEATS):
            tick((folded if accel.enabled("folding") else model).embed(images))


def with_torchs_convolutions(work: Work, tick: Tick) -> None:
    """As on ARM, on more than four threads and in bfloat16, where the two convolution kernels do not apply."""
    with accel.without("first_block", "winograd"):
        work(tick)


def cases(data: Path) -> Iterator[tuple[str, str, Work]]:
    """The allocator comes first, while the heap is still as a new process has it."""

    def step(recipe: str, title: str = "", overrides: dict[str, Any] | None = None) -> tuple[str, Work]:
        return f"A step of `{recipe}`{title}", partial(training, recipe, overrides or {}, data)

    small = {"train.base_batch": 0, "train.queries": 3, "train.episodes_per_step": 1, "train.shots": 1}
    protonet, qpn = step("protonet-conv4-cpu"), step("qpn-paper", ", 20 images", small)
    batch = "Embedding 64 images with Conv-4", embedding
    yield "allocator", *qpn
    yield "waiting", *protonet
    yield "first_block", *protonet
    yield "winograd", *protonet
    yield "fused_norm", *protonet
    yield "fused_norm", *qpn
    yield "fused_norm", *step("mlcn-resnet12-tuned", ", 32 images", {"train.base_batch": 32, "stages": [ONLY_BATCH]})
    yield "fused_norm", f"{protonet[0]}, with torch's convolutions", partial(with_torchs_convolutions, protonet[1])
    yield "search", *qpn
    yield "transport", *step("deepemd-conv4-cpu", ", 20 images", small | {"stages": [{"batch": False}]})
    yield "folding", *batch


def milliseconds(work: Work, clock: Callable[[], float], toggled: str | None = None) -> list[float]:
    """The time of each repeat after the warm-up. The ``toggled`` optimisation is off in every second one."""
    times: list[float] = []
    with ExitStack() as left_out:

        def tick(*_: object) -> None:
            times.append(clock())
            left_out.close()
            if toggled and len(times) % 2:
                left_out.enter_context(accel.without(toggled))

        work(tick)
    return [1000 * (later - earlier) for earlier, later in pairwise(times[WARM_UP - 1 :])]


def off_and_on(name: str, work: Work, threads: list[int], clock: Callable[[], float]) -> list[tuple[float, float]]:
    """The medians for each number of threads. Repeats alternate, so that a drifting machine favours neither side."""

    def run(count: int, toggled: str | None = None) -> list[float]:
        torch.set_num_threads(count)
        return milliseconds(work, clock, toggled)

    if name not in ("allocator", "waiting"):
        return [(median(times[1::2]), median(times[::2])) for times in (run(count, name) for count in threads)]
    with accel.without(name):  # these last for a whole run
        off = [median(run(count)) for count in threads]
    return list(zip(off, (median(run(count)) for count in threads), strict=True))


def write_images(data: Path) -> None:
    random = np.random.default_rng(0)
    for number in range(8):
        (folder := data / "train" / f"class-{number}").mkdir(parents=True)
        for image in range(20):
            Image.fromarray(random.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(folder / f"{image}.png")


def main(data: Path, arguments: argparse.Namespace) -> None:
    write_images(data)
    clock, rows = CLOCKS[arguments.clock], []
    for name, title, work in cases(data):
        if arguments.only not in (None, name):
            continue
        for threads, (off, on) in zip(arguments.threads, off_and_on(name, work, arguments.threads, clock), strict=True):
            times = {"Off (ms)": off, "On (ms)": on, "Time saved (%)": 100 * (1 - on / off)}
            rows.append({"Optimisation": f"`{name}`", "Work": title, "Threads": threads} | times)
            print(rows[-1], flush=True)
    if arguments.only is None:
        budget = f"the median {arguments.clock} time of {REPEATS // 2} repeats or more a side, in float32"
        save_result("kernels", rows, budget=budget, seeds=[0])


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--clock", choices=CLOCKS, default="wall")
    parser.add_argument("--only", help="Time only this optimisation, and save nothing.")
    with TemporaryDirectory() as folder:
        main(Path(folder), parser.parse_args())
