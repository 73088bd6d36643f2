"""Timing whole commands, saving what was measured, and writing it into the manual. For Linux and macOS."""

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

ROOT = Path(__file__).parent.parent
FEWSIGHT = ("-m", "fewsight")
RESULTS = ROOT / "results" / "benchmarks"


class Measured(NamedTuple):
    seconds: float
    megabytes: float
    output: str
    cpu_seconds: float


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
    script = Path(sys.argv[0]).resolve().relative_to(ROOT.resolve()).as_posix()
    command = shlex.join(["python", script, *sys.argv[1:]])
    result = {"command": command, "budget": budget, "seeds": list(seeds), "machine": machine(), "rows": list(rows)}
    write_json(RESULTS / f"{name}.json", result)
    print(result_section(RESULTS / f"{name}.json"))


def result_section(file: Path) -> str:
    """A saved result as Markdown: how it was measured, then its table."""
    result = json.loads(file.read_text("utf-8"))
    method = [f"Budget: {result['budget']}.", f"{result['machine']}."]
    if result["seeds"]:
        method.insert(1, f"Seeds: {', '.join(map(str, result['seeds']))}.")
    columns = list(dict.fromkeys(column for row in result["rows"] for column in row))
    cells = [[_cell(row.get(column)) for column in columns] for row in result["rows"]]
    return "\n\n".join([" ".join(method), f"```sh\n{result['command']}\n```", table(columns, cells)])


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


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def rewrite(page: str, name: str, text: str) -> None:
    """Replace what stands between the two ``<!-- name -->`` lines of a page in docs/."""
    (ROOT / "docs" / page).write_text(rewritten(page, name, text), "utf-8")
    print(text)


def rewritten(page: str, name: str, text: str) -> str:
    file, mark = ROOT / "docs" / page, f"<!-- {name} -->"
    content, found = re.subn(
        f"{mark}.*{mark}", lambda _: f"{mark}\n{text}\n{mark}", file.read_text("utf-8"), flags=re.S
    )
    if not found:
        sys.exit(f"{file} has no two lines that read {mark}.")
    return content
