"""MkDocs hook that writes the command reference and the methods' settings from the code, at build time."""

import inspect
import json
import re
from typing import Any

import typer
from typer.testing import CliRunner

from fewsight import Head
from fewsight.cli import app
from fewsight.methods import HEADS


def commands() -> str:
    """Each command's --help."""
    sections = []
    for name in typer.main.get_command(app).commands:
        result = CliRunner().invoke(app, [name, "--help"], prog_name="fewsight", terminal_width=100)
        sections.append(f"### `{name}`\n\n```text\n{result.output}```\n")
    return "\n".join(sections)


def settings() -> str:
    """Each method's summary and citation, and a table of its settings."""
    sections = []
    for name, head in sorted(HEADS.items()):
        summary, citation, *_ = inspect.getdoc(head).split("\n\n")
        citation, meanings = re.sub(r"https://\S+", r"<\g<0>>", citation), _meanings(head)
        sections.append(f"### `{name}`\n\n{summary}\n\n{citation}\n\n| Key | Default | Meaning |\n|---|---|---|")
        for key, default in head.Settings().model_dump().items():
            sections.append(f"| `{key}` | `{json.dumps(default)}` | {meanings[key]} |")
        sections.append("")
    return "\n".join(sections)


def _meanings(head: type[Head]) -> dict[str, str]:
    """The entries under "Args:" in the head's docstring, and in those of the heads that it inherits settings from."""
    parents = [each for each in HEADS.values() if issubclass(head, each) or issubclass(head.Settings, each.Settings)]
    entries = {}
    for each in [*parents, head]:
        arguments = inspect.getdoc(each).partition("\nArgs:")[2].replace("\n        ", " ")
        entries |= dict(re.findall(r"^    (\w+): (.*)", arguments, re.M))
    return entries


def on_page_markdown(markdown: str, **_: Any) -> str:
    writers = {"commands": commands, "settings": settings}
    return re.sub(r"<!-- generated: (\w+) -->", lambda found: writers[found[1]](), markdown)
