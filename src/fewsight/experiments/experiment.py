"""An experiment on one data set: its plan, and carrying that out."""

import json
import math
import re
import shlex
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from datetime import timedelta
from pathlib import Path
from typing import Any, get_args

from fewsight.comparing.paired import Entry
from fewsight.core.errors import UsageError, counted, suggest
from fewsight.core.files import require_writable, write_bytes
from fewsight.data.splits import evaluation_classes
from fewsight.evaluation.protocol import Protocol
from fewsight.evaluation.result import Evaluation
from fewsight.experiments import presenting
from fewsight.experiments.definition import Budget, Row, definition_named
from fewsight.experiments.outcome import OUTCOME_FORMAT, Cell, Line, Outcome, judge
from fewsight.experiments.plan import Material, data_name, estimated_seconds, plan_run
from fewsight.experiments.views import make_views, read_boxes, views_folder
from fewsight.experiments.work import Testing, card_of, do_all
from fewsight.model.sources import load_model
from fewsight.runtime.device import Runtime

_WAYS, _QUERIES = 5, 15
# Their papers train one model for any number of shots. The others train one for each.
_ONE_MODEL = {"baseline", "baselinepp", "bdcspn", "deepemd", "frn", "laplacianshot", "metaoptnet", "mixtfsl", "ptmap"}
_ONE_MODEL |= {"r2d2", "rfs", "s2m2", "simpleshot", "tim"}


@dataclass(frozen=True, kw_only=True)
class Request:
    """The options that decide the result. Each field but ``overrides`` is spelt as its flag."""

    data: Path
    out: Path
    budget: Budget = "cpu"
    target: Path | None = None
    boxes: Path | None = None
    published: str | None = None
    split: str = "test"
    episodes: int = 2000
    seeds: int | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)

    def command(self, name: str) -> str:
        words = ["fewsight", "experiment", name]
        for each in fields(self)[:-1]:
            if (value := getattr(self, each.name)) != each.default:
                words += [f"--{each.name}", str(value)]
        for key, value in self.overrides.items():
            words += ["--set", f"{key}={value if isinstance(value, str) else json.dumps(value)}"]
        return shlex.join(words)


class Experiment:
    """Making one checks all that can be checked without training, and writes nothing."""

    def __init__(self, name: str, request: Request) -> None:
        self.definition, self.request = definition_named(name), request
        self._check_options()
        self.material = Material.of(request.data)
        self.target = None if request.target is None else data_name(request.target)
        self.boxes = read_boxes(request.boxes) if request.boxes else {}
        self.views = views_folder(request.data, self.boxes, request.out)
        known = self.definition.benchmarks
        self.published_on = request.published or (self.material.name if self.material.name in known else known[0])
        tested = evaluation_classes(request.target or request.data, request.split, {"train": []})
        tested.require_episodes(_WAYS, max(self.definition.shots), _QUERIES)
        rows = [row for row in self.definition.rows if row.only_at in (None, request.budget)]
        if not rows:
            raise UsageError(f"--budget {request.budget}: {name} has no rows at this budget.")
        self.tests = {row.name: self._tests_of(row) for row in rows}
        self.rows = {row.name: row for row in rows}

    @property
    def file(self) -> Path:
        """Of the results, without a suffix."""
        data = [self.material.name, *([self.target] if self.target else [])]
        words = [
            self.definition.name,
            *data,
            self.request.budget,
            *[self.request.split] * (self.request.split != "test"),
        ]
        return self.request.out / re.sub(r"\W+", "-", "-".join(words)).strip("-")

    def plan(self, device: str = "auto") -> str:
        """Each row's runs, and a rough time for the training that is left."""
        chosen, seen, lines, total = Runtime.choose(device).device, set(), [], 0.0
        for name, tests in self.tests.items():
            runs = [run for run in {test.run.folder: test.run for test in tests}.values() if run.folder not in seen]
            seen |= {run.folder for run in runs}
            steps = tests[0].run.resolved.train.steps
            left = [1 - card.steps_done / max(1, steps) if (card := card_of(run)) else 1 for run in runs]
            seconds = sum(
                share * estimated_seconds(run.resolved, chosen) for share, run in zip(left, runs, strict=True) if share
            )
            total += seconds
            work = f"{counted(len(runs), 'run')} of {tests[0].run.recipe}, {counted(steps, 'step')} each"
            work += f", {left.count(0)} done"
            lines.append(
                f"  {name}: {work if runs else 'reuses a run above'}" + f"; {_duration(seconds)}" * bool(seconds)
            )
        heading = f"{self.definition.title}. Data: {self.material.name}. Budget: {self.request.budget}."
        ending = f"Estimated training time on {chosen}: {_duration(total)}. Heads and testing add to that."
        return "\n".join([heading, *lines, ending])

    def run(
        self, jobs: int = 1, minutes: float | None = None, device: str = "auto", precision: str = "auto"
    ) -> Outcome | None:
        """Do what is left and write the results. None if the time ran out; a later call goes on from there."""
        if jobs < 1 or not (minutes is None or minutes > 0):
            raise UsageError("--jobs and --minutes must be above 0.")
        deadline, request = time.time() + 60 * (minutes or math.inf), self.request
        require_writable(self.file)
        if request.boxes:
            make_views(request.data, self.boxes, request.boxes, self.views)
        results = do_all([test for tests in self.tests.values() for test in tests], jobs, deadline, device, precision)
        if results is None:
            return None
        outcome = self._outcome(results)
        OUTCOME_FORMAT.write_json(self.file.with_suffix(".json"), outcome)
        write_bytes(self.file.with_suffix(".md"), f"# {outcome.title}\n\n{presenting.markdown(outcome)}".encode())
        for kind in ("svg", "png"):
            write_bytes(self.file.with_suffix(f".{kind}"), presenting.plot(outcome, kind))
        return outcome

    def _check_options(self) -> None:
        definition, request = self.definition, self.request
        Protocol(_WAYS, max(definition.shots), _QUERIES, request.episodes, 0)
        for flag, needed, given, what in (
            ("--target DIR", definition.cross_domain, request.target, "the data set to test on"),
            (
                "--boxes FILE",
                definition.needs_boxes,
                request.boxes,
                "a CSV with the columns path, x, y, width and height",
            ),
        ):
            if needed != (given is not None):
                raise UsageError(
                    f"{definition.name} needs {flag}: {what}." if needed else f"{definition.name} takes no {flag}."
                )
        for flag, value, known in (
            ("budget", request.budget, get_args(Budget)),
            ("published", request.published, definition.benchmarks),
        ):
            if value is not None and value not in known:
                raise UsageError(f"--{flag} {value}: {definition.name} has no such choice. {suggest(value, known)}")
        if request.seeds is not None and not 1 <= request.seeds <= 100:
            raise UsageError(f"--seeds must be from 1 to 100, not {request.seeds}.")

    def _tests_of(self, row: Row) -> list[Testing]:
        request, tests = self.request, []
        train_on, test_on = (
            request.data if view == "whole" else self.views / view for view in (row.train_on, row.test_on)
        )
        for shots in self.definition.shots:
            per_shot = {"train.shots": shots} if request.budget == "paper" and row.method not in _ONE_MODEL else {}
            options = {
                "head": row.test_head,
                "overrides": row.test,
                "split": request.split,
                "shots": shots,
                "episodes": request.episodes,
            }
            for seed in range(request.seeds or row.seeds):
                run = plan_run(
                    row, request.budget, seed, self.material, train_on, per_shot | dict(request.overrides), request.out
                )
                tests.append(Testing(run, request.target or test_on, options))
        return tests

    def _outcome(self, results: list[Evaluation]) -> Outcome:
        remaining, entries, lines, hardware = iter(results), {}, [], set()
        for name, tests in self.tests.items():
            row, run, own = self.rows[name], tests[0].run, [next(remaining) for _ in tests]
            seeds, card = sorted({test.run.seed for test in tests}), card_of(run)
            assert card is not None
            hardware.add(f"{card.run.hardware}, {card.run.precision}, torch {card.run.versions['torch']}")
            entries[name] = {
                n: Entry(name, [each for each in own if each.shots == n], seeds) for n in self.definition.shots
            }
            published = dict(zip(self.definition.shots, row.published.get(self.published_on, []), strict=False))
            cells = [
                Cell(
                    shots=n,
                    accuracy=e.accuracy,
                    ci95=e.ci95,
                    by_seed=[r.accuracy for r in e.runs],
                    published=published.get(n),
                )
                for n, e in entries[name].items()
            ]
            line = {"name": name, "recipe": run.recipe, "overrides": run.overrides, "seeds": seeds, "note": row.note}
            cost = {"steps": card.steps_done, "seconds": card.seconds, "threads": card.run.threads}
            weights = sum(weight.numel() for weight in load_model(run.folder).parameters())
            lines.append(Line.model_validate(line | cost | {"weights": weights, "marks": own[0].marks, "cells": cells}))
        if self.definition.ranked:
            lines.sort(key=lambda line: -sum(cell.accuracy for cell in line.cells))
        return Outcome(
            **self.definition.model_dump(include={"name", "title", "note"}),
            budget=self.request.budget,
            data=self.material.name,
            target=self.target,
            published_on=self.published_on,
            split=self.request.split,
            episodes=self.request.episodes,
            command=self.request.command(self.definition.name),
            hardware="; ".join(sorted(hardware)),
            rows=lines,
            claims=[judge(claim, entries) for claim in self.definition.claims],
        )


def _duration(seconds: float) -> str:
    return f"about {timedelta(seconds=round(seconds))}"
