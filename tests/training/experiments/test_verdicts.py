import re
from statistics import mean, variance

import pytest
from scipy.stats import ttest_ind

from fewsight.evaluation.paired import Difference
from fewsight.training.experiments.definition import Claim
from fewsight.training.experiments.outcome import OUTCOME_FORMAT, Cell
from fewsight.training.experiments.verdicts import judged
from tests.helpers.stored import FORMATS

STORED = OUTCOME_FORMAT.read_json(FORMATS / "v1/experiment.json")  # of cifar-fs, a stand-in for mini-imagenet


def verdict(ours, paper=None, seeds=True, shorter=(), data="cifar-fs", **claim):
    """On the row "a", whose gap to each rival is a (difference, ci95) of ``ours``."""
    gaps = {f"b{n}": gap for n, gap in enumerate(ours)} | {f"early{n}": gap for n, gap in enumerate(shorter)}

    def row(name, published):
        cell = Cell(shots=1, accuracy=50, ci95=1, by_seed=[50], published=None if paper is None else published)
        return STORED.rows[0].model_copy(update={"name": name, "cells": [cell]})

    def measure(name, against, shots):
        difference, ci95 = gaps[against]
        return Difference(model=name, against=against, difference=difference, ci95=ci95, p=1, covers_seeds=seeds)

    rows = [row("a", 60 + (paper or 0)), *(row(name, 60) for name in gaps)]
    rivals, pairs = list(gaps)[: len(ours)], [("a", name) for name in list(gaps)[len(ours) :]]
    outcome = STORED.model_copy(update={"rows": rows, "data": data})
    return judged(outcome, [Claim(text="", row="a", over=rivals, shorter=pairs, **claim)], measure).claims[0]


@pytest.mark.parametrize(
    ("ours", "options", "expected"),
    [
        ([(3, 1)], {"paper": 3.5}, "supported"),
        ([(9, 1)], {"paper": 3.5}, "supported"),
        ([(2, 1)], {"paper": 13}, "contradicted"),
        ([(0.3, 2)], {"paper": 0.3}, "inconclusive"),
        ([(2, 1)], {}, "supported"),
        ([(-2, 1)], {}, "contradicted"),
        ([(-0.5, 1)], {}, "inconclusive"),
        ([(17, 0.5)], {"seeds": False}, "inconclusive"),
        ([(-17, 0.5)], {"seeds": False, "paper": 5}, "inconclusive"),
        ([(3, 1), (0, 4)], {"paper": 3}, "inconclusive"),
        ([(0, 4), (1, 1)], {"paper": 3}, "contradicted"),
        ([(0.2, 1)], {"within": 1.5}, "supported"),
        ([(-3, 1)], {"within": 1.5}, "contradicted"),
        ([(1, 1)], {"within": 1.5}, "inconclusive"),
        ([(2, 1)], {"paper": 13, "shorter": [(2.5, 1), (1.5, 1)]}, "contradicted"),
        ([(2, 1)], {"paper": 13, "shorter": [(0, 1), (0, 1)]}, "inconclusive"),
        ([(2, 1)], {"paper": 13, "shorter": [(0, 1), (1, 1)]}, "inconclusive"),
        ([(2, 1)], {"paper": 13, "shorter": [(0, 1), (2.2, 1)]}, "contradicted"),
        ([(2, 1)], {"shorter": [(8, 1), (5, 1)]}, "inconclusive"),
        ([(-9, 1)], {"paper": 3, "kind": "ranking"}, "not tested"),
        ([(-9, 1)], {"paper": 3, "kind": "ranking", "data": "mini-imagenet"}, "contradicted"),
    ],
)
def test_verdicts_follow_the_evidence(ours, options, expected):
    assert verdict(ours, **options).verdict == expected


def test_a_verdict_shows_the_papers_gap_and_says_what_it_judged():
    found = verdict([(0, 4), (1, 1)], paper=3)
    assert found.evidence == "+1.0 ± 1.0 at 1 shot against b1 (paper: +3.0)"
    assert "the mechanism on cifar-fs" in found.reason and "the paper used mini-imagenet" in found.reason


def test_the_papers_gap_comes_after_ours_and_only_if_there_is_one():
    assert re.search(r"\(\+2\.0 ± 1\.0 after .*, paper: \+3\.0\)$", verdict([(1, 1)], 3, shorter=[(2, 1)]).evidence)
    assert verdict([(1, 1)], paper=0, within=1.5).evidence == "+1.0 ± 1.0 at 1 shot"


def test_intervals_from_stored_figures_are_no_narrower_than_the_paired_ones_were(monkeypatch):
    monkeypatch.syspath_prepend(FORMATS.parents[1] / "benchmarks")
    from judge_again import judge_again, welch

    paired = [float(width) for width in re.findall(r"± ([\d.]+)", STORED.claims[0].evidence)]
    again = [gap.ci95 for gap in judge_again(STORED).claims[0].gaps]
    assert len(paired) == 2 and all(round(new, 1) >= old for old, new in zip(paired, again, strict=True))
    sides = [60.0, 62.0, 65.0], [59.0, 60.5]
    oracle, difference = ttest_ind(*sides, equal_var=False), mean(sides[0]) - mean(sides[1])
    ci95, p = welch(difference, [(variance(side) / len(side), len(side) - 1) for side in sides])
    assert (difference + ci95, p) == pytest.approx((oracle.confidence_interval().high, oracle.pvalue))
