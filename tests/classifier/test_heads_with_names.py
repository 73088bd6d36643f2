"""The heads that read names, as a classifier's only expert, on a tiny SigLIP with random weights."""

import shutil

import numpy as np
import pytest
import torch

import fewsight
from fewsight import ClassTexts, FewShotClassifier, FewsightError
from fewsight.classifier.photos import Photo
from fewsight.models.loading import load_backbone
from tests.helpers.commands import command
from tests.helpers.heads import NAMING
from tests.helpers.images import samples
from tests.helpers.pretrained import save_text_reader

IMAGES, NUMBERS = samples(range(3), range(2), noise=10)
LABELS = [["washer", "bolt", "nut"][number] for number in NUMBERS]
QUERIES = samples(range(3), [9], noise=10)[0]


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    folder = tmp_path_factory.mktemp("siglip")
    save_text_reader(folder)
    return folder


def classifier(reader, head):
    return FewShotClassifier(reader, head=head, framing="whole", precision="float32")


@pytest.mark.parametrize("head", NAMING)
def test_a_saved_classifier_gives_the_heads_own_scores(reader, tmp_path, head):
    classifier(reader, head).fit(IMAGES[::2], LABELS[::2], descriptions={"nut": "hex nut"}).save(tmp_path / "a")
    opened, source = FewShotClassifier.load(tmp_path / "a", precision="float32"), load_backbone(reader)
    prompts = ["a photo of bolt.", "a photo of hex nut.", "a photo of washer."]
    texts = ClassTexts(source.embed_texts(prompts), source.text_scale)
    support, queries = (torch.from_numpy(opened.transform(images)) for images in (IMAGES[::2], QUERIES))
    logits = fewsight.score_episode(fewsight.make_head(head, (16, 1, 1)), support, LABELS[::2], queries, texts)
    assert np.allclose(opened.predict_proba(QUERIES), logits.softmax(1), atol=2e-3)


def test_the_names_follow_an_update_and_the_classifier_explains(reader):
    updated = classifier(reader, "tipadapter").fit(IMAGES[2:], LABELS[2:]).update(IMAGES[:2], LABELS[:2])
    assert np.allclose(
        updated.predict_proba(QUERIES),
        classifier(reader, "tipadapter").fit(IMAGES, LABELS).predict_proba(QUERIES),
        atol=2e-3,
    )
    (explanation,) = updated.explain(QUERIES[:1])
    assert explanation.maps and {photo.label for photo in explanation.support} == {explanation.label}


def test_renaming_a_class_changes_its_text(capsys, reader, tmp_path):
    classifier(reader, "zeroshot").fit(IMAGES, LABELS).save(tmp_path / "a")
    assert command(capsys, "update", tmp_path / "a", "--rename", "washer", "screw").status == 0
    anew = classifier(reader, "zeroshot").fit(IMAGES, [label.replace("washer", "screw") for label in LABELS])
    renamed = FewShotClassifier.load(tmp_path / "a", precision="float32")
    assert np.allclose(renamed.predict_proba(QUERIES), anew.predict_proba(QUERIES), atol=1e-4)


def test_a_lost_text_tower_is_an_error_and_not_a_classifier_without_names(reader, tmp_path):
    fitted = classifier(shutil.copytree(reader, tmp_path / "model"), "gda").fit(IMAGES[2:], LABELS[2:])
    shutil.rmtree(tmp_path / "model")
    with pytest.raises(FewsightError, match="cannot read text"):
        fitted.update(IMAGES[:2], LABELS[:2])


def test_a_backbone_that_reads_no_text_is_refused_before_any_work(backbone, data, tmp_path, monkeypatch):
    monkeypatch.setattr(Photo, "picture", lambda *_: pytest.fail("opened a photo"))
    with pytest.raises(FewsightError, match=r"'gda' needs the classes' names, and .* reads no text"):
        FewShotClassifier(backbone, head="gda").fit(IMAGES, LABELS)
    with pytest.raises(FewsightError, match="'gda' needs the classes' names"):
        fewsight.train("protonet-conv4-cpu", tmp_path / "absent", tmp_path / "run", overrides={"head.name": "gda"})
    with pytest.raises(FewsightError, match="'gda' needs the classes' names"):
        fewsight.evaluate_features(np.eye(4), [0, 0, 1, 1], head="gda", ways=2, queries=1)
