"""The commands `experiment` and `sweep`."""

import json
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from fewsight.cli import options, tables
from fewsight.cli.options import Assignments, Device, Json, Plugins, Precision
from fewsight.cli.tables import Format

if TYPE_CHECKING:
    from fewsight.evaluation.table import Table
    from fewsight.training.experiments.experiment import Experiment
    from fewsight.training.experiments.running import Resources
    from fewsight.training.experiments.sweep import PlannedSweep


class Budget(StrEnum):
    cpu = "cpu"
    paper = "paper"


def experiment(
    name: Annotated[str, Argument(help="A name from `fewsight list experiments`, or a TOML file of your own.")],
    data: tables.DataSets,
    out: tables.Out,
    budget: Annotated[Budget, Option(help="Short runs of Conv-4, or the published recipes.")] = Budget.cpu,
    plan: tables.Plan = False,
    target: Annotated[Path | None, Option(metavar="DIR", help="The data to test on, across domains.")] = None,
    boxes: Annotated[Path | None, Option(metavar="FILE.csv", help="Each image's path, x, y, width and height.")] = None,
    published: Annotated[
        str | None, Option(metavar="BENCHMARK", help="Whose figures to show beside a stand-in's.")
    ] = None,
    split: options.Split = "test",
    episodes: options.EpisodeCount = 2000,
    seeds: Annotated[int | None, Option(help="Runs of every row, in place of each row's own number.")] = None,
    assignments: Assignments = None,
    form: tables.FormatOption = Format.markdown,
    jobs: tables.Jobs = 1,
    minutes: tables.Minutes = None,
    device: Device = "auto",
    precision: Precision = "auto",
    plugins: Plugins = None,
) -> None:
    """Run one of the papers' tables or figures, or a table of your own."""
    from fewsight.core.recipe_files import parse_overrides
    from fewsight.training.experiments.definition import ExperimentOptions
    from fewsight.training.experiments.experiment import Experiment
    from fewsight.training.experiments.result import markdown, result_table
    from fewsight.training.experiments.running import Resources

    resources = Resources.from_now(jobs, minutes, device, precision)
    requests = [
        ExperimentOptions(
            data=root,
            out=out,
            budget=budget.value,
            target=target,
            boxes=boxes,
            published=published,
            split=split,
            episodes=episodes,
            seeds=seeds,
            overrides=parse_overrides(assignments or []),
            plugins=plugins or (),
        )
        for root in data
    ]
    experiments = [Experiment.named(name, request) for request in requests]
    if results := _run_each(experiments, resources, only_plan=plan):
        if len(results) == 1 and form is Format.markdown:
            print(markdown(results[0]), end="")
        else:
            tables.print_table(_joined(experiments, [result_table(result) for result in results]), form)


def sweep(
    recipe: Annotated[str, Argument(help="A name from `fewsight list recipes`, or a TOML file.")],
    data: tables.DataSets,
    out: tables.Out,
    grid: Annotated[list[str], Option(metavar="KEY=A,B", help="A recipe key and the values to try. Repeatable.")],
    seeds: Annotated[int, Option(help="Runs of every row.")] = 1,
    assignments: Assignments = None,
    plan: tables.Plan = False,
    ways: options.Ways = 5,
    shots: tables.ShotCounts = None,
    queries: options.Queries = 15,
    episodes: options.EpisodeCount = 2000,
    form: tables.FormatOption = Format.markdown,
    as_json: Json = False,
    jobs: tables.Jobs = 1,
    minutes: tables.Minutes = None,
    device: Device = "auto",
    precision: Precision = "auto",
    plugins: Plugins = None,
) -> None:
    """Train a grid of settings, choose one on the validation classes, and test it. By default at 1 and 5 shots."""
    from fewsight.core.progress import log
    from fewsight.core.recipe_files import parse_overrides
    from fewsight.training.experiments.definition import ExperimentOptions
    from fewsight.training.experiments.running import Resources
    from fewsight.training.experiments.sweep import PlannedSweep, parse_grid

    resources = Resources.from_now(jobs, minutes, device, precision)
    values, overrides = parse_grid(grid), parse_overrides(assignments or [])
    counts = tables.shot_counts(shots or ["1,5"])
    requests = [
        ExperimentOptions(
            data=root, out=out, episodes=episodes, seeds=seeds, overrides=overrides, plugins=plugins or ()
        )
        for root in data
    ]
    sweeps = [PlannedSweep(recipe, values, request, ways, counts, queries) for request in requests]
    if results := _run_each(sweeps, resources, only_plan=plan):
        table, contents = _joined(sweeps, [result.table() for result in results]), [each.as_dict() for each in results]
        log.info(f"The chosen runs are {', '.join(str(run) for result in results for run in result.runs)}.")
        if as_json:
            print(json.dumps(contents if len(contents) > 1 else contents[0]))
        else:
            tables.print_table(table, form)


def _run_each(planned: "Sequence[Experiment | PlannedSweep]", resources: "Resources", only_plan: bool) -> list[Any]:
    """Run an experiment or a sweep on each data set. There are no results for ``only_plan``, or if time runs out."""
    from fewsight.core.progress import log
    from fewsight.training.experiments.running import OutOfTimeError

    tables.require_distinct([each.data.name for each in planned])
    if only_plan:
        print("\n\n".join(each.plan(resources.device) for each in planned))
        return []
    results = []
    for each in planned:
        log.info(each.plan(resources.device))
        try:
            results.append(each.run_and_save(resources))
        except OutOfTimeError:
            log.warning("The time is up, and all is saved. Run the same command to go on.")
            return []
        log.info(f"Wrote {each.file}.json, .md, .tex, .csv, .svg and .png.")
    return results


def _joined(planned: "Sequence[Experiment | PlannedSweep]", each_table: "Sequence[Table]") -> "Table":
    """The data sets' tables as one. If there are several, it is saved beside them."""
    from fewsight.core.progress import log
    from fewsight.evaluation.table import result_path

    first, *others = planned
    table = each_table[0].join(*each_table[1:])
    if others:
        file = result_path(first.file.parent, first.file.name, "and", *(each.data.name for each in others))
        table.save(file)
        log.info(f"Wrote {file}.md, .tex and .csv.")
    return table
