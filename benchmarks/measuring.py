"""What the scripts share: timing whole commands (on Linux or macOS), saving results, and showing them as Markdown."""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

from fewsight.core.files import write_json

ROOT = Path(__file__).resolve().parent.parent
FEWSIGHT = ("-m", "fewsight")
RESULTS = ROOT / "results" / "benchmarks"


class Measured(NamedTuple):
    seconds: float
    megabytes: float
    output: str
    cpu_seconds: float

    def elapsed(self, cpu_time: bool) -> float:
        return self.cpu_seconds if cpu_time else self.seconds


def command_line(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


def release_folder(text: str) -> Path:
    """The src folder of another checkout. With a wrong one, Python would silently import the installed fewsight."""
    if not Path(text, "fewsight").is_dir():
        raise argparse.ArgumentTypeError(f"{text} has no fewsight package in it")
    return Path(text).resolve()


def python(*words: object, environment: Mapping[str, str] | None = None) -> Measured:
    """Run the interpreter with these arguments. The memory is the peak of its largest process."""
    started, words = time.perf_counter(), (sys.executable, *map(str, words))
    with TemporaryFile("w+") as out, TemporaryFile("w+") as errors:
        process = subprocess.Popen(words, stdout=out, stderr=errors, env=os.environ | dict(environment or {}))
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
        out.seek(0)
        errors.seek(0)
        if process.returncode:
            raise RuntimeError(f"{' '.join(words)} failed:\n{errors.read()[-3000:]}")
        megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        return Measured(seconds, megabytes, out.read(), usage.ru_utime + usage.ru_stime)


def machine() -> str:
    code = """
import torch
from fewsight.core.errors import counted
from fewsight.core.device import Runtime
here, threads = Runtime.choose("cpu"), counted(torch.get_num_threads(), "thread")
vectors, kind = torch.backends.cpu.get_cpu_capability(), "with" if here.precision == "bfloat16" else "without"
print(f"{here.describe()} ({vectors}, {kind} bfloat16), {threads}, torch {torch.__version__}")
"""
    return python("-c", code).output.strip()


def estimate(mean: float, ci95: float) -> dict[str, float]:
    """A cell that is shown as a mean ± its 95% interval."""
    return {"mean": mean, "ci95": ci95}


def save_result(name: str, rows: Sequence[Mapping[str, Any]], *, budget: str, seeds: Sequence[int] = ()) -> None:
    """Write results/benchmarks/NAME.json, with the command and the machine, and show its table.

    Each row maps a column's heading to a text, a number, an ``estimate`` or None. Units belong in the heading.
    """
    script = Path(sys.argv[0]).resolve().relative_to(ROOT).as_posix()
    command = shlex.join(["python", script, *sys.argv[1:]])
    result = {"command": command, "budget": budget, "seeds": list(seeds), "machine": machine(), "rows": list(rows)}
    write_json(RESULTS / f"{name}.json", result)
    print(result_section(read_result(name)))


def read_result(name: str) -> dict[str, Any]:
    return json.loads((RESULTS / f"{name}.json").read_text("utf-8"))


def result_section(result: Mapping[str, Any]) -> str:
    """A saved result as Markdown: how it was measured, then its table."""
    method = [f"Budget: {result['budget']}.", f"{result['machine']}."]
    if result["seeds"]:
        method.insert(1, f"Seeds: {', '.join(map(str, result['seeds']))}.")
    return "\n\n".join([" ".join(method), f"```sh\n{result['command']}\n```", table_of(result["rows"])])


def table_of(rows: Sequence[Mapping[str, Any]]) -> str:
    """A Markdown table, from rows as ``save_result`` takes them."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns), *([_cell(row.get(column)) for column in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value: Any) -> str:
    match value:
        case None:
            return ""
        case {"mean": mean, "ci95": ci95}:
            return f"{mean:.1f} ± {ci95:.1f}"
        case float() if abs(value) < 100:
            return f"{value:.1f}" if abs(value) >= 1 else f"{value:.2g}"
        case bool() | str():
            return str(value)
    return f"{value:,.0f}"


def rewrite(page: str, name: str, text: str) -> None:
    """Replace what stands between the two ``<!-- name -->`` lines of a page in docs/."""
    file, mark = ROOT / "docs" / page, f"<!-- {name} -->"
    content, found = re.subn(
        f"{mark}.*{mark}", lambda _: f"{mark}\n{text}\n{mark}", file.read_text("utf-8"), flags=re.S
    )
    if not found:
        sys.exit(f"{file} has no two lines that read {mark}.")
    file.write_text(content, "utf-8")
    print(text)
