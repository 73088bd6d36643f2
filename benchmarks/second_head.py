"""What a head costs in the all-way protocol, once another has filled the cache of features.

python benchmarks/second_head.py grocery=data/grocery:81:10
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import FEWSIGHT, python, save_result
from photo_sets import linked, photo_set

from fewsight.classifier.presets import DEFAULT_BACKBONE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=photo_set, help="NAME=FOLDER:CLASSES:PHOTOS")
    parser.add_argument("--backbone", default=DEFAULT_BACKBONE)
    parser.add_argument("--heads", nargs="+", default=["protonet", "simpleshot", "alphatim"])
    arguments, rows, kept = parser.parse_args(), [], 0
    with TemporaryDirectory() as temporary:
        data, cache = linked(arguments.photos.paths, Path(temporary, "data")), Path(temporary, "cache")
        words = ("evaluate", arguments.backbone, "--data", data, "--protocol", "all-way", "--shots", 5, "--json")
        for head in arguments.heads:
            done = python(*FEWSIGHT, *words, "--head", head, environment={"FEWSIGHT_CACHE": str(cache)})
            before, kept = kept, len(list(cache.glob("features/*/*")))
            rows.append(
                {
                    "Head": f"`{head}`",
                    "Accuracy (%)": json.loads(done.output)["accuracy"],
                    "New entries in the cache": kept - before,
                    "Seconds": done.seconds,
                    "Peak memory (MB)": done.megabytes,
                }
            )
    save_result("second-head", rows, budget=f"{arguments.backbone}, 5 draws of 5 shots, the heads in turn", seeds=[0])


if __name__ == "__main__":
    main()
