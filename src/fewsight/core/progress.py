"""Progress on standard error, shown when the ``fewsight`` logger is at INFO."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from rich.progress import Progress

log = logging.getLogger("fewsight")

_SECONDS_BETWEEN_LINES = 10


class Advance(Protocol):
    """Reports that ``amount`` more work is done, with an optional note such as the loss."""

    def __call__(self, amount: int, note: str = "") -> None: ...


@contextmanager
def track(title: str, total: int, done: int = 0, visible: bool = True) -> Iterator[Advance]:
    """Yield a function that reports progress. A terminal shows a bar; a log file gets a line every 10 seconds."""
    if not visible or not log.isEnabledFor(logging.INFO):
        yield lambda amount, note="": None
    elif sys.stderr.isatty():
        with _bar() as bar:
            task = bar.add_task(title, total=total, completed=done, note="")
            yield lambda amount, note="": bar.update(task, advance=amount, note=note)
    else:
        yield _ProgressLog(title, total, done)


@contextmanager
def quietly() -> Iterator[None]:
    """Hide progress output within the block. Warnings are still shown."""
    level = log.level
    log.setLevel(max(log.getEffectiveLevel(), logging.WARNING))
    try:
        yield
    finally:
        log.setLevel(level)


def _bar() -> "Progress":
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    )


class _ProgressLog:
    """Progress as log lines. The estimate of the time left ignores the first update, which may include compiling."""

    def __init__(self, title: str, total: int, done: int) -> None:
        self.title, self.total, self.done = title, total, done
        self.last_line = time.monotonic()
        self.timed_from: tuple[float, int] | None = None  # the time and the count at the first update

    def __call__(self, amount: int, note: str = "") -> None:
        now = time.monotonic()
        self.done += amount
        # A note, such as the loss, is also worth a line at the start and the end of a short job.
        first_or_last = bool(note) and (self.timed_from is None or self.done == self.total)
        if first_or_last or now - self.last_line >= _SECONDS_BETWEEN_LINES:
            self.last_line = now
            log.info("  ".join(filter(None, [f"{self.title} {self.done}/{self.total}", note, self._time_left(now)])))
        self.timed_from = self.timed_from or (now, self.done)

    def _time_left(self, now: float) -> str:
        if self.timed_from is None:
            return ""
        started, done_then = self.timed_from
        seconds = (now - started) * (self.total - self.done) / max(1, self.done - done_then)
        return f"{timedelta(seconds=round(seconds))} left"
