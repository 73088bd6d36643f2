"""Methods on local descriptors, against NumPy, SciPy and scikit-learn."""

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment, linprog
from scipy.spatial.distance import cdist
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import normalize
from torch import nn

from fewsight import Features, Lesson
from fewsight.methods.base import episode_loss
from fewsight.methods.deepemd import optimal_flow
from tests.helpers.heads import MASK, TARGETS, D, K, N, Q, episode, make, rows, same, scores, zero

M = 9
SUPPORT, QUERIES = episode(M, D)


def for_each_pair(function, support=SUPPORT):
    """``function`` takes a query's descriptors [M, C] and all of a class's [K·M, C]."""
    return [[function(query, rows(shots)) for shots in support[0]] for query in QUERIES[0].numpy()]


def test_covamnet_sums_the_variance_along_each_descriptor():
    head = make("covamnet", 3)
    same(head.fit(SUPPORT, MASK)["covariances"][0, 1], np.cov(rows(SUPPORT[0, 1]).T))
    expected = for_each_pair(lambda query, pool: (pool @ normalize(query, axis=0).T).var(0, ddof=1).mean())
    same(scores(head, SUPPORT, QUERIES), expected)


def test_temperaturenet_is_a_loop_over_distances_and_only_training_reads_labels():
    def direct(query, pool):
        kernel = np.exp(-cdist(query, pool) / 10)
        return (kernel.mean(1) * kernel.std(1, ddof=1)).mean()

    head, unused = make("temperaturenet", 3), dict.fromkeys(["support_pixels", "classes", "base_classifier"])
    same(scores(head, SUPPORT, QUERIES), for_each_pair(direct))
    for progress, agrees in ((0.0, True), (0.9, False)):
        lesson = Lesson(support=SUPPORT, mask=MASK, queries=QUERIES, targets=TARGETS, progress=progress, **unused)
        loss = head.training_losses(lesson)["episode"]
        assert torch.allclose(loss, episode_loss(head(SUPPORT, MASK, QUERIES), TARGETS)) == agrees
    assert head.state_dict()["temperature"] == 2.5


def cheapest(cost, supply, demand):
    sums = np.vstack([np.kron(np.eye(len(supply)), np.ones(len(demand))), np.tile(np.eye(len(demand)), len(supply))])
    return linprog(cost.ravel(), A_eq=sums, b_eq=np.concatenate([supply, demand])).fun


@pytest.mark.parametrize("seed", range(8))
def test_the_transport_solver_finds_the_optimum(seed):
    random = np.random.default_rng(seed)
    cost = random.random((25, 25)).round(1 + seed)  # few digits give ties
    masses = [random.dirichlet(np.ones(25)) for _ in range(2)]
    flow = optimal_flow(*map(torch.from_numpy, (cost, *masses))).numpy()
    same([flow.sum(1), flow.sum(0)], masses)
    assert flow.min() >= 0 and (flow * cost).sum() == pytest.approx(cheapest(cost, *masses))
    even = optimal_flow(torch.from_numpy(cost), torch.ones(25), torch.ones(25)).numpy()
    assert (even * cost).sum() == pytest.approx(cost[linear_sum_assignment(cost)].sum())


def test_deepemd_scores_by_a_linear_program_and_fits_its_maps_to_the_shots():
    def direct(query, shot):
        masses = [np.maximum(a @ b.mean(0), 0) + 1e-3 for a, b in ((query, shot), (shot, query))]
        return 12.5 * (1 - cheapest(1 - np.corrcoef(query, shot)[:M, M:], *(mass / mass.sum() for mass in masses)))

    same(scores(make("deepemd", 3), SUPPORT[:, :, :1], QUERIES), for_each_pair(direct, SUPPORT[:, :, :1]), 1e-6)
    shots, ways = SUPPORT.flatten(1, 2), torch.arange(N).repeat_interleave(K)[None]
    before, after = (episode_loss(make("deepemd", 3, passes=n, rate=1)(SUPPORT, MASK, shots), ways) for n in (0, 5))
    assert after < 0.9 * before


@pytest.mark.parametrize("shots", [1, K])  # fewer descriptors than channels, and more: its two forms
def test_frn_is_ridge_regression(shots):
    def direct(query, pool):
        fitted = Ridge(len(pool) / D + 1e-6, fit_intercept=False).fit(pool.T, query.T).predict(pool.T)
        return -np.square(query.T - fitted).sum() / M

    same(scores(make("frn", 3), SUPPORT[:, :, :shots], QUERIES), for_each_pair(direct, SUPPORT[:, :, :shots]))


def test_relationnet_has_the_papers_size_and_convolves_the_stacked_maps():
    assert sum(weight.numel() for weight in make("relationnet", 19, 64, padding=False).parameters()) == 115_601
    head, (support, queries) = make("relationnet", 4), episode(D, 4, 4)
    stacked = torch.stack([torch.cat([shots.sum(0), query]) for query in queries[0] for shots in support[0]])
    same(scores(head, support, queries), head.rest(head.first(stacked)).view(Q, N))


def test_samls_relations_are_covariances():
    head = make("saml", 3, select=False)
    expected = np.cov(rows(QUERIES[0, 2]), rows(SUPPORT[0, 1].mean(0)))[:M, M:] * (D - 1) / (M - 1)
    same(head.relations(head.fit(SUPPORT, MASK), QUERIES)[0, 2, 1], expected)
    assert sum(weight.numel() for weight in make("saml", 10, select=False).parameters()) == 2_692_097


def test_lrpabns_pooling_is_a_rank_one_bilinear_form():
    head = make("lrpabn", 3, rank=6)
    state, matrix = head.fit(SUPPORT, MASK), torch.outer(head.of_class.weight[4], head.of_query.weight[4])
    same(head.bilinear(state, QUERIES)[0, 2, 1, :, 4], (state["aligned"][0, 1] @ matrix * QUERIES[0, 2]).sum(1))


def test_can_with_even_attention_is_the_cosine_of_pooled_maps():
    head = make("can", 3)
    same(head.multipliers(SUPPORT.mean(2), QUERIES).sum(-1), np.full((2, 1, Q, N), M + 1))
    zero(head.expand)
    same(scores(head, SUPPORT, QUERIES), 7 * cosine_similarity(rows(QUERIES.mean(2)), rows(SUPPORT.mean((2, 3)))))
    assert sum(weight.numel() for weight in make("can", 6).parameters()) == 486


def test_renets_attention_is_symmetric_and_vanishes_at_a_high_temperature():
    head, grids = make("renet", 3, hidden_width=5), torch.randn(2, D, 3, 3).double()
    a, b = head.embed(Features(grids.mean((2, 3)), grids))[:, None, None]
    forth, back = head.attention(a[None], b), head.attention(b[None], a)
    same(torch.stack(forth).sum(-1).flatten(), [M, M])
    same(torch.stack(forth), torch.stack(back[::-1]))
    flat = make("renet", 3, hidden_width=5, attention_temperature=1e9)
    same(scores(flat, a[None], b), cosine_similarity(rows(a[..., :D].mean(2)), rows(b[..., :D].mean(2))) / 0.2)
    weights = nn.utils.parameters_to_vector(make("renet", 5, 640).self_correlation.parameters())
    assert len(weights) == 157_312


@pytest.mark.parametrize("shared", [False, True])
def test_frn_carries_its_scale_over_from_pretraining_if_it_is_shared(shared):
    head = make("frn", side=2, shared_scale=shared)
    head.base_classifier(N).double()(episode(4, D)[1][0]).sum().backward()
    assert (head.gamma.grad is not None) == shared


def test_deepemd_pools_a_map_whose_side_does_not_divide():
    grid = torch.randn(2, D, 7, 7).double()
    expected = torch.nn.functional.adaptive_avg_pool2d(grid, 5).flatten(2).mT
    same(make("deepemd", side=7).embed(Features(grid.mean((2, 3)), grid)), expected, 1e-6)


def test_deepbdc_embeds_the_doubly_centred_distances_between_channels():
    grid, centring = torch.randn(1, D, 3, 3).double(), np.eye(D) - 1 / D
    channels = grid.view(D, M).numpy()
    expected = centring @ np.sqrt(cdist(channels, channels, "sqeuclidean") / (2 * M) + 1e-5) @ centring
    same(make("deepbdc", 3).embed(Features(grid.mean((2, 3)), grid))[0], expected[np.triu_indices(D)], 1e-6)


def test_deepbdc_takes_the_product_at_one_shot_and_else_the_distance():
    head, (support, queries) = make("deepbdc"), episode()
    same(scores(head, support, queries), -cdist(rows(queries), rows(support.mean(2)), "sqeuclidean"))
    same(scores(head, support[:, :, :1], queries), rows(queries) @ rows(support[:, :, 0]).T)
