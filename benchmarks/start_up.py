"""How long commands take from start to end, beside ``python -c "import torch"``.

    python benchmarks/start_up.py PHOTO FILE.fewsight FILE.onnx...

Run it on a quiet machine. The commands take turns, and each figure is the median of its rounds.
"""

import argparse
from pathlib import Path
from statistics import median

from measuring import FEWSIGHT, python, save_result

ROUNDS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photo", type=Path)
    parser.add_argument("classifier", type=Path)
    parser.add_argument("exported", type=Path, nargs="+")
    arguments = parser.parse_args()
    commands = {'`python -c "import torch"`': ("-c", "import torch")}
    for file in (arguments.classifier, *arguments.exported):
        commands[f"`predict {file.name}`, one photo"] = (*FEWSIGHT, "predict", file, arguments.photo, "--no-cache")
    commands["`inspect`"] = (*FEWSIGHT, "inspect", arguments.classifier)
    commands |= {f"`{words}`": (*FEWSIGHT, *words.split()) for words in ("list models", "--help")}
    rounds = [{name: python(*words) for name, words in commands.items()} for _ in range(ROUNDS)]
    seconds = {name: median(each[name].seconds for each in rounds) for name in commands}
    torch_alone = next(iter(seconds.values()))
    rows = [
        {"Command": name, "Seconds": time, "Ratio": time / torch_alone}
        | {"Peak memory, MB": rounds[-1][name].megabytes}
        for name, time in seconds.items()
    ]
    save_result("start-up", rows, budget=f"the median of {ROUNDS} rounds")


if __name__ == "__main__":
    main()
