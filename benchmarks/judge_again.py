"""Judge the claims of results/*.json by today's rules, from the gaps that the files store. Nothing is trained.

python benchmarks/judge_again.py
"""

from measuring import ROOT

from fewsight.core.recipe_files import read_recipe
from fewsight.evaluation.paired import Difference
from fewsight.models.network import FewShotModel, complete_recipe
from fewsight.training.experiments.definition import Claim, Definition, definitions
from fewsight.training.experiments.experiment import architecture_of
from fewsight.training.experiments.outcome import OUTCOME_FORMAT, ExperimentResult, RowResult, Verdict
from fewsight.training.experiments.verdicts import judge


def completed(row: RowResult, definition: Definition, benchmark: str) -> RowResult:
    """The row with its architecture, and with the errors of its published figures."""
    recipe = read_recipe(row.recipe, row.overrides, complete_recipe)
    errors = next(each for each in definition.rows if each.name == row.name).published_ci95.get(benchmark)
    cells = [cell.model_copy(update={"published_ci95": errors and errors[n]}) for n, cell in enumerate(row.cells)]
    return row.model_copy(update={"architecture": architecture_of(recipe, FewShotModel.sketch(recipe)), "cells": cells})


def judged_again(claim: Claim, stored: Verdict, outcome: ExperimentResult) -> Verdict:
    def measure(name: str, against: str, shots: int) -> Difference:
        (gap,) = (gap for gap in stored.gaps if (gap.against, gap.shots) == (against, shots))
        return Difference(model=name, p=1, **gap.model_dump(include={"against", "difference", "ci95", "covers_seeds"}))

    return judge(claim, outcome, measure)


if __name__ == "__main__":
    for file in sorted((ROOT / "results").glob("*.json")):
        outcome = OUTCOME_FORMAT.read_json(file)
        definition = definitions()[outcome.name]
        rows = [completed(row, definition, outcome.published_on or "") for row in outcome.rows]
        outcome = outcome.model_copy(update={"rows": rows, "published_architecture": definition.architecture})
        claims = [judged_again(*pair, outcome) for pair in zip(definition.claims, outcome.claims, strict=True)]
        OUTCOME_FORMAT.write_json(file, outcome.model_copy(update={"claims": claims}))
        for verdict in claims:
            print(f"{verdict.verdict:12}  {verdict.claim}  {verdict.evidence}  {verdict.reason}")
