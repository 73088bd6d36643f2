"""Rewrite every table in docs/results.md from the files in results/.

python benchmarks/results_page.py
"""

import json
from pathlib import Path

from measuring import ROOT, rewrite, table

from fewsight.experiments.definition import definitions
from fewsight.experiments.outcome import OUTCOME_FORMAT
from fewsight.experiments.presenting import data_in_words, markdown


def models() -> str:
    rows = []
    for file in sorted((ROOT / "results/models").glob("*.json"), key=lambda file: file.stem):
        model = json.loads(file.read_text("utf-8"))
        trained = model["training"]
        rows.append(
            [
                f"`{file.stem}`",
                *(f"{test['accuracy']:.2f} ± {test['ci95']:.2f}" for test in model["tests"]),
                f"`{trained['command'].split()[2]}`",
                f"{model['weights'] / 1e6:.2f}M",
                f"{trained['steps']:,}",
                f"{trained['seconds'] / 60:.0f} × {trained['threads']}, {trained['precision']}",
            ]
        )
    return table(["Model", "1 shot", "5 shots", "Recipe", "Weights", "Steps", "Minutes × threads"], rows)


def benchmark(file: Path) -> str:
    kept = json.loads(file.read_text("utf-8"))
    setting = f"Budget: {kept['budget']}. Seed: {kept['seed']}. {kept['machine']}."
    return "\n\n".join([setting, "\n".join(["```sh", *kept["commands"], "```"]), table(kept["columns"], kept["rows"])])


def reading_order(name: str) -> tuple[str, bool, bool, str]:
    """Each paper's tables, then its figures, then our own experiments on it."""
    return name.split("-")[0], "-table-" not in name, "-figure-" not in name, name


def sections() -> dict[str, str]:
    files = sorted((ROOT / "results").glob("*.json"), key=lambda file: reading_order(file.stem))
    outcomes = [OUTCOME_FORMAT.read_json(file) for file in files]
    tested, untested = [], []
    for name, definition in sorted(definitions().items(), key=lambda item: reading_order(item[0])):
        found = [outcome for outcome in outcomes if outcome.name == name]
        untested += [[claim.text, "Not tested", "", f"`{name}`"] for claim in definition.claims if not found]
        for outcome in found:
            where = f"`{name}`, {outcome.budget} budget, {data_in_words(outcome)}"
            tested += [
                [each.claim, f"**{each.verdict.capitalize()}**", each.evidence, where] for each in outcome.claims
            ]
    return {
        "claims": table(["Claim", "Verdict", "Our gap", "Experiment"], tested + untested),
        "models": models(),
        "experiments": "\n".join(f"### {each.title}\n\n{markdown(each, with_claims=False)}" for each in outcomes),
    } | {file.stem: benchmark(file) for file in (ROOT / "results/benchmarks").glob("*.json")}


if __name__ == "__main__":
    for name, text in sections().items():
        rewrite("results.md", name, text)
