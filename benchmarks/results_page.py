"""Rewrite the manual's tables from the files in results/.

python benchmarks/results_page.py

Each section goes between the two ``<!-- name -->`` lines that any page under docs/ has for it.
"""

import json
import sys
from collections import Counter

from measuring import ROOT, result_section, rewritten, table

from fewsight.models.weights import MODEL_FORMAT, shipped_models
from fewsight.training.experiments.definition import definitions
from fewsight.training.experiments.result import EXPERIMENT_FORMAT, ExperimentResult, RowResult, Verdict, markdown

DOCS = ROOT / "docs"


def models() -> str:
    rows = []
    for file in sorted((ROOT / "results/models").glob("*.json"), key=lambda file: file.stem):
        model = json.loads(file.read_text("utf-8"))
        trained, card = model["training"], MODEL_FORMAT.read_header(shipped_models()[file.stem])
        rows.append(
            [
                f"`{file.stem}`",
                *(f"{test['accuracy']:.2f} ± {test['ci95']:.2f}" for test in model["tests"]),
                f"`{trained['command'].split()[2]}`",
                f"{model['weights'] / 1e6:.2f}M",
                f"{trained['steps']:,}",
                f"{card.core_seconds / 60:.0f}",
                " and ".join(dict.fromkeys(link.run.precision for link in card.chain)),
            ]
        )
    return table(["Model", "1 shot", "5 shots", "Recipe", "Weights", "Steps", "Core-minutes", "Trained in"], rows)


def reading_order(name: str) -> tuple[str, bool, bool, str]:
    """Each paper's tables, then its figures, then our own experiments on it."""
    return name.split("-")[0], "-table-" not in name, "-figure-" not in name, name


def verdicts(outcomes: list[ExperimentResult]) -> list[tuple[str, Verdict]]:
    """Of every built-in claim, each with its experiment's name."""
    found = []
    for name, definition in sorted(definitions().items(), key=lambda item: reading_order(item[0])):
        judged = [verdict for outcome in outcomes if outcome.name == name for verdict in outcome.claims]
        unrun = {"verdict": "not tested", "evidence": "", "reason": "The experiment has not been run."}
        found += [(name, each) for each in judged or [Verdict(claim=c.text, **unrun) for c in definition.claims]]
    return found


def claims(found: list[tuple[str, Verdict]]) -> str:
    rows = [[each.claim, f"**{each.verdict.capitalize()}**", each.evidence, each.reason, f"`{n}`"] for n, each in found]
    return table(["Claim", "Verdict", "Our gap, and the paper's", "Why", "Experiment"], rows)


def claims_in_brief(found: list[tuple[str, Verdict]]) -> str:
    counts = Counter(each.verdict for _, each in found)
    tally = f"Of {len(found)} claims, {counts['supported']} are supported, {counts['contradicted']} contradicted, "
    tally += f"{counts['inconclusive']} inconclusive and {counts['not tested']} not tested. These are the settled ones:"
    settled = [each for _, each in found if each.verdict in ("supported", "contradicted")]
    rows = [[each.claim, each.verdict.capitalize(), each.evidence] for each in settled]
    return f"{tally}\n\n{table(['Claim', 'Verdict', 'Our gap in points, with its 95% interval'], rows)}"


def page_of(outcome: ExperimentResult) -> str:
    """Tables that rank methods stand together, apart from those that take one method to pieces."""
    paper = outcome.name.split("-")[0]
    ranks = any(claim.kind == "ranking" for claim in definitions()[outcome.name].claims)
    return paper if paper in ("mlcn", "qpn") and not ranks else "methods"


def experiments(outcomes: list[ExperimentResult]) -> str:
    """A table that tests no claim is left out if most of its runs stand in the tables above it."""

    def run_of(outcome: ExperimentResult, row: RowResult) -> tuple[object, ...]:
        return outcome.tested_on, outcome.split, row.recipe, *(cell.by_seed[0] for cell in row.cells)

    shown, parts, repeats = set(), [], []
    for outcome in outcomes:
        runs = {run_of(outcome, row) for row in outcome.rows}
        untested = outcome.claims and all(each.verdict == "not tested" for each in outcome.claims)
        if untested and len(runs & shown) > len(runs) / 2:
            repeats.append(f"`{outcome.name}` on {outcome.tested_on}")
        else:
            parts.append(f"### {outcome.title}\n\n{markdown(outcome, with_claims=False)}")
            shown |= runs
    if repeats:
        parts.append(f"These mostly repeat the runs above, so they stand only in `results/`: {'; '.join(repeats)}.\n")
    return "\n".join(parts)


def sections() -> dict[str, str]:
    files = sorted((ROOT / "results").glob("*.json"), key=lambda file: reading_order(file.stem))
    outcomes = [EXPERIMENT_FORMAT.read_json(file) for file in files]
    found = verdicts(outcomes)
    return {
        "claims": claims(found),
        "claims-in-brief": claims_in_brief(found),
        "models": models(),
        **{
            f"{page}-experiments": experiments([outcome for outcome in outcomes if page_of(outcome) == page])
            for page in ("mlcn", "qpn", "methods")
        },
        **{file.stem: result_section(file) for file in sorted((ROOT / "results/benchmarks").glob("*.json"))},
    }


def pages_marked(name: str) -> list[str]:
    """Relative to docs/."""
    pages = (page for page in sorted(DOCS.rglob("*.md")) if f"\n<!-- {name} -->\n" in page.read_text("utf-8"))
    return [page.relative_to(DOCS).as_posix() for page in pages]


if __name__ == "__main__":
    texts = sections()
    for name, text in texts.items():
        for page in pages_marked(name):
            (DOCS / page).write_text(rewritten(page, name, text), "utf-8")
    if unplaced := [name for name in texts if not pages_marked(name)]:
        sys.exit(f"No page under docs/ has the two <!-- name --> lines for: {', '.join(unplaced)}.")
