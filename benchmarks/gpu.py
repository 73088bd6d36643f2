"""What to run when a GPU is at hand, most useful first. Run it again to go on.

    python benchmarks/gpu.py data/cifar_fs OUT [--minutes 30] [--only WORD] [--steps N]

OUT/results.json gains an entry for each finished job, with the card, torch's version and the command. Each finished
model is also kept in half precision, as OUT/JOB.safetensors. --steps shortens the training jobs, to try them on a CPU.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import torch
from measuring import ROOT, command_line

import fewsight
from fewsight.core.device import Runtime
from fewsight.core.files import write_json
from fewsight.core.recipe_files import built_in_recipes
from fewsight.models.weights import MODEL_FILE, MODEL_FORMAT

AT_32 = {"data.image_size": 32, "data.crop_fraction": 1}
BRANCHES = [f"head.{branch}_correlation" for branch in ("self", "cross", "pattern")]
MODULES = ["head.attention", "head.hierarchy", "head.generator"]
DEVICE = Runtime.choose()


def tests() -> dict[str, Any]:
    done = run(
        "-m", "pytest", "-q", *(f"tests/{name}" for name in ("core", "accel", "training", "evaluation", "models"))
    )
    return {"command": "pytest", "passed": done.returncode == 0, "output": done.stdout[-4000:]}


def workload(name: str) -> dict[str, Any]:
    """The plain version, ours, and ours with the Triton search."""
    found = {"command": f"python benchmarks/workloads.py {name} DATA --folder OUT --device {DEVICE.device}"}
    options = (arguments.data.resolve(), "--folder", arguments.out.resolve(), "--device", DEVICE.device)
    for side, job, triton in (("plain", f"plain-{name}", "0"), ("chunked", name, "0"), ("triton", name, "1")):
        done = run("benchmarks/workloads.py", job, *options, FEWSIGHT_TRITON=triton)
        found[side] = done.stderr[-2000:] if done.returncode else json.loads(done.stdout)
        if not done.returncode:
            found[side]["answer"] = found[side]["answer"][:5]
    return found


def run(*words: object, **environment: str) -> subprocess.CompletedProcess[str]:
    options = {"cwd": ROOT, "env": os.environ | environment, "capture_output": True, "text": True}
    return subprocess.run([sys.executable, *map(str, words)], timeout=deadline - time.monotonic(), **options)


def trained(name: str, recipe: str, overrides: dict[str, Any]) -> dict[str, Any] | None:
    """None if the time ran out first."""
    if arguments.steps is not None:
        overrides = overrides | {"train.steps": arguments.steps, "train.validate_every": 0}
    folder, minutes = arguments.out / name, (deadline - time.monotonic()) / 60
    fewsight.train(recipe, arguments.data, folder, overrides=overrides, resume=True, minutes=minutes)
    card = MODEL_FORMAT.read_header(folder / MODEL_FILE)
    if card.steps_done < card.run.recipe.train.steps:
        return None
    fewsight.save_half_precision(folder, arguments.out / f"{name}.safetensors")
    found: dict[str, Any] = {"command": card.run.command, "training_seconds": card.seconds}
    for shots in (1, 5):
        started = time.monotonic()
        result = fewsight.evaluate(folder, arguments.data, shots=shots, episodes=2000 if arguments.steps is None else 2)
        found[f"{shots}-shot"] = {"result": str(result), "seconds": round(time.monotonic() - started, 1)}
    return found


def jobs() -> dict[str, Callable[[], dict[str, Any] | None]]:
    def training(name: str, recipe: str, overrides: dict[str, Any]) -> dict[str, Any]:
        return {name: partial(trained, name, recipe, overrides)}

    listed: dict[str, Any] = {"tests": tests, "search": partial(workload, "search")}
    listed |= training("mlcn-32px", "mlcn-paper", AT_32)
    listed |= training("mlcn-32px-000", "mlcn-paper", AT_32 | dict.fromkeys(BRANCHES, False))
    listed |= {"qpn-step": partial(workload, "qpn")} | training("qpn-84px", "qpn-paper", {})
    listed |= training("mlcn-84px", "mlcn-paper", {})
    for name, recipe, keys, size in (
        ("mlcn-32px", "mlcn-paper", BRANCHES, AT_32),
        ("qpn-84px", "qpn-paper", MODULES, {}),
    ):
        for switches in list(product((False, True), repeat=3))[:-1]:
            code = "".join(str(int(switch)) for switch in switches)
            listed |= training(f"{name}-{code}", recipe, size | dict(zip(keys, switches, strict=True)))
    for recipe in built_in_recipes():
        if recipe.endswith("-paper") and recipe not in ("mlcn-paper", "qpn-paper"):
            listed |= training(recipe, recipe, {})
    return listed


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--only", default="", help="Run the jobs whose name holds this word.")
    parser.add_argument("--steps", type=int)
    arguments = parser.parse_args()
    deadline, file = time.monotonic() + 60 * arguments.minutes, arguments.out / "results.json"
    results = json.loads(file.read_text(encoding="utf-8")) if file.exists() else {}
    for name, job in jobs().items():
        if name in results or arguments.only not in name:
            continue
        try:
            result = job() if time.monotonic() < deadline else None
        except subprocess.TimeoutExpired:
            result = None
        if result is None:
            print(f"Out of time at {name}.")
            break
        results[name] = result | {"card": DEVICE.describe(), "torch": torch.__version__, "precision": DEVICE.precision}
        write_json(file, results)
        print(name, json.dumps(results[name]))
