"""Train every method's CPU recipe for 1,000 steps, test it beside its untrained self, and keep that in results/.

    python benchmarks/methods.py CIFAR_FS_FOLDER RUNS_FOLDER [--jobs 2] [--only maml,tpn [--save NAME]] [--validation]

Each method gets one thread; together they take about two hours of one core. What is finished is kept in RUNS_FOLDER,
until its recipe changes. With --validation, no test class is looked at: use that to choose settings. The rows of
--only are kept only with --save, as a table of their own, since their machine may be another.
"""

import argparse
import json
import os
import shutil
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from measuring import FEWSIGHT, ROOT, estimate, python, save_result

import fewsight

STEPS, EPISODES = 1000, 600


def remembered(file: Path, *words: object) -> dict[str, Any]:
    if not file.exists():
        file.write_text(json.dumps(python(*FEWSIGHT, *words)._asdict()))
    return json.loads(file.read_text())


def untimed_test(folder: Path, data: Path, steps: int, shots: int) -> dict[str, Any]:
    """Called in a process that stays, to spare each test the start of torch."""
    file, run = folder / f"{steps}-{shots}-shot-untimed.json", folder / str(steps)
    if not file.exists():
        if not steps:
            fewsight.train(folder / "recipe.toml", data, run, overrides={"train.steps": 0}, resume=True)
        file.write_text(json.dumps(fewsight.evaluate(run, data, shots=shots, episodes=EPISODES).as_dict()))
    return json.loads(file.read_text())


def measure(method: str, data: Path, runs: Path, validation: bool, workers: Executor) -> dict[str, Any]:
    folder, recipe = runs / method, ROOT / f"src/fewsight/recipes/{method}-conv4-cpu.toml"
    if folder.exists() and (folder / "recipe.toml").read_bytes() != recipe.read_bytes():
        shutil.rmtree(folder)
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(recipe, folder / "recipe.toml")
    run, timing = folder / str(STEPS), folder / f"{STEPS}.json"
    if not timing.exists():  # an interrupted run starts again, so that its time is whole
        shutil.rmtree(run, ignore_errors=True)
    training = remembered(
        timing, "train", folder / "recipe.toml", "--data", data, "--out", run, "--set", f"train.steps={STEPS}"
    )
    if validation:
        return {"Method": method, "Training": training["output"].strip()}
    options = ("--data", data, "--shots", 5, "--episodes", EPISODES, "--json")
    testing = remembered(folder / f"{STEPS}-5-shot.json", "evaluate", run, *options)
    five = json.loads(testing["output"])
    untrained, one = (workers.submit(untimed_test, folder, data, *case).result() for case in ((0, 5), (STEPS, 1)))
    return {
        "Method": f"`{method}` (transductive)" if five["transductive"] else f"`{method}`",
        "Untrained, 5 shots": estimate(untrained["accuracy"], untrained["ci95"]),
        "5 shots": estimate(five["accuracy"], five["ci95"]),
        "1 shot": estimate(one["accuracy"], one["ci95"]),
        "Training, CPU s": round(training["cpu_seconds"]),
        "Testing, CPU s": round(testing["cpu_seconds"]),
        "Testing, MB": round(testing["megabytes"]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--only")
    parser.add_argument("--save")
    parser.add_argument("--validation", action="store_true")
    options = parser.parse_args()
    listed = json.loads(python(*FEWSIGHT, "list", "methods", "--json").output)
    methods = [row["name"] for row in listed if not row["needs_names"]]

    def row(method: str) -> dict[str, Any]:
        cells = measure(method, options.data, options.runs, options.validation, workers)
        print(*cells.values(), sep="  ", flush=True)
        return cells

    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as workers, ThreadPoolExecutor(options.jobs) as pool:
        jobs = [pool.submit(row, method) for method in (options.only.split(",") if options.only else methods)]
    rows = [job.result() for job in jobs]
    if (options.save or not options.only) and not options.validation:
        save_result(options.save or "methods", rows, budget=f"{STEPS:,} steps, {EPISODES} test episodes", seeds=[0])


if __name__ == "__main__":
    main()
