import json
import re
import shutil

import pytest
import torch
from sklearn.metrics import confusion_matrix

import fewsight
from fewsight.data.decoded import decode_classes
from fewsight.data.episodes import Stream, draw_episodes
from fewsight.data.folders import list_classes
from fewsight.evaluation.result import confusions
from tests.helpers.commands import command, set_options
from tests.helpers.runs import QUICK

HOSTILE = "<img src=x onerror=alert(1)> $\\bad$"


def read_page(path):
    page = path.read_text(encoding="utf-8")
    assert "<img src=x" not in page and "<script" not in page
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^"]*)', page))
    return page


def test_confusions_are_scikit_learns(data):
    images = decode_classes(
        list_classes(data / "test"), fewsight.load_model("mlcn-conv4-cifar-fs").encoder.preprocessing
    )
    episodes = draw_episodes(images.counts, range(30), 3, 1, 4, 0, Stream.EVALUATION)
    answers = torch.randint(3, episodes.targets.shape, generator=torch.Generator().manual_seed(0))
    ways = images.labels[episodes.support[..., 0]]
    matrix = confusion_matrix(images.labels[episodes.queries].flatten(), ways.gather(1, answers).flatten())
    found = confusions(images, episodes, answers)
    assert sum(pair.count for pair in found) == matrix.sum() - matrix.trace()
    for pair in found:
        own, other = images.classes.index(pair.label), images.classes.index(pair.taken_for)
        assert pair.count == matrix[own, other]
        assert pair.met == 4 * sum({own, other} <= set(episode) for episode in ways.tolist())


def test_an_evaluation_names_the_classes_that_it_cannot_tell_apart(capsys, run, data, tmp_path):
    test = shutil.copytree(data / "test", tmp_path / "data")
    shutil.copytree(test / "class13", test / HOSTILE)
    words = ["evaluate", run, "--data", test, "--episodes", 40, "--json", "--report", tmp_path / "a.html"]
    result, page = json.loads(command(capsys, *words).out), read_page(tmp_path / "a.html")
    assert {result["confusions"][0][key] for key in ("label", "taken_for")} == {"class13", HOSTILE}
    assert f"{result['accuracy']:.2f}% ± {result['ci95']:.2f}" in page and "&lt;img src=x" in page
    assert page.count("<h3>Episode") == 3 and page.count("data:image/jpeg") > 3 * 5


@pytest.mark.parametrize(("changes", "charts"), [({}, 2), ({"train.validate_every": 0}, 1), ({"train.steps": 0}, 0)])
def test_a_run_has_curves(capsys, data, tmp_path, changes, charts):
    words = ["train", "mlcn-conv4-cpu", "--data", data, "--out", tmp_path / "run", *set_options(QUICK | changes)]
    assert command(capsys, *words, "--report", tmp_path / "run/a.html").status == 0
    assert read_page(tmp_path / "run/a.html").count("data:image/svg") == charts
    command(capsys, "report", tmp_path / "run", "--out", tmp_path / "b.html")
    assert "--set train.base_batch=8" in read_page(tmp_path / "b.html")


def test_a_fit_shows_its_findings_with_the_photos(capsys, backbone, photos, tmp_path):
    copy = shutil.copytree(photos, tmp_path / "photos")
    (copy / "class20").rename(copy / HOSTILE)
    (copy / "class21/00.png").rename(copy / "class22/stray.png")
    shutil.copy(copy / "class23/00.png", copy / "class23/again.png")
    words = ["fit", copy, "--out", tmp_path / "a.fewsight", "--backbone", backbone, "--json"]
    findings = json.loads(command(capsys, *words, "--report", tmp_path / "a.html").out)["findings"]
    assert sum(band["tested"] for band in findings["reliability"]) == findings["tested"] == 20  # the copy counts once
    assert 100 * sum(band["right"] for band in findings["reliability"]) / 20 == pytest.approx(findings["accuracy"])
    sections = {part.partition("<")[0]: part for part in read_page(tmp_path / "a.html").split("<h2>")}
    assert 'alt="class22/stray.png"' in sections["Possibly mislabelled"]
    assert 'alt="class23/again.png"' in sections["Duplicate photos"]
    assert "data:image/svg" in sections["Can its probabilities be trusted?"]


def test_a_report_never_replaces_another_kind_of_file(capsys, classifier_file, photos, tmp_path):
    before = classifier_file.read_bytes()
    outcome = command(capsys, "report", classifier_file, "--out", classifier_file)
    assert outcome.status == 1 and classifier_file.read_bytes() == before
    assert command(capsys, "fit", photos, "--out", tmp_path / "a", "--report", tmp_path / "a").status == 2
