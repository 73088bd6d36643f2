"""Time ``predict`` and ``fit`` beside a plain float32 loop on the same backbone, and ``fit`` at 100 and 1,000 classes.

    python benchmarks/classifier_speed.py speed PHOTOS
    python benchmarks/classifier_speed.py presets PHOTOS
    python benchmarks/classifier_speed.py scale PHOTOS [--backbone NAME]

PHOTOS is a folder of class folders: 10 or more for speed and presets, and 1,000 or more for scale. Five photos of each
are used. Run it on a quiet machine, under Linux.
"""

import argparse
import resource
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import FEWSIGHT, python, save_result
from plain_probe import class_tokens, load_network, load_siglip, siglip_vectors

from fewsight import FewShotClassifier
from fewsight.classifier.presets import DEFAULT_BACKBONE
from fewsight.core.device import Runtime
from fewsight.data.folders import list_classes

SHOTS, TIMED = 5, 16


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def first_classes(folder: Path, count: int) -> tuple[list[Path], list[str]]:
    classes = list(list_classes(folder).files.items())[:count]
    if len(classes) < count:
        raise SystemExit(f"{folder} has fewer than {count} classes.")
    pairs = [(path, name) for name, paths in classes for path in paths[:SHOTS]]
    return [path for path, _ in pairs], [name for _, name in pairs]


def speed(folder: Path) -> None:
    paths, labels = first_classes(folder, 10)
    plain, rows = seconds(partial(class_tokens, load_network(), paths), repeats=2), []
    for precision in sorted({Runtime.choose("cpu").precision, "float32"}):
        classifier = FewShotClassifier(device="cpu", precision=precision)
        fit = seconds(partial(classifier.fit, paths, labels))
        predict = seconds(partial(classifier.predict, paths), repeats=2)
        rows.append(
            {
                "Our precision": precision,
                "`predict`, photos a second": len(paths) / predict,
                "The float32 loop, photos a second": len(paths) / plain,
                "Ratio": plain / predict,
                "`fit`, as a multiple of the loop's time": fit / plain,
            }
        )
    save_result("classifier-speed", rows, budget=f"{len(paths)} photos")


def presets(folder: Path) -> None:
    """Each preset beside plain float32 loops over its backbones at 224 px, and the peak memory of the command."""
    paths, labels = first_classes(folder, 7)  # more than the 32 photos that are decoded at once
    timed, rows = paths[:TIMED], []
    dino = seconds(partial(class_tokens, load_network(), timed), repeats=2)
    siglip = seconds(partial(siglip_vectors, load_siglip(), timed), repeats=2)
    with TemporaryDirectory() as temporary:
        for preset, plain in (("fast", dino), ("default", dino), ("best", dino + siglip)):
            file = Path(temporary) / f"{preset}.fewsight"
            FewShotClassifier(preset=preset, device="cpu").fit(paths[: 2 * SHOTS], labels[: 2 * SHOTS]).save(file)
            row = {"Preset": preset}
            for precision in sorted({Runtime.choose("cpu").precision, "float32"}):
                classifier = FewShotClassifier.load(file, device="cpu", precision=precision)
                predict = seconds(partial(classifier.predict, timed), repeats=2)
                row[f"Photos a second, {precision}"] = len(timed) / predict
                row[f"Ratio to the loops, {precision}"] = plain / predict
            rows.append(row | {"Peak memory of the command, MB": peak_megabytes("predict", file, *paths)})
    save_result("classifier-preset-speed", rows, budget=f"{len(timed)} photos, and {len(paths)} for the memory")


def peak_megabytes(*words: object) -> float:
    """Through a small process in between, as Linux counts a parent's memory into its child's peak."""
    between = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return int(python("-c", between, sys.executable, *FEWSIGHT, *words, "--device", "cpu").output) / 1e3


def scale(folder: Path, backbone: str) -> None:
    FewShotClassifier(backbone).fit(*first_classes(folder, 2))  # so that neither size pays for the imports
    times = []
    for count in (100, 1000):
        paths, labels = first_classes(folder, count)
        classifier = FewShotClassifier(backbone)
        times.append(seconds(partial(classifier.fit, paths, labels)))
        rate = 200 / seconds(partial(classifier.predict, paths[:200]))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
        print(f"{count:4} classes: fit {times[-1]:.1f} s, predict {rate:.1f} photos a second, {peak:.0f} MB")
    print(f"{times[1] / times[0]:.1f}× the time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["speed", "presets", "scale"])
    parser.add_argument("photos", type=Path)
    parser.add_argument("--backbone", default=DEFAULT_BACKBONE, help="for scale")
    arguments = parser.parse_args()
    if arguments.what == "speed":
        speed(arguments.photos)
    elif arguments.what == "presets":
        presets(arguments.photos)
    else:
        scale(arguments.photos, arguments.backbone)


if __name__ == "__main__":
    main()
