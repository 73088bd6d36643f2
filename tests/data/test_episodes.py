import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fewsight.data.episodes import Stream, draw_all_way, draw_batch, draw_episodes, draw_variable

COUNTS = np.array([9, 7, 12, 7, 8, 30])


def draw(numbers, ways=3, shots=2, queries=4, seed=0, stream=Stream.EVALUATION):
    return draw_episodes(COUNTS, numbers, ways, shots, queries, seed, stream)


@given(st.integers(2, 6), st.integers(1, 3), st.integers(1, 4), st.integers(0, 2**63 - 1))
def test_episodes_are_well_formed(ways, shots, queries, seed):
    labels = torch.arange(6).repeat_interleave(torch.from_numpy(COUNTS))
    for support, asked, targets in zip(*draw(range(5), ways, shots, queries, seed), strict=True):
        classes = labels[support[:, 0]]
        assert len(classes.unique()) == ways
        assert (labels[support] == classes[:, None]).all() and torch.equal(labels[asked], classes[targets])
        assert len(torch.cat([support.flatten(), asked]).unique()) == ways * (shots + queries)


def test_an_episode_depends_only_on_its_seed_and_number():
    assert torch.equal(draw(range(20)).support[3::4], draw(range(3, 20, 4)).support)
    for other in (draw(range(1, 21)), draw(range(20), seed=1), draw(range(20), stream=Stream.TRAINING)):
        assert not (draw(range(20)).queries == other.queries).all(1).any()


def test_more_shots_keep_the_queries_and_the_first_shots():
    few, many = draw(range(9), shots=1), draw(range(9), shots=3)
    assert torch.equal(few.queries, many.queries) and torch.equal(few.support, many.support[..., :1])


def test_episodes_never_change():
    """Figures from different releases are comparable only while this holds."""
    assert draw(range(2), ways=2, shots=1, queries=1).support.flatten().tolist() == [22, 51, 56, 21]


def test_classes_and_images_are_drawn_evenly():
    last_shots = draw(range(30_000)).support[:, -1, -1].numpy()
    expected = np.repeat(30_000 / len(COUNTS) / COUNTS, COUNTS)
    assert stats.chisquare(np.bincount(last_shots), expected).pvalue > 0.01


def test_batches_use_every_image_once_an_epoch():
    first, second = torch.cat([draw_batch(10, 4, step, seed=0) for step in range(5)]).view(2, 10).tolist()
    assert sorted(first) == sorted(second) == list(range(10)) and first != second
    assert len(draw_batch(3, 8, 1, seed=0)) == 8


def test_all_way_draws_are_nested_and_even():
    counts, is_query = np.array([6, 9]), np.isin(np.arange(15), [0, 5, 6, 7, 14])
    few, more = (draw_all_way(counts, is_query, range(600), shots, 0) for shots in (1, 3))
    assert torch.equal(few.support, more.support[..., :1]) and (more.support.sort().values.diff() > 0).all()
    assert few.queries[0].tolist() == [0, 5, 6, 7, 14] and few.targets[0].tolist() == [0, 0, 1, 1, 1]
    expected = np.where(is_query, 0, np.repeat([600 / 4, 600 / 6], counts))
    assert np.bincount(few.support.flatten(), minlength=15) == pytest.approx(expected, rel=0.25)


def test_variable_episodes_keep_meta_datasets_bounds():
    counts = np.array([2, 7, 13, *range(30, 600, 10)])
    labels, drawn = np.arange(len(counts)).repeat(counts), draw_variable(counts, range(300), 1)
    sizes = []
    for number in range(300):
        (support,), (queries,), (targets,) = (part.numpy() for part in drawn.one(number))
        classes, used = labels[support[:, 0]], [*support[support >= 0], *queries]
        assert len(set(classes)) == len(classes) and len(set(used)) == len(used)
        assert ((labels[support] == classes[:, None]) | (support < 0)).all()
        assert (labels[queries] == classes[targets]).all()
        assert set(np.bincount(targets)) == {min(10, counts[classes].min() // 2)}
        sizes.append((len(classes), (support >= 0).sum()))
    ways, shots = np.array(sizes).T
    assert (ways.min(), ways.max()) == (5, 50) and ways.mean() == pytest.approx(27.5, abs=2.5)
    assert shots.min() < 100 and 480 < shots.max() <= 500
    assert all(map(torch.equal, drawn.one(17), draw_variable(counts, range(17, 18), 1).one(0)))


def test_variable_shots_follow_a_classs_size_within_a_factor_of_four():
    counts = np.array([200, 200, 400, 400, 800])
    support = draw_variable(counts, range(200), 0).support
    classes = np.searchsorted(np.cumsum(counts), support[..., 0].numpy(), "right")
    shares = ((support >= 0).sum(2).numpy() / counts[classes])[(support >= 0).sum((1, 2)) > 300]
    assert 3 < (shares.max(1) / shares.min(1)).max() < 4.3
    assert ((support >= 0).sum((1, 2)) / 500).mean() == pytest.approx(0.5, abs=0.06)
