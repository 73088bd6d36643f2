"""The classifier's heads, heads that read names, and the cache of features."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import fewsight
from fewsight.classifier.presets import PRESETS
from fewsight.data.images import read_image, to_square
from fewsight.evaluation import feature_cache
from fewsight.models import hub
from fewsight.models import loading as encoders
from fewsight.models.encoder import Encoder
from tests.evaluation.test_all_way import listed


@pytest.fixture
def work(monkeypatch, tmp_path):
    """With an empty cache, counts the images and texts that are embedded."""
    monkeypatch.setenv("FEWSIGHT_CACHE", str(tmp_path / "cache"))
    counts, forward, embed_texts = {"images": 0, "texts": 0}, Encoder._features, hub.embed_texts

    def counting_images(self, pixels, *rest, **options):
        counts["images"] += len(pixels)
        return forward(self, pixels, *rest, **options)

    def counting_texts(folder, config, texts):
        counts["texts"] += len(texts)
        return embed_texts(folder, config, texts)

    monkeypatch.setattr(Encoder, "_features", counting_images)
    monkeypatch.setattr(hub, "embed_texts", counting_texts)
    return counts


def all_way(model, data, head, **options):
    return fewsight.evaluate(model, data, head=head, protocol="all-way", shots=2, episodes=2, **options)


@pytest.mark.parametrize(("head", "reads_names"), [("auto", True), ("probe", False)])
def test_the_classifiers_heads_answer_as_a_fitted_classifier_does(reader, shared_classes, tmp_path, head, reads_names):
    result = all_way(reader, shared_classes, head, save_episodes=tmp_path / "e", precision="float32")
    assert (result.method, result.pretrained, result.reads_names) == (head, True, reads_names)
    ways, queries = listed(tmp_path / "e")[1]
    shots, queries = ([shared_classes / name for name in names] for names in (np.ravel(ways), queries))
    classifier = fewsight.FewShotClassifier(reader, head=head, precision="float32")
    answers = classifier.fit(shots, [path.parent.name for path in shots]).predict(queries)
    mistakes = {(path, answer) for path, answer in zip(queries, answers, strict=True) if answer != path.parent.name}
    (episode,) = (each for each in result.worst_episodes if each.number == 1)
    assert mistakes and mistakes == {mistake for way in episode.ways for mistake in way.mistakes}


def test_a_module_takes_the_classifiers_heads(backbone, shared_classes):
    live, stored = (all_way(model, shared_classes, "probe") for model in (fewsight.load_model(backbone), backbone))
    assert live.confusions == stored.confusions


@pytest.mark.parametrize(
    "options", [{"protocol": "all-way"}, {"protocol": "variable"}, {"ways": 3, "queries": 1}], ids=str
)
def test_each_way_gets_its_own_name(monkeypatch, reader, shared_classes, tmp_path, options):
    """Each class is one picture, and its name is read as that picture's vector."""
    for folder in (shared_classes / "train").iterdir():
        (tmp_path / "data" / folder.name).mkdir(parents=True)
        for copy in range(2):
            shutil.copy(folder / "00.png", tmp_path / "data" / folder.name / f"{copy}.png")
    source = encoders.load_backbone(reader)

    def as_its_picture(folder, config, texts):
        names = [text.removeprefix("a photo of ").rstrip(".").replace(" ", "_") for text in texts]
        pictures = [read_image(tmp_path / "data" / name / "0.png") for name in names]
        squares = np.stack([to_square(picture, source.encoder.preprocessing) for picture in pictures])
        return torch.nn.functional.normalize(source.encoder(torch.from_numpy(squares)).pooled)

    monkeypatch.setenv("FEWSIGHT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(hub, "embed_texts", as_its_picture)
    result = fewsight.evaluate(reader, tmp_path / "data", head="zeroshot", episodes=4, precision="float32", **options)
    assert result.accuracy == 100 and "reads class names" in result.marks


def test_a_second_head_embeds_nothing(work, reader, shared_classes):
    all_way(reader, shared_classes, "zeroshot")
    first = dict(work)
    assert 20 < first["images"] <= 40 and first["texts"] == 5
    cached = [all_way(reader, shared_classes, head) for head in ("zeroshot", "protonet", "dn4")]
    assert work == first
    module = encoders.load_backbone(reader).with_head("dn4")
    assert all_way(module, shared_classes, "dn4").confusions == cached[-1].confusions

    all_way(reader, shared_classes, "probe")
    first = dict(work)
    all_way(reader, shared_classes, "auto")
    assert work["images"] == first["images"]


def test_a_large_test_keeps_only_the_pooled_vectors(monkeypatch, work, reader, shared_classes):
    monkeypatch.setattr(feature_cache, "MAX_BYTES", 40 * 4 * 16)  # room for a vector of each image
    result, embedded = all_way(reader, shared_classes, "protonet"), work["images"]
    assert all_way(reader, shared_classes, "protonet") == result and work["images"] == embedded
    all_way(reader, shared_classes, "dn4")
    assert work["images"] == 2 * embedded - 1  # one image is embedded alone at first, so its map fits


def test_compare_embeds_each_image_once_for_all_heads(work, reader, shared_classes):
    heads = [f"{reader}::{head}" for head in ("protonet", "dn4", "mlcn")]
    fewsight.compare(heads, shared_classes, protocol="all-way", shots=2, episodes=2)
    assert 20 < work["images"] <= 40


@pytest.mark.parametrize(("tower", "again"), [("vision_model", "images"), ("text_model", "texts")])
def test_changed_weights_are_not_answered_from_the_cache(work, reader, shared_classes, tmp_path, tower, again):
    copy = shutil.copytree(reader, tmp_path / "model")
    all_way(copy, shared_classes, "zeroshot")
    first, weights = dict(work), load_file(copy / "model.safetensors")
    changed = {name: value * 2 if name.startswith(tower) else value.clone() for name, value in weights.items()}
    save_file(changed, copy / "model.safetensors", {"format": "pt"})
    all_way(copy, shared_classes, "zeroshot")
    assert work[again] == 2 * first[again]


def test_a_preset_stands_for_its_backbones(monkeypatch, backbone, reader, shared_classes):
    monkeypatch.setitem(PRESETS, "best", (reader, backbone))
    result = all_way("preset:best", shared_classes, None)
    assert result.method == "auto" and result.reads_names and result.profile.backbone.count("weights") == 2
    with pytest.raises(fewsight.FewsightError, match="takes one backbone"):
        all_way("preset:best", shared_classes, "protonet")
