import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from fewsight.accel import threads
from fewsight.methods.ops import neighbours
from fewsight.ops import nearest_descriptors

SEARCHES = [nearest_descriptors, neighbours.chunked_search]


def dense(query, support, k, mask):
    products = query.double()[:, None] @ support.double().mT
    return products.masked_fill(~mask[:, :, None], -torch.inf).topk(k).values, products


@st.composite
def problems(draw):
    e, n, q, m, c = (draw(st.integers(1, most)) for most in (3, 3, 70, 40, 20))
    random = torch.Generator().manual_seed(draw(st.integers(0, 1000)))
    query, support = torch.randn(e, q, c, generator=random), torch.randn(e, n, m, c, generator=random)
    if draw(st.booleans()):  # whole numbers, for ties
        query, support = query.round(), support.round()
    mask = torch.rand(e, n, m, generator=random) < draw(st.sampled_from([0.1, 0.7, 1.0]))
    return query, support, draw(st.integers(1, m)), mask


@pytest.mark.parametrize("search", SEARCHES)
@given(problems())
def test_finds_the_largest_products(search, problem):
    query, support, k, mask = problem
    expected, products = dense(*problem)
    similarity, index = search(query, support.masked_fill(~mask[..., None], torch.nan), k, mask)
    assert_close(similarity, expected.float(), rtol=1e-5, atol=1e-4)
    found = similarity.isfinite()
    assert_close(products.gather(-1, index)[found].float(), similarity[found], rtol=1e-5, atol=1e-4)
    times_chosen = torch.zeros_like(products).scatter_add(-1, index, found.double())
    assert (times_chosen <= mask[:, :, None]).all()


@pytest.mark.parametrize("search", SEARCHES)
def test_gradient_is_the_dense_one(search):
    torch.manual_seed(0)
    query, support = torch.randn(2, 21, 7, requires_grad=True), torch.randn(2, 3, 13, 7, requires_grad=True)
    mask = torch.rand(2, 3, 13) < 0.4
    weights = torch.randn(2, 3, 21, 5)

    def gradients(similarity):
        return torch.autograd.grad((similarity.nan_to_num(neginf=0) * weights).sum(), [query, support])

    assert_close(gradients(search(query, support, 5, mask)[0]), gradients(dense(query, support, 5, mask)[0]))


def test_threads_and_chunks_change_nothing(monkeypatch):
    torch.manual_seed(0)
    problem = torch.randn(3, 333, 16), torch.randn(3, 2, 50, 16), 4, torch.ones(3, 2, 50, dtype=torch.bool)
    whole = [search(*problem) for search in SEARCHES]
    monkeypatch.setattr(threads, "_MULTIPLY_ADDS_PER_JOB", 1)
    monkeypatch.setattr(neighbours, "_CHUNK_FLOATS", 5000)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert_close([search(*problem) for search in SEARCHES], whole)


def test_episode_axis_is_optional_and_layout_is_free():
    torch.manual_seed(0)
    query, support = torch.randn(6, 20).T, torch.randn(3, 6, 18).mT[:, ::2]
    assert_close(nearest_descriptors(query, support, 2), tuple((query @ support.mT).topk(2)))
    assert nearest_descriptors(query[:0], support, 2)[0].shape == (3, 0, 2)


def test_nan_is_not_hidden():
    query, support = torch.ones(2, 4), torch.ones(2, 9, 4)
    query[1, 0] = support[1, 3, 0] = torch.nan
    similarity, _ = nearest_descriptors(query, support, 2)
    assert torch.equal(similarity.isnan(), (query @ support.mT).topk(2).values.isnan())


def test_export_takes_the_plain_search():
    class Search(torch.nn.Module):
        def forward(self, query, support):
            return nearest_descriptors(query, support, 3)

    torch.manual_seed(0)
    program = torch.export.export(Search(), (torch.randn(7, 4), torch.randn(2, 9, 4))).module()
    others = torch.randn(7, 4), torch.randn(2, 9, 4)
    assert_close(program(*others), Search()(*others))


def test_a_cpu_without_wide_vectors_gets_the_same_answers(tmp_path):
    code = """
import torch
from fewsight.ops import nearest_descriptors
query, support = torch.randn(50, 9), torch.randn(2, 31, 9)
torch.testing.assert_close(nearest_descriptors(query, support, 4)[0], (query @ support.mT).topk(4).values)
"""
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    assert subprocess.run([sys.executable, "-c", code], env=os.environ | generic).returncode == 0


@pytest.mark.parametrize(
    ("query", "support", "k", "mask", "message"),
    [
        ((3, 4), (2, 5, 4), 6, None, "k must be from 1 to the 5"),
        ((3, 4), (2, 5, 4), 0, None, "k must be"),
        ((3, 4), (2, 5, 3), 1, None, r"got \[3, 4\] and \[2, 5, 3\]"),
        ((2, 3, 4), (1, 2, 5, 4), 1, None, "episode axis"),
        ((3, 4), (2, 5, 4), 1, torch.ones(2, 4, dtype=torch.bool), "boolean mask"),
    ],
)
def test_bad_arguments_are_refused(query, support, k, mask, message):
    with pytest.raises(ValueError, match=message):
        nearest_descriptors(torch.ones(query), torch.ones(support), k, mask)
