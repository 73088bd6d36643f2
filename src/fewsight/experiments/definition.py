"""What an experiment is. Each has a file in tables/."""

import tomllib
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from fewsight.core.errors import UsageError, suggest
from fewsight.core.settings import Settings

_TABLES = Path(__file__).parent / "tables"

Budget = Literal["cpu", "paper"]
View = Literal["whole", "foreground", "background"]


class Row(Settings):
    """A method's recipe with changes: ``both`` at either budget, and ``cpu`` or ``paper`` at that one alone.

    ``test`` are head settings for testing only. ``published`` has a figure for each number of shots, by benchmark.
    """

    name: str
    method: str
    both: dict[str, Any] = Field(default_factory=dict)
    cpu: dict[str, Any] = Field(default_factory=dict)
    paper: dict[str, Any] = Field(default_factory=dict)
    test: dict[str, Any] = Field(default_factory=dict)
    test_head: str | None = None
    length: float = 1.0
    """Multiplies the budget's steps."""
    seeds: int = 1
    only_at: Budget | None = None
    train_on: View = "whole"
    test_on: View = "whole"
    published: dict[str, list[float]] = Field(default_factory=dict)
    note: str = ""


class Claim(Settings):
    """That ``row`` beats each of ``over`` (by default all other rows), or, with ``within``, is that near to them."""

    text: str
    row: str
    over: list[str] = Field(default_factory=list)
    within: float | None = None


class Definition(Settings):
    """``benchmarks`` are the paper's data."""

    name: str
    title: str
    benchmarks: list[str]
    shots: list[int] = Field(default_factory=lambda: [1, 5])
    cross_domain: bool = False
    ranked: bool = False
    """The rows are shown best first, by their mean over the numbers of shots."""
    note: str = ""
    rows: list[Row]
    claims: list[Claim] = Field(default_factory=list)

    @property
    def needs_boxes(self) -> bool:
        return any(row.train_on != "whole" for row in self.rows)


def definitions() -> dict[str, Definition]:
    files = sorted(_TABLES.glob("*.toml"))
    return {file.stem: Definition(name=file.stem, **tomllib.loads(file.read_text(encoding="utf-8"))) for file in files}


def definition_named(name: str) -> Definition:
    if name not in (known := definitions()):
        raise UsageError(f"There is no experiment '{name}'. {suggest(name, known)}")
    return known[name]
