"""The heads that read their classes' names, against their papers' formulas in NumPy and torch's own optimisers."""

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal
from torch.nn import functional as F

from fewsight import ClassTexts, FewsightError, score_episode
from fewsight.methods.zeroshot import cross_validate, real_shots_first
from tests.helpers.heads import LABELS, MASK, NAMING, D, K, N, episode, make, same

SCALE = 20.0


def unit_rows(values):
    return F.normalize(values.flatten(0, -2), dim=1)


def texts_near(support):
    noise = torch.randn(N, D, generator=torch.Generator().manual_seed(2)).double()
    return ClassTexts(F.normalize(support[0].mean(1) + noise, dim=1), SCALE)


def run(name, support, queries, texts, **settings):
    with torch.no_grad():
        mask = torch.ones(support.shape[:3], dtype=torch.bool)
        return make(name, **settings)(support, mask, queries, texts.of(None))[0]


def test_zero_shot_is_the_scaled_cosine():
    support, queries = episode()
    texts = texts_near(support)
    same(
        run("zeroshot", support, queries, texts), SCALE * F.cosine_similarity(queries[0, :, None], texts.vectors, dim=2)
    )


@pytest.mark.parametrize("steps", [0, 20])
def test_tip_adapter(steps):
    support, queries = episode()
    texts, shots, labels = texts_near(support), unit_rows(support), torch.tensor(LABELS)
    adapter = torch.nn.Linear(D, N * K, bias=False)
    adapter.weight = torch.nn.Parameter(shots.clone())

    def logits(f):
        return SCALE * f @ texts.vectors.T + 2 * (-3 * (1 - adapter(f))).exp() @ F.one_hot(labels).double()

    optimizer = torch.optim.AdamW(adapter.parameters(), eps=1e-4)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 0.01 * (1 + np.cos(np.pi * step / steps)) / 2
        optimizer.zero_grad()
        F.cross_entropy(logits(shots), labels).backward()
        optimizer.step()
    found = run("tipadapter", support, queries, texts, alpha=2, beta=3, folds=0, steps=steps, rate=0.01)
    same(found, logits(unit_rows(queries)))


def test_tip_adapter_does_not_favour_a_class_for_having_more_shots():
    shot, texts = torch.ones(1, D).double(), ClassTexts(unit_rows(torch.ones(2, D).double()))
    logits = score_episode(make("tipadapter"), shot.expand(5, -1), [0, 1, 1, 1, 1], shot, texts)
    same(logits[:, 0], logits[:, 1])


@pytest.mark.parametrize("shots", [1, 2, 6])  # fewer and more than the vectors have values
def test_gda_adds_the_log_densities_of_gaussians(shots):
    support, queries = episode(shots=shots)
    texts, points, f = texts_near(support), unit_rows(support).numpy(), unit_rows(queries).numpy()
    means = points.reshape(N, shots, D).mean(1)
    sample = np.cov((points - means.repeat(shots, 0) if shots > 1 else points).T)
    covariance = ((len(points) - 1) * sample + np.trace(sample) * np.eye(D)) / D
    densities = np.stack([multivariate_normal(mean, covariance).logpdf(f) for mean in means], 1)
    expected = torch.tensor(SCALE * f @ texts.vectors.numpy().T + 0.3 * densities)
    same(run("gda", support, queries, texts, alpha=0.3, folds=0).log_softmax(1), expected.log_softmax(1))


def test_lp_plus_plus():
    support, queries = episode()
    texts, shots, labels = texts_near(support), unit_rows(support), torch.tensor(LABELS)
    cosines = shots @ texts.vectors.T
    probe = torch.nn.Linear(D, N).double()
    probe.weight.data, probe.bias.data = shots.view(N, K, D).sum(1), torch.zeros(N).double()
    blend = torch.full([N], 4 * cosines[range(N * K), labels].mean(), dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.SGD(probe.parameters(), 4 * N * K / np.linalg.norm(shots, 2) ** 2, momentum=0.9)
    for step in range(1, 36):
        optimizer.zero_grad()
        F.cross_entropy(probe(shots) + blend * cosines, labels).backward()
        optimizer.step()
        if step % 10 == 0:
            blend.data -= N * K / (4 * cosines.square().sum(0).max()) * blend.grad
    f = unit_rows(queries)
    found = run("lpplusplus", support, queries, texts, steps=35, text_weight=4, folds=0)
    same(found, probe(f) + blend * (f @ texts.vectors.T))


def test_cross_validation_holds_out_each_shot_once_but_never_a_lone_one():
    mask = torch.tensor([[[1, 0, 1, 1, 1], [0, 0, 1, 0, 0]]]).bool()
    shots, mask = real_shots_first(torch.arange(1.0, 11).view(1, 2, 5, 1), mask)
    left_out = []

    def candidates(kept, queries):
        left_out.append(shots[mask & ~kept].flatten().tolist())
        second = torch.tensor([0.0, 1]).expand(1, queries.shape[1], 2)
        return [second, -second, -second]

    assert cross_validate(candidates, shots, mask, 3, torch.tensor([9.0, 1, 2])).tolist() == [2]
    assert left_out == [[1, 5], [3], [4]]
    assert cross_validate(candidates, shots[:, :, :1], mask[:, :, :1], 3, torch.tensor([9.0, 1, 2])).tolist() == [0]


@pytest.mark.parametrize(("name", "settings"), [("tipadapter", {"alpha": 1}), ("gda", {"alpha": 0.01})])
def test_cross_validation_overrules_wrong_names(name, settings):
    vectors = torch.eye(D).double()[:N]
    support = (vectors[:, None] + 0.05 * episode()[0][0])[None]
    wrong = ClassTexts(vectors.roll(1, 0), SCALE)
    for folds, expected in ((0, [1, 2, 3, 0]), (3, [0, 1, 2, 3])):
        assert run(name, support, vectors[None], wrong, folds=folds, **settings).argmax(1).tolist() == expected


@pytest.mark.parametrize("name", NAMING)
def test_identical_shots_give_finite_scores_and_names_are_required(name):
    support, queries = episode()
    assert run(name, torch.ones_like(support), queries, texts_near(support)).isfinite().all()
    with pytest.raises(FewsightError, match="needs the text vectors"):
        make(name).fit(support, MASK)
    with pytest.raises(FewsightError, match=r"Expected text vectors \[4, 10\]"):
        score_episode(make(name), support[0].flatten(0, 1), LABELS, queries[0], texts_near(support).of(slice(3)))
