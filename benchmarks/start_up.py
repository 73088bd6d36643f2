"""How long commands take from start to end, beside `python -c "import torch"`.

    python benchmarks/start_up.py PHOTO FILE.fewsight [FILE.onnx...] [--release SRC]

The commands take turns, and each time is the median of its rounds. `predict` runs with the embedding cache off.
"""

from pathlib import Path
from statistics import median

from measuring import FEWSIGHT, ROOT, Measured, command_line, python, release_folder, save_result, table_of


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("photo", type=Path)
    parser.add_argument("classifier", type=Path, help="With --release, that release must be able to open the files.")
    parser.add_argument("exported", type=Path, nargs="*")
    parser.add_argument("--release", type=release_folder, help="Compare with this src folder, and save nothing.")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cpu-time", action="store_true", help="Count CPU time, as for one thread on a busy machine.")
    arguments = parser.parse_args()
    commands = {'`python -c "import torch"`': ("-c", "import torch")}
    for file in (arguments.classifier, *arguments.exported):
        commands[f"`predict {file.name}`, one photo"] = (*FEWSIGHT, "predict", file, arguments.photo, "--no-cache")
    commands["`inspect`"] = (*FEWSIGHT, "inspect", arguments.classifier)
    commands |= {f"`{words}`": (*FEWSIGHT, *words.split()) for words in ("list models", "--help")}

    ours, release = ROOT / "src", arguments.release
    runs: dict[tuple[str, Path], list[Measured]] = {
        (name, src): [] for name in commands for src in (ours, release) if src
    }
    for _ in range(arguments.rounds):
        for (name, src), own in runs.items():
            own.append(python(*commands[name], environment={"PYTHONPATH": str(src)}))
    seconds = {key: median(run.elapsed(arguments.cpu_time) for run in own) for key, own in runs.items()}

    rows = []
    for name in commands:
        row = {"Command": name, "Seconds": seconds[name, ours]}
        row["Ratio"] = seconds[name, ours] / next(iter(seconds.values()))
        row["Peak memory, MB"] = runs[name, ours][-1].megabytes
        if release:
            row["The release, seconds"] = seconds[name, release]
            row["Change, %"] = 100 * (seconds[name, ours] / seconds[name, release] - 1)
        rows.append(row)
    if release:
        print(table_of(rows))
    else:
        clock = " of CPU time" if arguments.cpu_time else ""
        save_result("start-up", rows, budget=f"the median of {arguments.rounds} rounds{clock}")


if __name__ == "__main__":
    main()
