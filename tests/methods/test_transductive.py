"""Transductive methods, against scikit-learn, SciPy and loops written from their formulas."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax
from scipy.stats import entropy
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import normalize
from sklearn.semi_supervised import LabelSpreading

from fewsight.methods.ptmap import balanced
from fewsight.methods.tim import entropies
from tests.helpers.heads import LABELS, MASK, D, K, N, Q, episode, make, rows, same, scores

SUPPORT, QUERIES = episode()
SHOTS, ASKED = normalize(rows(SUPPORT)), normalize(rows(QUERIES))
MEANS = SHOTS.reshape(N, K, D).mean(1)


def test_tpn_on_a_full_graph_is_label_spreading():
    head = make("tpn", neighbours=100, self_loops=False)
    spread = head.propagate(head.fit(SUPPORT, MASK), QUERIES)[0]
    oracle = LabelSpreading(gamma=1 / (2 * D), alpha=0.99, max_iter=10**5, tol=1e-12)
    oracle.fit(np.vstack([rows(SUPPORT), rows(QUERIES)]), np.r_[LABELS, [-1] * Q])
    same(spread / spread.sum(1, keepdim=True), oracle.label_distributions_)


def test_bdcspn_is_its_formula():
    shifted = ASKED + SHOTS.mean(0) - ASKED.mean(0)
    cosines, prototypes = normalize(shifted) @ normalize(MEANS).T, []
    for way in range(N):
        surest = [q for q in np.argsort(-cosines[:, way]) if cosines[q].argmax() == way][:1]
        points = np.vstack([SHOTS[way == LABELS], shifted[surest]])
        prototypes.append(softmax(10 * normalize(points) @ normalize(MEANS)[way]) @ points)
    same(scores(make("bdcspn", gathered=1), SUPPORT, QUERIES), 10 * normalize(shifted) @ normalize(prototypes).T)
    plain = make("bdcspn", gathered=0, sharpness=0)
    same(plain.rectified(plain.fit(SUPPORT, MASK), QUERIES)[0], MEANS)


def test_laplacianshot_smooths_the_nearest_prototype_over_its_graph():
    own, graph = -cdist(ASKED, MEANS, "sqeuclidean"), kneighbors_graph(ASKED, 2).toarray()
    same(scores(make("laplacianshot", rectify=False, smoothness=0), SUPPORT, QUERIES), own)
    same(scores(make("laplacianshot", rectify=False, rounds=1), SUPPORT, QUERIES), own + 0.7 * graph @ softmax(own, 1))


@pytest.mark.parametrize("solver", ["gd", "adm"])
def test_tim_starts_at_the_prototypes_and_raises_the_mutual_information(solver):
    start = softmax(scores(make("tim", solver=solver, steps=0, rounds=0), SUPPORT, QUERIES), 1)
    same(start, softmax(-7.5 * cdist(ASKED, MEANS, "sqeuclidean"), 1))
    same(torch.cat(entropies(torch.from_numpy(start).log().T[None])), [entropy(start.mean(0)), entropy(start.T).mean()])
    end = softmax(scores(make("tim", solver=solver, steps=100, rate=1e-3), SUPPORT, QUERIES), 1)
    before, after = (entropy(p.mean(0)) - 0.1 * entropy(p.T).mean() for p in (start, end))
    assert before < after <= np.log(N)


def test_ptmaps_plan_is_the_entropic_transport():
    logits = -10 * cdist(MEANS, ASKED, "sqeuclidean")
    shifts = minimize(lambda s: logsumexp(logits + s[:, None], 0).sum() - s.sum() * Q / N, np.zeros(N), tol=1e-9).x
    same(balanced(torch.from_numpy(logits)[None])[0].exp(), softmax(logits + shifts[:, None], 0), 1e-3)
    plan = np.exp(scores(make("ptmap"), SUPPORT, QUERIES))
    same(plan.sum(1), np.ones(Q))
    same(plan.sum(0), np.full(N, Q / N), 1e-2)


@pytest.mark.parametrize(("shots", "setting", "alpha"), [(1, "auto", 2), (3, "auto", 5), (5, "auto", 7), (3, 1.5, 1.5)])
def test_alpha_tim_descends_its_papers_objective(shots, setting, alpha):
    support = torch.nn.functional.normalize(episode(shots=shots)[0][0], dim=2)
    weights, asked = support.mean(1).requires_grad_(), torch.from_numpy(ASKED)
    optimizer = torch.optim.Adam([weights], 1e-2)

    def logits(points):
        return -7.5 * (points[:, None] - weights).square().sum(2)

    def tsallis(probabilities):
        return (1 - (probabilities**alpha).sum(-1)) / (alpha - 1)

    for _ in range(15):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(logits(support.flatten(0, 1)), torch.arange(N * shots) // shots)
        answers = logits(asked).softmax(1)
        (loss - tsallis(answers.mean(0)) + tsallis(answers).mean()).backward()
        optimizer.step()
    found = scores(make("alphatim", alpha=setting, steps=15, rate=1e-2), support[None], asked[None])
    same(softmax(found, 1), logits(asked).softmax(1))
