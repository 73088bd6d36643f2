import re

import pytest

from fewsight.data.benchmarks import DataCopy
from fewsight.evaluation.paired import Difference
from fewsight.training.experiments.definition import Architecture, Claim, definitions
from fewsight.training.experiments.result import EXPERIMENT_FORMAT, Cell
from fewsight.training.experiments.verdicts import distinct_claims, judge
from tests.helpers.stored import FORMATS

STORED = EXPERIMENT_FORMAT.read_json(FORMATS / "v1/experiment.json")
PAPERS = Architecture(backbone="conv4", image_size=84, feature_map=(64, 21, 21))
FAIR = {"data": "mini-imagenet", "stand_in": False, "published_architecture": PAPERS}
STAND_IN = {"data": "cifar-fs", "stand_in": True}
LEVEL, RISING = {1000: 45, 2000: 50, 3000: 50.9}, {1000: 45, 2000: 50, 3000: 51}


def judged(ours, paper=None, error=0.5, seeds=True, shorter=(), curve=LEVEL, rival=None, result=None, **claim):
    """The result of a claim on the row "a", whose gap to each rival is a (difference, ci95) of ``ours``.

    By default the test is fair. ``shorter`` has a gap and the rows' accuracy at 1,000 steps, then at 2,000.
    ``rival`` and ``result`` change the rivals' rows and the result.
    """
    gaps = {f"b{n}": gap for n, gap in enumerate(ours)} | {f"early{n}": gap[:2] for n, gap in enumerate(shorter)}

    def row(name, published=60, accuracy=50, **changes):
        figures = {"published": None} if paper is None else {"published": published, "published_ci95": error}
        cell = Cell(shots=1, accuracy=accuracy, ci95=1, by_seed=[accuracy], validation=curve, **figures)
        fields = {"name": name, "cells": [cell], "steps": 3000, "architecture": PAPERS}
        return STORED.rows[0].model_copy(update=fields | changes)

    def measure(name, against, shots):
        difference, ci95 = gaps[against]
        return Difference(model=name, against=against, difference=difference, ci95=ci95, p=1, covers_seeds=seeds)

    rivals, pairs = list(gaps)[: len(ours)], [(f"a{n}", f"early{n}") for n in range(len(shorter))]
    rows = [row("a", 60 + (paper or 0)), *(row(name, **rival or {}) for name in rivals)]
    rows += [row(name, accuracy=shorter[n][2], steps=1000 * (n + 1)) for n, pair in enumerate(pairs) for name in pair]
    outcome = STORED.model_copy(update=FAIR | {"rows": rows} | (result or {}))
    found = judge(Claim(**{"text": "", "row": "a", "over": rivals, "shorter": pairs} | claim), outcome, measure)
    return outcome.model_copy(update={"claims": [found]})


def verdict(*args, **options):
    return judged(*args, **options).claims[0]


@pytest.mark.parametrize(
    ("ours", "options", "expected"),
    [
        ([(3, 1)], {"paper": 3.5}, "supported"),
        ([(9, 1)], {"paper": 3.5, "sized": True}, "supported"),
        ([(2, 1)], {"paper": 13}, "supported"),
        ([(2, 1)], {"paper": 13, "sized": True}, "contradicted"),
        ([(2, 1)], {"paper": 13, "sized": True, "result": STAND_IN}, "inconclusive"),
        ([(2, 1)], {"paper": 3.5, "sized": True}, "supported"),  # within the paper's own error
        ([(0.4, 0.9)], {"paper": 3.7}, "inconclusive"),
        ([(-0.4, 0.9)], {"paper": 3.7}, "inconclusive"),
        ([(-2, 1)], {"paper": 3.7}, "contradicted"),
        ([(-0.6, 0.3)], {"paper": 0.3}, "inconclusive"),  # within the paper's own error
        ([(-0.6, 0.3)], {"paper": 0.3, "error": 0.2}, "contradicted"),
        ([(-2, 1)], {"paper": 3.7, "error": None}, "inconclusive"),
        ([(2, 1)], {}, "supported"),
        ([(-2, 1)], {}, "contradicted"),
        ([(17, 0.5)], {"seeds": False}, "inconclusive"),
        ([(-17, 0.5)], {"seeds": False, "paper": 5}, "inconclusive"),
        ([(3, 1), (0, 4)], {"paper": 3}, "inconclusive"),
        ([(0, 4), (-2, 1)], {"paper": 3}, "contradicted"),
        ([(0.2, 1)], {"within": 1.5}, "supported"),
        ([(-3, 1)], {"within": 1.5}, "contradicted"),
        ([(3, 1)], {"within": 1.5, "paper": 1.4}, "inconclusive"),
        ([(1, 1)], {"within": 1.5}, "inconclusive"),
        ([(-2, 1)], {"curve": {}, "shorter": [(-2.5, 1, 40), (-1.5, 1, 49.5)]}, "contradicted"),
        ([(-2, 1)], {"shorter": [(-2.5, 1, 40), (-1.5, 1, 48)]}, "inconclusive"),
        ([(-2, 1)], {"shorter": [(0, 1, 50), (0, 1, 50)]}, "inconclusive"),
        ([(-2, 1)], {"shorter": [(0, 1, 50), (-1, 1, 50)]}, "inconclusive"),
        ([(-2, 1)], {"shorter": [(0, 1, 50), (-2.2, 1, 50)]}, "contradicted"),
        ([(2, 1)], {"shorter": [(8, 1, 50), (5, 1, 50)]}, "inconclusive"),
        ([(-9, 1)], {"paper": 3, "kind": "ranking", "result": STAND_IN}, "not tested"),
        ([(-9, 1)], {"paper": 3, "kind": "ranking", "rival": {"architecture": None}}, "contradicted"),
        ([(-9, 1)], {"guess": True, "result": STAND_IN}, "contradicted"),
        ([(-9, 1)], {"result": {"published_on": None, "published_architecture": None}}, "contradicted"),
    ],
)
def test_verdicts_follow_the_evidence(ours, options, expected):
    assert verdict(ours, **options).verdict == expected


@pytest.mark.parametrize(
    ("options", "shortfall"),
    [
        ({"result": STAND_IN}, "data is mini-imagenet"),
        ({"result": {"split": "val"}}, "of the test classes"),
        ({"result": {"published_architecture": None}}, "does not state the paper's architecture"),
        ({"rival": {"architecture": PAPERS.model_copy(update={"backbone": "resnet12"})}}, "ours is resnet12"),
        ({"rival": {"architecture": PAPERS.model_copy(update={"image_size": 32})}}, "ours is conv4 at 32 px"),
        ({"rival": {"architecture": PAPERS.model_copy(update={"feature_map": (64, 5, 5)})}}, "64 × 5 × 5"),
        ({"curve": RISING}, "the accuracy of a, b0 was still rising"),
        ({"curve": {}}, "no learning curve"),
        ({"curve": {10: 20, 20: 20, 30: 20}}, "no learning curve"),
    ],
)
def test_an_unfair_test_says_what_it_observed_and_contradicts_nothing(options, shortfall):
    found = verdict([(-9, 1)], paper=3, **options)
    assert found.verdict == "inconclusive" and len(found.shortfalls) == 1
    assert all(words in found.reason for words in ("lies below zero at 1 shot", "after 3,000 steps", shortfall))


def test_a_verdict_on_a_known_copy_says_how_it_differs():
    copy = DataCopy(benchmark="mini-imagenet", image_size=84, digest="0", differences=["it is JPEG"])
    found = verdict([(-9, 1)], paper=3, result={"data_copies": [copy]})
    assert found.verdict == "contradicted" and "differs from the standard: it is JPEG" in found.reason


def test_the_papers_gap_comes_after_ours_and_only_if_there_is_one():
    found = verdict([(3, 1), (0.4, 0.9)], paper=3)
    assert found.evidence == "+0.4 ± 0.9 at 1 shot against b1 (paper: +3.0 ± 0.7)"
    assert "clearly smaller than the paper's" in found.reason
    evidence = verdict([(1, 1)], 3, shorter=[(2, 1, 50)]).evidence
    assert re.search(r"\(\+2\.0 ± 1\.0 after 1,000 steps, paper: \+3\.0 ± 0\.7\)$", evidence)
    assert verdict([(1, 1)], paper=0, within=1.5).evidence == "+1.0 ± 1.0 at 1 shot"


def test_a_claim_counts_once_by_its_fairest_test_and_a_guess_not_at_all():
    def counted(*outcomes):
        return [(each.claim, each.verdict) for _, each in distinct_claims(outcomes)]

    gain, loss = [(3, 1)], [(-3, 1)]
    others = judged(gain, text="other"), judged(gain, text="ours", guess=True)
    tests = judged(gain, result=STAND_IN), judged(loss), judged(gain, curve=RISING)
    assert counted(*tests, *others) == [("", "contradicted"), ("other", "supported")]
    assert counted(judged([(0, 9)]), judged(gain)) == [("", "supported")]
    assert counted(judged(gain), judged(loss)) == [("", "inconclusive")]


def test_built_in_claims_are_guesses_or_have_the_papers_architecture():
    for definition in definitions().values():
        for claim in definition.claims:
            assert claim.guess == claim.text.startswith("Our guess") and (claim.guess or definition.architecture)
