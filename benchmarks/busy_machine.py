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


def beside_a_busy_process(checkout: Checkout, job: str) -> float:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            return checkout.job(job)["seconds"]
        finally:
            busy.kill()


def measure(name: str, checkout: Checkout, job: str, limit: float) -> Row:
    """``limit`` is in GFLOP/s."""
    alone, shared = checkout.job(job)["seconds"], beside_a_busy_process(checkout, job)
    rate = 2 * TRAINING_STEP / alone / 1e9
    times = {"Alone (ms)": 1000 * alone, "Beside a busy process (ms)": 1000 * shared, "Times slower": shared / alone}
    return {"Library": name} | times | {"GFLOP/s alone": rate, "Share of the limit (%)": 100 * rate / limit}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--release", type=Path, help="The src folder of another release, to time in the same run.")
    parser.add_argument("--release-name", default="The other release", help="The name of its row.")
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        os.environ |= {"CUDA_VISIBLE_DEVICES": "", "WORKLOADS_FOLDER": folder}
        this = Checkout(ROOT / "src", arguments.data, Path(folder) / "this")
        cases = [("fewsight", this, "training"), ("EasyFSL", this, "plain-training")]
        if arguments.release:
            other = Checkout(arguments.release, arguments.data, Path(folder) / "other")
            cases.insert(1, (f"fewsight at {arguments.release_name}", other, "training"))
        best = max(this.job("products").values())
        rows = [measure(*case, best) for case in cases]
    budget = (
        "one 5-way 1-shot episode of ProtoNet Conv-4 a step, as the mean of 150 steps, or 60 for EasyFSL. "
        f"The limit is the {best:.0f} GFLOP/s of torch's best large float32 product or convolution, in the same run"
    )
    save_result("busy-machine", rows, budget=budget, seeds=[0])
    rewrite("performance.md", "busy-machine", result_section(RESULTS / "busy-machine.json"))
