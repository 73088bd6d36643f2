"""Run ``fewsight demo`` as a new user would, with nothing cached, and save its accuracy and time.

python benchmarks/demo.py
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import FEWSIGHT, estimate, python, save_result

from fewsight.training.demo import STEPS

TITLES = {"pixels": "Raw pixels, %", "mlcn": "MLCN, %", "qpn": "QPN, %"}


def main() -> None:
    with TemporaryDirectory() as folder:
        nothing_cached = {"FEWSIGHT_CACHE": f"{folder}/cache", "NUMBA_CACHE_DIR": f"{folder}/kernels"}
        measured = python(*FEWSIGHT, "demo", "--out", folder, environment=nothing_cached)
        result = json.loads((Path(folder) / "result.json").read_text("utf-8"))
    row = {title: estimate(result[name], result["ci95"][name]) for name, title in TITLES.items()}
    budget = f"{STEPS} steps for each method, {result['episodes']:,} test episodes"
    save_result("demo", [row | {"Seconds": measured.seconds}], budget=budget, seeds=[result["seed"]])


if __name__ == "__main__":
    main()
