"""Methods that fit a last layer to the shots, against scikit-learn and torch's optimisers."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC
from torch.nn import functional as F

from fewsight.core.recipe import Part, Stage
from fewsight.methods.ops.descent import adam, damped_descent
from fewsight.methods.ops.vectors import unit
from fewsight.models.head_checks import HeadFixture
from fewsight.training.base_batch import all_rotations, class_losses, mixed_features
from tests.helpers.heads import LABELS, MASK, D, K, N, episode, make, rows, same, scores

SUPPORT, QUERIES = episode()
X, ONE_HOT = rows(SUPPORT), np.eye(N)[LABELS]


def test_r2d2_and_metaoptnets_ridge_head_are_ridge_regression():
    def ridge(alpha):
        return Ridge(alpha, fit_intercept=False).fit(X, ONE_HOT).predict(rows(QUERIES))

    same(scores(make("r2d2", penalty=0.5, scale=3), SUPPORT, QUERIES), 3 * ridge(N * K * 0.5))
    same(scores(make("metaoptnet", solver="ridge"), SUPPORT, QUERIES), 2 * ridge(50))


@pytest.mark.parametrize("offset", [0, 5])  # features after a ReLU are far from centred
def test_metaoptnets_svm_is_crammer_and_singers(offset):
    oracle = LinearSVC(multi_class="crammer_singer", C=0.1, fit_intercept=False, tol=1e-10, max_iter=10**6)
    oracle.fit(np.hstack([X + offset, np.eye(N * K)]), LABELS)
    same(make("metaoptnet").fit(SUPPORT + offset, MASK)["weights"][0].T, oracle.coef_[:, :D], 1e-4)


def test_the_gradient_passes_through_the_svms_optimum():
    head = make("metaoptnet", rounds=300)
    torch.autograd.gradcheck(lambda shots: head(shots, MASK, QUERIES), SUPPORT.clone().requires_grad_(), fast_mode=True)


def test_baseline_converges_to_logistic_regression():
    head = make("baseline", batch=0, passes=600, rate=0.5, weight_decay=0.1)
    oracle = LogisticRegression(C=1 / (N * K * 0.1), fit_intercept=False, tol=1e-10)
    oracle.fit(np.c_[X, np.ones(N * K)], LABELS)  # torch's weight decay holds the bias too
    same(
        scores(head, SUPPORT, QUERIES), oracle.decision_function(np.c_[rows(QUERIES), np.ones(QUERIES.shape[1])]), 1e-4
    )


@pytest.mark.parametrize("kind", ["sgd", "adam"])
def test_our_inner_optimisers_are_torchs(kind):
    start, weight = SUPPORT[0], SUPPORT[0].clone().requires_grad_()
    if kind == "sgd":
        batches = iter([(None, torch.ones(N, 1))] * 5)
        (ours,) = damped_descent([start], lambda w, _: w[0].cosh().sum((1, 2))[:, None], batches, 0.01, 1e-3)
        theirs = torch.optim.SGD([weight], 0.01, momentum=0.9, dampening=0.9, weight_decay=1e-3)
    else:
        ours, theirs = adam(start, lambda w: w.cosh().sum(), 5, 0.01), torch.optim.Adam([weight], 0.01)
    for _ in range(5):
        theirs.zero_grad()
        weight.cosh().sum().backward()
        theirs.step()
    same(ours, weight)


def test_baselinepp_scores_by_cosine():
    state = {"directions": 3 * SUPPORT[:, :, 0], "lengths": torch.ones(1, N)}
    same(make("baselinepp").score(state, 5 * QUERIES)[0], 2 * cosine_similarity(rows(QUERIES), rows(SUPPORT[:, :, 0])))


@pytest.mark.parametrize("copies", [0, 5])
def test_rfs_is_logistic_regression(copies):
    support, queries = (unit(side + 1) for side in episode(1 + copies, D))
    shown = support[..., 1:, :] if copies else support
    oracle = LogisticRegression(tol=1e-10).fit(rows(shown), LABELS.repeat(copies or 1))
    same(scores(make("rfs", copies=copies), support, queries), oracle.decision_function(rows(queries[:, :, 0])), 1e-4)


def test_distillation_is_half_cross_entropy_and_half_divergence():
    fixture, labels = HeadFixture(Part(name="rfs")), torch.arange(N)
    features, classifier, teacher_logits = (
        fixture.features(fixture.pixels(N)),
        fixture.head.base_classifier(N).double(),
        QUERIES[0, :N, :N],
    )
    losses, logits = (
        class_losses(fixture.model, classifier, features, labels, Stage(teacher="distil"), teacher_logits),
        classifier(features.pooled),
    )
    teacher, student = (teacher_logits / 4).softmax(1), (logits / 4).softmax(1)
    same(
        sum(losses.values()),
        F.cross_entropy(logits, labels) / 2 + 8 * (teacher * (teacher / student).log()).sum(1).mean(),
    )


@pytest.mark.parametrize("place", [0, 1])
def test_s2m2s_mixup_runs_from_an_image_to_its_partner(place):
    fixture, partners = HeadFixture(Part(name="s2m2")), torch.tensor([1, 2, 0])
    pixels = fixture.pixels(3)
    plain = fixture.features(pixels).pooled
    same(mixed_features(fixture.model, pixels, partners, 1.0, place).pooled, plain)
    same(mixed_features(fixture.model, pixels, partners, 0.0, place).pooled, plain[partners])
    turned = all_rotations(pixels)
    same(all_rotations(turned[9:])[3:6], pixels)


def test_mixtfsls_losses():
    inputs, labels, plain = (
        SUPPORT[0].flatten(0, 1),
        torch.from_numpy(LABELS),
        make("mixtfsl", components=1, base_margin=0),
    )
    mixture = plain.base_classifier(N).double()
    cosines = torch.from_numpy(cosine_similarity(X, rows(mixture.weight)))
    usual = F.cross_entropy(cosines / 0.025, labels)
    same(plain.base_loss(mixture, inputs, labels, Stage(), cosines), usual)
    # In the first stage both terms are that loss here, and only one of them moves the components.
    first = plain.base_loss(mixture, inputs, labels, Stage(), None)
    same(first, 2 * usual)
    second = plain.base_loss(mixture, inputs, labels, Stage(), cosines)
    same(*(torch.autograd.grad(loss, mixture.weight)[0] for loss in (first, second)))
    head = make("mixtfsl")
    same(head.assign(head.base_classifier(N).double()(inputs), labels) // 15, LABELS)
    same((normalize(X) @ rows(head.fit(SUPPORT, MASK)["directions"]).T).argmax(1)[::K], range(N))
