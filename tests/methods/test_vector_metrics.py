"""Methods on one vector for each image, against scikit-learn, SciPy or the simpler method that they reduce to."""

import numpy as np
import pytest
import torch
from scipy.linalg import null_space
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid
from sklearn.preprocessing import normalize
from torch import nn
from torch.nn import functional as F

from fewsight.core.recipe import Part
from fewsight.models.head_checks import HeadFixture
from tests.helpers.heads import LABELS, MASK, TARGETS, D, K, N, episode, make, rows, same, scores, zero

SUPPORT, QUERIES = episode()


def protonet(temperature=1.0, support=SUPPORT):
    return -cdist(rows(QUERIES), rows(support.mean(2)), "sqeuclidean") / temperature


def nearest(metric):
    return KNeighborsClassifier(1, metric=metric).fit(rows(SUPPORT), LABELS).predict(rows(QUERIES))


def test_a_sharp_matchingnet_is_the_nearest_neighbour():
    same(scores(make("matchingnet", scale=1e6, clamp=False), SUPPORT, QUERIES).argmax(1), nearest("cosine"))


def test_matchingnets_full_context_adds_nothing_at_zero_weights():
    head, plain = make("matchingnet", full_context=True), scores(make("matchingnet"), SUPPORT, QUERIES)
    assert sum(weight.numel() for weight in head.parameters()) == 28 * D**2 + 24 * D
    assert not np.allclose(scores(head, SUPPORT, QUERIES), plain)
    zero(head)
    same(scores(head, SUPPORT, QUERIES), plain)


def test_dsn_is_the_residual_of_pca_and_with_one_shot_protonet():
    head, expected = make("dsn", mirror=False), []
    for shots in SUPPORT[0].numpy():
        pca = PCA(K - 1).fit(shots)
        expected.append(-np.square(rows(QUERIES) - pca.inverse_transform(pca.transform(rows(QUERIES)))).sum(1))
    same(scores(head, SUPPORT[..., None, :], QUERIES[..., None, :]), np.transpose(expected), 1e-3)
    same(scores(head, SUPPORT[:, :, :1, None], QUERIES[..., None, :]), protonet(support=SUPPORT[:, :, :1]))


def test_dsn_joins_a_lone_shot_with_its_mirror_image():
    fixture = HeadFixture(Part(name="dsn"))
    shots, queries = fixture.pixels(1, N, 1), fixture.embed(fixture.pixels(1, 5))
    both = fixture.embed(torch.cat([shots, shots.flip(-1)], 2))
    same(scores(fixture.head, fixture.embed(shots), queries), scores(fixture.head, both, queries))


def test_imp_lies_between_protonet_and_the_nearest_neighbour():
    head = make("imp", variance=3.0)
    head.threshold = lambda means: torch.tensor([torch.inf])
    same(scores(head, SUPPORT, QUERIES), protonet(6), 1e-6)
    head = make("imp", variance=1e-4)
    head.threshold = lambda means: torch.tensor([0.0])
    same(scores(head, SUPPORT, QUERIES).argmax(1), nearest("euclidean"))
    assert make("imp").threshold(torch.zeros(1, N, D)).item() == pytest.approx(345.4, abs=0.1)


def test_gcr_with_plain_registration_is_protonet():
    head = make("gcr", registration_temperature=1e-3)
    head.of_episode = head.of_table = nn.Identity()
    same(scores(head, SUPPORT, QUERIES), protonet())


def test_feat_without_its_output_layer_normalises_the_prototypes():
    head = make("feat")
    assert sum(weight.numel() for weight in head.parameters()) == 4 * D**2 + 3 * D
    attention = nn.MultiheadAttention(D, 1, batch_first=True).double()
    attention.in_proj_weight.data = torch.cat([head.query.weight, head.key.weight, head.value.weight])
    attention.out_proj.load_state_dict(head.output.state_dict())
    means = SUPPORT.mean(2)
    same(head.fit(SUPPORT, MASK)["prototypes"], F.layer_norm(means + attention(means, means, means)[0], [D]))
    zero(head.output)
    same(head.fit(SUPPORT, MASK)["prototypes"], F.layer_norm(means, [D]))
    assert head.losses(SUPPORT, MASK, QUERIES, TARGETS).keys() == {"episode", "contrast"}


def test_tapnet_measures_in_the_null_space_of_its_errors():
    head = make("tapnet", ways=N).train()
    references = rows(head.references)
    others = (references.sum(0) - references) / (N - 1)
    basis = null_space(normalize(references - others) - normalize(rows(SUPPORT.mean(2))))
    same(scores(head, SUPPORT, QUERIES), -cdist(rows(QUERIES) @ basis, references @ basis, "sqeuclidean"), 1e-5)


def test_simpleshot_is_the_nearest_centroid_after_its_transform():
    head, base = make("simpleshot"), torch.randn(7, D).double() + 1
    head.observe_base(base)
    shots, queries = (normalize(rows(side - base.mean(0))) for side in (SUPPORT, QUERIES))
    oracle = NearestCentroid().fit(shots, LABELS)
    same(scores(head, SUPPORT, QUERIES), -cdist(queries, oracle.centroids_, "sqeuclidean"))


def test_meta_baseline_is_the_scaled_cosine_to_each_mean():
    centroids = NearestCentroid().fit(rows(SUPPORT), LABELS).centroids_
    same(scores(make("metabaseline"), SUPPORT, QUERIES), 10 * (1 - cdist(rows(QUERIES), centroids, "cosine")))
