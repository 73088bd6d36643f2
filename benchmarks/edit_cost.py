"""Add one photo to a classifier of 1,000 classes, with this code and with an earlier release, in one run.

    python benchmarks/edit_cost.py PHOTOS RELEASE [--classes 1000] [--shots 5]

PHOTOS is a folder of class folders, and RELEASE the src folder of a checkout of 9355f4d. Both versions edit copies of
one file, which the release fits on the default backbone. Its embeddings are drawn at random around a centre for each
class, since the real ones would take minutes to compute. The added photos are real. It needs Linux.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
from measuring import FEWSIGHT, ROOT, python, save_result

# It runs under the release, and so uses the release's names.
MAKE_FILE = """
import sys
from pathlib import Path
import torch
from fewsight import FewShotClassifier
from fewsight.classifier.file import write_classifier
from fewsight.classifier.fitting import refit
from fewsight.classifier.gallery import Entry, Gallery

file, classes, shots, *paths = sys.argv[1:]
classes, shots = int(classes), int(shots)
small = FewShotClassifier().fit(paths, ["a", "b"])._fitted
torch.manual_seed(0)
tensors = {"signature": torch.randint(256, (classes * shots, 16, 16, 3), dtype=torch.uint8)}
for key in small.gallery.tensors.keys() - {"signature", "regions"}:
    views, size = small.gallery.tensors[key].shape[1:]
    centres = torch.randn(classes, 1, size).repeat_interleave(shots, 0)
    tensors[key] = (centres + 2.5 * torch.randn(len(centres), 1, size) + torch.randn(len(centres), views, size)).half()
entries = [Entry(f"{row}.jpg", f"class {row // shots}", f"{row:016x}") for row in range(classes * shots)]
thumbnail = next(iter(small.gallery.thumbnails.values()))
write_classifier(Path(file), refit(small, Gallery(entries, tensors, {entry.id: thumbnail for entry in entries})))
"""


def cpu_seconds(process: subprocess.Popen[str]) -> float:
    user, system = Path(f"/proc/{process.pid}/stat").read_text().split()[13:15]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def measure(source: Path, file: Path, photos: list[Path]) -> dict[str, float]:
    """Three edits through the server: the first after it starts, a second, and a third beside predictions."""
    words, environment = [sys.executable, *FEWSIGHT, "serve", file, "--port", "0"], {"PYTHONPATH": str(source)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(words, env=os.environ | environment, **pipes) as server, ThreadPoolExecutor(1) as pool:
        try:
            client = httpx.Client(base_url=server.stdout.readline().split()[-1], timeout=600, trust_env=False)

            def timed(route: str, photo: Path) -> float:
                started, upload = time.perf_counter(), {"files": photo.read_bytes()}
                client.post(f"/api/{route}", data={"label": "class 7"}, files=upload).raise_for_status()
                return time.perf_counter() - started

            def cpu_of_adding(photo: Path) -> float:
                before = cpu_seconds(server)
                timed("photos", photo)
                return cpu_seconds(server) - before

            timed("predict", photos[0])
            first, second = map(cpu_of_adding, photos[:2])
            alone, adding, waits = timed("predict", photos[0]), pool.submit(timed, "photos", photos[2]), []
            while not adding.done():
                waits.append(timed("predict", photos[0]))
            adding.result()
        finally:
            server.kill()
    return {
        "The first added photo, CPU-seconds": first,
        "The next, CPU-seconds": second,
        "A prediction alone, seconds": alone,
        "The slowest prediction during an edit, seconds": max(waits),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("release", type=Path)
    parser.add_argument("--classes", type=int, default=1000)
    parser.add_argument("--shots", type=int, default=5)
    arguments = parser.parse_args()
    photos, release = sorted(arguments.photos.glob("*/*"))[:5], arguments.release.resolve()
    with TemporaryDirectory() as folder:
        file, size = Path(folder) / "large.fewsight", (arguments.classes, arguments.shots)
        python("-c", MAKE_FILE, file, *size, *photos[:2], environment={"PYTHONPATH": str(release)})
        before, now = (
            measure(source, shutil.copy(file, Path(folder) / f"{number}.fewsight"), photos[2:])
            for number, source in enumerate([release, ROOT.resolve() / "src"])
        )
    rows = [{"Measure": key, "9355f4d": before[key], "Now": now[key], "Ratio": now[key] / before[key]} for key in now]
    save_result("edit-cost", rows, budget=f"{size[0]:,} classes of {size[1]} photos", seeds=[0])


if __name__ == "__main__":
    main()
