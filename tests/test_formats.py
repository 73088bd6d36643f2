"""Files written by each released format version must keep opening. Add folders here; never regenerate one."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import fewsight
from fewsight import FewShotClassifier, FewsightError
from fewsight.classifier.file import read_classifier_or_draft
from fewsight.core.files import replacing
from fewsight.data.prepared import prepared_dataset
from fewsight.experiments.outcome import OUTCOME_FORMAT
from fewsight.experiments.presenting import markdown
from fewsight.experiments.work import read_test
from fewsight.runtime.device import Runtime
from tests.helpers import samples

VERSIONS = sorted((Path(__file__).parent / "formats").glob("v*"))
QUERIES = samples(range(20, 23), [9], noise=90)[0]


@pytest.fixture(params=VERSIONS, ids=lambda path: path.name)
def stored(request):
    return request.param


def expected(stored, key):
    return json.loads((stored / "expected.json").read_text())[key]


def test_a_stored_model_gives_the_same_embedding(stored):
    embedding = fewsight.load_model(stored / "run").embed(torch.from_numpy(QUERIES[0])[None])[0, -1]
    assert embedding.tolist() == pytest.approx(expected(stored, "embedding"), abs=1e-4)


def test_stored_episodes_replay(stored, data):
    result = fewsight.evaluate(stored / "run", data, replay=stored / "episodes.json")
    assert (result.episodes, result.ways, result.shots, result.queries) == (2, 2, 1, 2)
    assert list(result.class_accuracy) == ["class15", "class18"]


def test_a_stored_data_set_and_experiment_open(stored):
    dataset, outcome = prepared_dataset(stored), OUTCOME_FORMAT.read_json(stored / "experiment.json")
    assert (dataset.benchmark, dataset.mark, dataset.images["val"]) == ("cifar-fs", "partial data", 6)
    assert "54.08" in markdown(outcome) and [row.name for row in outcome.rows] == ["Gaussian", "Cosine"]
    assert str(read_test(stored / "test.json")).startswith("100.00% ± 0.00 (95% interval; 5-way 5-shot, 4 episodes")


def test_a_stored_run_resumes(stored, data, tmp_path, monkeypatch):
    # The images are the same, but another zlib may write other bytes for them.
    monkeypatch.setattr("fewsight.training.train.require_same_data", lambda *_: None)
    run = shutil.copytree(stored / "run", tmp_path / "run")
    assert fewsight.train("mlcn-conv4-cpu", data, run, resume=True).steps == 12
    assert [entry["step"] for entry in json.loads((run / "history.json").read_text())["history"]] == [
        2,
        4,
        6,
        8,
        10,
        12,
    ]


@pytest.mark.parametrize("head", ["auto", "mlcn"])
def test_a_stored_classifier_answers_the_same_and_can_be_updated(stored, head):
    classifier = FewShotClassifier.load(stored / f"{head}.fewsight", precision="float32")
    assert classifier.classes_.tolist() == expected(stored, "classes")
    assert np.allclose(classifier.predict_proba(QUERIES), expected(stored, head), atol=5e-3)
    assert classifier.update(*samples([30], range(3))).score(*samples([30], range(3, 6))) == 1


def test_stored_thumbnails_are_shown(stored):
    (explanation,) = FewShotClassifier.load(stored / "thumbnails.fewsight").explain(QUERIES[:1])
    assert [Image.open(io.BytesIO(photo.thumbnail)).size for photo in explanation.support] == [(16, 16)] * 2


def test_a_stored_draft_keeps_its_photos_and_empty_classes(stored):
    draft = read_classifier_or_draft(stored / "draft.fewsight", Runtime.choose("cpu"))
    assert ([entry.label for entry in draft.gallery.entries], draft.empty_classes) == ([20, 20], ("empty",))


@pytest.mark.parametrize(("version", "cause"), [(99, "version 99.*Upgrade"), ("1", "damaged.*'1'"), (None, "damaged")])
def test_only_a_newer_version_says_to_upgrade(classifier_file, tmp_path, version, cause):
    with safe_open(classifier_file, "pt") as file:
        header = json.loads(file.metadata()["fewsight"]) | {"version": version}
    save_file(load_file(classifier_file), tmp_path / "a.fewsight", {"fewsight": json.dumps(header)})
    with pytest.raises(FewsightError, match=rf"a\.fewsight: .*{cause}"):
        FewShotClassifier.load(tmp_path / "a.fewsight")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda content: b"", "cut off"),
        (lambda content: content[:100], "cut off"),
        (lambda content: content[:-1], "cut off"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "checksum"),
        (lambda content: content.replace(b"class20", b"class29"), "checksum"),
        (lambda content: b"\x80\x04cos\nsystem\n.", "not a fewsight classifier"),
        (lambda content: (VERSIONS[0] / "run/model.safetensors").read_bytes(), "not a fewsight classifier"),
    ],
)
def test_a_damaged_file_is_named(classifier_file, tmp_path, spoil, message):
    (tmp_path / "a.fewsight").write_bytes(spoil(classifier_file.read_bytes()))
    with pytest.raises(FewsightError, match=rf"a\.fewsight: .*{message}"):
        FewShotClassifier.load(tmp_path / "a.fewsight")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(FewsightError, match="No space left"), replacing(tmp_path / "a") as partial:
        partial.write_text("ne")
        raise OSError(28, "No space left on device")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
