"""Test shipped models, and keep their figures in results/models/. NAME=RUN first ships that run's weights.

python benchmarks/shipped_models.py data/cifar_fs NAME[=RUN] ... [--episodes 2000]
"""

import hashlib
import sys
from pathlib import Path

from measuring import ROOT, command_line

import fewsight
from fewsight.core.files import write_json
from fewsight.models.weights import MODEL_FORMAT, model_file, save_half_precision


def ship(run: str, file: Path) -> None:
    card = MODEL_FORMAT.read_header(model_file(run))
    if card.steps_done < card.run.recipe.train.steps:
        sys.exit(f"{run} is unfinished.")
    save_half_precision(run, file)


def measure(file: Path, data: str, episodes: int) -> dict[str, object]:
    card, tests = MODEL_FORMAT.read_header(file), []
    for shots in (1, 5):
        result = fewsight.evaluate(file.stem, data, shots=shots, episodes=episodes, precision="float32")
        options = f"--shots {shots} --episodes {episodes} --precision float32"
        command = f"fewsight evaluate {file.stem} --data {data} {options}"
        tests.append({"command": command, "seed": result.seed, "accuracy": result.accuracy, "ci95": result.ci95})
        print(result)
    training = card.run.model_dump(include={"command", "seed", "hardware", "precision", "threads"})
    return {
        "sha256": hashlib.sha256(file.read_bytes()).hexdigest(),
        "weights": sum(weight.numel() for weight in fewsight.load_model(file).parameters()),
        "training": training | {"steps": card.total_steps, "seconds": card.total_seconds},
        "data": Path(data).name + (f" ({result.data_mark})" if result.data_mark else ""),
        "tests": tests,
    }


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("data")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--episodes", type=int, default=2000)
    asked = parser.parse_args()
    for name, _, source in (word.partition("=") for word in asked.models):
        shipped = ROOT / "src/fewsight/models/shipped" / f"{name}.safetensors"
        if source:
            ship(source, shipped)
        write_json(ROOT / "results/models" / f"{name}.json", measure(shipped, asked.data, asked.episodes))
