"""The heads against slow float64 loops and independent libraries: scores and gradients."""

import copy
from itertools import product

import numpy as np
import pytest
import torch
from sklearn.neighbors import NearestCentroid, NearestNeighbors
from torch.testing import assert_close

from fewsight import Features, FeatureShape
from fewsight.core.recipe_files import read_recipe
from fewsight.methods import HEADS
from fewsight.methods.ops.regions import hierarchy_levels
from fewsight.models.network import FewShotModel, complete_recipe
from tests.methods.reference import mlcn, qpn

SHOTS = [2, 1, 2]  # unequal, so that the mask is held to the equations too
MASK = torch.tensor([[[True, True], [True, False], [True, True]]])
TARGETS = torch.tensor([[2, 0]])


def build(name, side, **settings):
    torch.manual_seed(0)
    head = HEADS[name](FeatureShape(5, side, side), HEADS[name].Settings(**settings)).double().eval()
    return head, torch.randn(8, 5, side, side, dtype=torch.float64, requires_grad=True)


def episode(head, grids):
    embedded = head.embed(Features(grids.mean((2, 3)), grids))
    return embedded[:6].unflatten(0, (1, 3, 2)), MASK, embedded[None, 6:]


def as_lists(maps):
    return [list(maps[2 * n : 2 * n + shots]) for n, shots in enumerate(SHOTS)], list(maps[6:])


def gradients(values, inputs):
    weights = torch.linspace(-1, 2, values.numel(), dtype=values.dtype).view_as(values)
    return torch.autograd.grad((values * weights).sum(), inputs)


MLCN_CASES = [
    *(
        {"self_correlation": a, "cross_correlation": b, "pattern_correlation": c}
        for a, b, c in product([True, False], repeat=3)
    ),
    *({"centring": how} for how in ("support", "episode", "none")),
    {"self_standardise": True, "self_temperature": 5, "cross_standardise": True, "cross_temperature": 5},
    {"pattern_components": 25, "pattern_rounds": 1, "pattern_concentration": 3},
    {"pattern_attended": True},
    {"pattern_attended": True, "cross_correlation": False},
    {"pattern_attended": True, "self_correlation": False},
    {"temperature": 0.1, "self_weight": 2, "cross_weight": 2, "pattern_weight": 1},
]


@pytest.mark.parametrize("settings", MLCN_CASES, ids=str)
def test_mlcn_follows_the_equations(settings):
    head, grids = build("mlcn", 2, **{"pattern_components": 3} | settings)
    slow = mlcn.scores(*as_lists(grids.flatten(2).mT), head.settings)
    fast = head(*episode(head, grids))[0]
    assert_close(fast, slow, rtol=1e-8, atol=1e-9)
    assert_close(gradients(fast, grids), gradients(slow, grids), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("settings", [{}, {"cross_correlation": False, "temperature": 0.3}], ids=str)
def test_mlcn_loss_is_the_weighted_total(settings):
    head, grids = build("mlcn", 3, **settings)
    slow = mlcn.loss(*as_lists(grids.flatten(2).mT), TARGETS[0], head.settings)
    fast = sum(head.losses(*episode(head, grids), TARGETS).values())
    assert_close(fast, slow, rtol=1e-8, atol=1e-9)
    assert_close(gradients(fast, grids), gradients(slow, grids), rtol=1e-7, atol=1e-9)


QPN_CASES = [
    *({"attention": a, "hierarchy": b, "generator": c} for a, b, c in product([True, False], repeat=3)),
    {"similarity": "gaussian"},
    {"similarity": "gaussian", "generator": False},
    {"neighbours": 1},
    {"neighbours": 30},  # more than the one-shot class has
    {"initial_scale": 0},
]


@pytest.mark.parametrize("settings", QPN_CASES, ids=str)
def test_qpn_follows_the_equations(settings):
    check_qpn(*build("qpn", 4, attention_reduction=2, hidden_width=6, **settings))


def test_qpn_inception_follows_the_equations():
    head, grids = build("qpn", 3, scales="inception", attention_reduction=2, hidden_width=6)
    check_qpn(head, grids)


def check_qpn(head, grids):
    slow = qpn.scores(*as_lists(grids), head, levels=[2, 1])
    expected = gradients(slow, [grids, *head.parameters()])
    fast = head(*episode(head, grids))[0]
    assert_close(fast, slow, rtol=1e-8, atol=1e-9)
    assert_close(gradients(fast, [grids, *head.parameters()]), expected, rtol=1e-7, atol=1e-9)

    # In float32 the head takes the fused kernel.
    head, grids = copy.deepcopy(head).float(), grids.detach().float().requires_grad_()
    fused = head(*episode(head, grids))[0]
    assert_close(fused.double(), slow, rtol=1e-4, atol=1e-4)
    assert_close(gradients(fused, [grids, *head.parameters()]), expected, rtol=1e-3, atol=1e-3, check_dtype=False)


def test_qpn_hierarchy_at_the_papers_size():
    head, grids = build("qpn", 21, attention=False)
    expected = torch.stack(qpn.regions(grids[0], head, [10, 7, 5, 3, 2, 1]))
    assert expected.shape == (629, 5)
    assert_close(head.embed(Features(grids.mean((2, 3)), grids))[0], expected, rtol=1e-5, atol=1e-6)


def test_qpn_levels_shrink_with_the_map():
    assert [hierarchy_levels(side) for side in (8, 2, 1)] == [[4, 3, 2, 1], [1], []]


def test_gaussian_similarity_survives_large_descriptors():
    head, grids = build("qpn", 4, similarity="gaussian")
    scores = head.float()(*episode(head, 1000 * grids.float()))
    assert scores.isfinite().all() and gradients(scores, grids)[0].isfinite().all()


@pytest.mark.parametrize(
    ("recipe", "overrides", "millions"),
    [
        ("qpn-paper", {}, 0.150),
        ("qpn-paper", {"head.scales": "inception"}, 0.351),
        ("protonet-conv4-cpu", {}, 0.113),
        ("dn4-conv4-cpu", {}, 0.113),
        ("mlcn-paper", {}, 12.424),
    ],
)
def test_parameter_counts_match_the_papers(recipe, overrides, millions):
    model = FewShotModel.from_recipe(read_recipe(recipe, overrides, complete_recipe))
    assert round(sum(p.numel() for p in model.parameters()) / 1e6, 3) == millions


@pytest.mark.parametrize(
    ("recipe", "shape"),
    [("mlcn-paper", (640, 5, 5)), ("qpn-paper", (64, 21, 21)), ("protonet-conv4-cpu", (64, 2, 2))],
)
def test_map_sizes_match_the_papers(recipe, shape):
    encoder = FewShotModel.from_recipe(read_recipe(recipe, {}, complete_recipe)).encoder
    side = encoder.preprocessing.decoded_size
    assert encoder(torch.zeros(2, side, side, 3)).grid.shape[1:] == encoder.shape == shape


def test_protonet_is_nearest_centroid():
    head, grids = build("protonet", 2, features="flat", temperature=4)
    vectors = grids.detach().flatten(1).numpy()
    centroids = NearestCentroid().fit(vectors[[0, 1, 2, 4, 5]], [0, 0, 1, 2, 2]).centroids_
    expected = -np.square(vectors[6:, None] - centroids).sum(-1) / 4
    assert_close(head(*episode(head, grids))[0], torch.from_numpy(expected))


def test_dn4_sums_nearest_cosines():
    head, grids = build("dn4", 3)
    support, queries = as_lists(grids.detach().flatten(2).mT)
    searches = [NearestNeighbors(n_neighbors=3, metric="cosine").fit(torch.cat(shots)) for shots in support]
    expected = [[(1 - search.kneighbors(query)[0]).sum() for search in searches] for query in queries]
    assert_close(head(*episode(head, grids))[0], torch.tensor(expected))
