"""Time a training step alone and beside one busy process, and compare it with the cores' arithmetic limit.

    pip install easyfsl==1.5.0
    python benchmarks/busy_machine.py CIFAR_FS_FOLDER [--release SRC_FOLDER [--release-name NAME]]

SRC_FOLDER is the src folder of another checkout. Run it on a quiet machine. It takes about three minutes on two cores.
"""

import subprocess
import sys

from measuring import RESULTS, result_section, rewrite, save_result
from performance import TRAINING_STEP, Checkout, Row, checkouts

from fewsight.core.device import Runtime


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
    with checkouts(__doc__) as (this, others):
        releases = {"fewsight": this} | {f"fewsight at {name}": other for name, other in others.items()}
        limit = max(this.job("products").values())
        rows = [measure("EasyFSL", "float32", this, "plain-training", limit)]
        rows += [measure(name, "float32", checkout, "training", limit) for name, checkout in releases.items()]
        if Runtime.choose("cpu").precision == "bfloat16":
            limit = max(this.job("products-bfloat16").values())
            rows += [measure(name, "bfloat16", each, "training-bfloat16", limit) for name, each in releases.items()]
    budget = (
        "one 5-way 1-shot episode of ProtoNet Conv-4 a step, as the mean of 150 steps, or 60 for EasyFSL. "
        "The limit is the rate of torch's best large product or convolution at that precision, in the same run"
    )
    save_result("busy-machine", rows, budget=budget, seeds=[0])
    rewrite("performance.md", "busy-machine", result_section(RESULTS / "busy-machine.json"))
