"""Time a training step alone and beside one busy process, and compare it with the cores' arithmetic limit.

    pip install easyfsl==1.5.0
    python benchmarks/busy_machine.py CIFAR_FS_FOLDER [--release SRC_FOLDER [--release-name NAME]]

SRC_FOLDER is the src folder of another checkout. Run it on a quiet machine. It takes about three minutes on two cores.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import RESULTS, ROOT, result_section, rewrite, save_result
from performance import TRAINING_STEP, Checkout, Row

from fewsight.runtime.device import Runtime


def beside_a_busy_process(checkout: Checkout, job: str) -> float:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            return checkout.job(job)["seconds"]
        finally:
            busy.kill()


def measure(name: str, precision: str, checkout: Checkout, job: str, limit: float) -> Row:
    """``limit`` is in GFLOP/s."""
    alone, shared = checkout.job(job)["seconds"], beside_a_busy_process(checkout, job)
    rate = 2 * TRAINING_STEP / alone / 1e9
    times = {"Alone (ms)": 1000 * alone, "Beside a busy process (ms)": 1000 * shared, "Times slower": shared / alone}
    rates = {"GFLOP/s alone": rate, "The limit (GFLOP/s)": limit, "Share of the limit (%)": 100 * rate / limit}
    return {"Library": name, "Precision": precision} | times | rates


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--release", type=Path, help="The src folder of another release, to time in the same run.")
    parser.add_argument("--release-name", default="The other release", help="The name of its row.")
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        os.environ |= {"CUDA_VISIBLE_DEVICES": "", "WORKLOADS_FOLDER": folder}
        this = Checkout(ROOT / "src", arguments.data, Path(folder) / "this")
        checkouts = {"fewsight": this}
        if arguments.release:
            other = Checkout(arguments.release, arguments.data, Path(folder) / "other")
            checkouts[f"fewsight at {arguments.release_name}"] = other
        limit = max(this.job("products").values())
        rows = [measure("EasyFSL", "float32", this, "plain-training", limit)]
        rows += [measure(name, "float32", checkout, "training", limit) for name, checkout in checkouts.items()]
        if Runtime.choose("cpu").precision == "bfloat16":
            limit = max(this.job("products-bfloat16").values())
            rows += [measure(name, "bfloat16", each, "training-bfloat16", limit) for name, each in checkouts.items()]
    budget = (
        "one 5-way 1-shot episode of ProtoNet Conv-4 a step, as the mean of 150 steps, or 60 for EasyFSL. "
        "The limit is the rate of torch's best large product or convolution at that precision, in the same run"
    )
    save_result("busy-machine", rows, budget=budget, seeds=[0])
    rewrite("performance.md", "busy-machine", result_section(RESULTS / "busy-machine.json"))
