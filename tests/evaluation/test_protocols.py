import json
import shutil

import numpy as np
import pytest
import torch
from scipy import stats

import fewsight
from fewsight import FewsightError
from fewsight.data.episodes import draw_unbalanced
from fewsight.data.folders import list_classes
from fewsight.data.images import read_image
from tests.helpers.commands import command
from tests.helpers.images import write_classes


def test_saved_episodes_replay_in_a_copy_with_more_images(data, run, tmp_path):
    first = fewsight.evaluate(run, data, ways=3, shots=2, episodes=9, seed=4, imbalance=2, save_episodes=tmp_path / "e")
    copy = shutil.copytree(data, tmp_path / "copy")
    write_classes(copy / "test", [0])
    again = fewsight.evaluate(run, copy, replay=tmp_path / "e")
    assert np.array_equal(again.episode_accuracies, first.episode_accuracies) and again.setting == first.setting
    shutil.rmtree(copy / "test/class13")
    with pytest.raises(FewsightError, match=r"lacks \d+ images of these: class13/"):
        fewsight.evaluate(run, copy, replay=tmp_path / "e")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"queries": [[2], [0]]}, "episode 1 uses an image twice"),
        ({"queries": [[2], [3]]}, "episode 1 has a query whose class"),
        ({"queries": [[2], [2, 2]]}, "must all have one size"),
        ({"queries": [[2], [9]]}, "images that the file lists"),
        ({"queries": [[2]]}, "two or more episodes"),
        ({"protocol": "variable", "support": [[[0], []]] * 2}, "two or more classes"),
        ({"protocol": "variable", "queries": [[2], [2, 2]]}, "episode 1 uses an image twice"),
        ({"queries": [[-1], [2]]}, "damaged"),
        ({"format": "other"}, "not a fewsight episodes file"),
    ],
)
def test_a_faulty_list_is_named(data, run, tmp_path, change, message):
    images = ["class13/00.png", "class14/00.png", "class13/01.png", "class15/00.png"]
    listed = {"format": "fewsight-episodes", "version": 1, "images": images, "support": [[[0], [1]]] * 2} | change
    (tmp_path / "e.json").write_text(json.dumps({"queries": [[2], [2]]} | listed))
    with pytest.raises(FewsightError, match=rf"e\.json: .*{message}"):
        fewsight.evaluate(run, data, replay=tmp_path / "e.json")


def test_saving_episodes_leaves_other_files_alone(capsys, data, run, tmp_path):
    (tmp_path / "mine.json").write_text("{}")
    done = command(capsys, "evaluate", run, "--data", data, "--save-episodes", tmp_path / "mine.json")
    assert done.status == 1 and (tmp_path / "mine.json").read_text() == "{}"


def test_unbalanced_queries_follow_the_dirichlet_multinomial():
    episodes = draw_unbalanced(np.full(20, 600), range(3000), 5, 1, 15, 0, 2.0)
    counts = (episodes.targets == 3).sum(1).numpy()
    expected = stats.betabinom(75, 2, 8)
    assert counts.mean() == pytest.approx(expected.mean(), rel=0.04)
    assert counts.var() == pytest.approx(expected.var(), rel=0.1)
    assert torch.equal(episodes.queries // 600, (episodes.support[..., 0] // 600).gather(1, episodes.targets))


def test_unbalanced_queries_never_repeat_an_image_of_a_small_class():
    support, queries, _ = draw_unbalanced(np.full(6, 20), range(200), 5, 2, 15, 0, 0.1)
    assert queries.shape[1] == 75 and (torch.cat([support.flatten(1), queries], 1).sort().values.diff() > 0).all()


def test_another_data_set_is_marked_cross_domain(data, run, tmp_path):
    other = fewsight.evaluate(run, write_classes(tmp_path, range(40, 45)), episodes=5)
    assert "cross-domain" in str(other) and not fewsight.evaluate(run, data, episodes=5).cross_domain


def test_head_settings_can_change_at_evaluation(capsys, data, run):
    words = ("evaluate", run, "--data", data, "--episodes", 5, "--set")
    assert "transductive" in command(capsys, *words, "head.centring=episode").out
    assert [command(capsys, *words, wrong).status for wrong in ("head.centering=none", "train.steps=1")] == [2, 2]


@torch.no_grad()
def test_ready_features_give_the_result_of_their_images(data, run):
    paths = list_classes(data / "test").paths
    paths = paths[20:] + paths[:20]
    pixels = torch.from_numpy(np.stack([read_image(path) for path in paths]))
    grids, labels = fewsight.load_model(run).encoder(pixels).grid, [path.parent.name for path in paths]
    for head, features in (("dn4", grids), ("protonet", grids.mean((2, 3)).numpy())):
        direct = fewsight.evaluate(run, data, head=head, episodes=20, precision="float32")
        ready = fewsight.evaluate_features(features, labels, head=head, episodes=20)
        assert (ready.accuracy, ready.confusions) == (direct.accuracy, direct.confusions)
    for arguments, message in (
        ({"head": "qpn"}, "trained weights"),
        ({"shots": 9}, "needs 24 rows"),
        ({"ways": 7}, "7"),
    ):
        with pytest.raises(FewsightError, match=message):
            fewsight.evaluate_features(grids, labels, **arguments)
