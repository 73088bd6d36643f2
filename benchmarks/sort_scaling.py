"""How the time and memory of `fewsight sort` grow with the heap.

    python benchmarks/sort_scaling.py

The photos have 16 × 16 pixels and the backbone is a tiny Conv-4, so that the cost is that of the sorting itself. Each
size is a fresh process with an empty cache. The cost of a heap of one photo, which is mostly start-up, is taken off.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from measuring import FEWSIGHT, ROOT, python, save_result
from PIL import Image

BACKBONE = ROOT / "tests/formats/v1/run"
CLASSES, SHOTS = 4, 5


def write_photo(file: Path, label: int, random: np.random.Generator) -> None:
    pattern = np.random.default_rng(label).uniform(0, 255, (4, 4, 3)).repeat(4, 0).repeat(4, 1)
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((pattern + random.normal(0, 40, pattern.shape)).clip(0, 255).astype(np.uint8)).save(file)


def sort(classifier: Path, size: int, random: np.random.Generator) -> tuple[float, float]:
    """CPU-seconds and megabytes."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        for number in range(size):
            write_photo(folder / f"heap/{number}.png", number % CLASSES, random)
        environment = {"FEWSIGHT_CACHE": str(folder / "cache"), "OMP_NUM_THREADS": "1"}
        run = python(*FEWSIGHT, "sort", classifier, folder / "heap", "--out", folder / "out", environment=environment)
        assert len(list(folder.glob("out/*/*.png"))) == size
        return run.cpu_seconds, run.megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", nargs="+", type=int, default=[2000, 20_000])
    sizes, random = parser.parse_args().sizes, np.random.default_rng(0)
    with TemporaryDirectory() as name:
        photos, classifier = Path(name, "photos"), Path(name, "tiny.fewsight")
        for label, shot in np.ndindex(CLASSES, SHOTS):
            write_photo(photos / f"{label}/{shot}.png", label, random)
        python(*FEWSIGHT, "fit", photos, "--out", classifier, "--backbone", BACKBONE)
        (start_up, _), *measured = [sort(classifier, size, random) for size in (1, *sizes)]
    rows = [
        {
            "Photos": size,
            "CPU-seconds": seconds,
            "Without start-up": seconds - start_up,
            "Times the first": (seconds - start_up) / (measured[0][0] - start_up),
            "Peak memory (MB)": megabytes,
        }
        for size, (seconds, megabytes) in zip(sizes, measured, strict=True)
    ]
    save_result("heap-scaling", rows, budget="one run of each, on 16 px photos with a tiny Conv-4", seeds=[0])


if __name__ == "__main__":
    main()
