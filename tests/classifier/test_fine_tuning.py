"""The low-rank fine-tune, on a tiny network with random weights."""

import sys

import numpy as np
import pytest
import torch
from sklearn.base import clone

from fewsight import FewShotClassifier, FewsightError
from fewsight.classifier import fine_tuning
from fewsight.classifier.legacy import pack_adapter, with_adapter
from fewsight.classifier.multiclass.members import POOLED
from fewsight.methods.ops.vectors import unit
from fewsight.models.loading import load_backbone
from tests.helpers.commands import command
from tests.helpers.images import samples
from tests.helpers.pretrained import save_network

pytest.importorskip("peft")

IMAGES, LABELS = samples(range(20, 23), range(3))
QUERIES = samples(range(20, 23), [9])[0]


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dino")
    save_network(folder)
    return folder


@pytest.fixture(scope="module")
def tuned(network):
    return FewShotClassifier(network, fine_tune=True, precision="float32").fit(IMAGES, LABELS)


def test_the_tuned_copy_draws_the_classes_apart_and_the_frozen_one_stays(network, tuned):
    frozen = FewShotClassifier(network, precision="float32").fit(IMAGES, LABELS)._fitted
    tensors, labels = tuned._fitted.gallery.tensors, frozen.gallery.labels

    def separation(pooled):
        vectors = unit(unit(pooled[:, 0].float()) - unit(pooled[:, 0].float()).mean(0))
        cosines, same = vectors @ vectors.T, labels[:, None] == labels
        return cosines[same].mean() - cosines[~same].mean()

    assert torch.equal(tensors[POOLED], frozen.gallery.tensors[POOLED])
    assert separation(tensors["pooled-2"]) > separation(tensors[POOLED]) + 0.05


def test_the_estimate_and_the_weights_come_from_the_frozen_backbone(network, tuned):
    frozen, weights = FewShotClassifier(network, precision="float32").fit(IMAGES, LABELS), tuned._fitted.weights
    assert tuned.findings_.accuracy == frozen.findings_.accuracy
    assert weights["pooled"] == weights["pooled-2"] == pytest.approx(frozen._fitted.weights["pooled"] / 2, rel=0.05)


def test_the_file_keeps_the_tuned_copy_through_updates_and_explanations(tuned, tmp_path):
    tuned.save(tmp_path / "a.fewsight")
    loaded = FewShotClassifier.load(tmp_path / "a.fewsight", precision="float32")
    assert np.allclose(loaded.predict_proba(QUERIES), tuned.predict_proba(QUERIES), atol=1e-5)
    assert loaded.fine_tune and isinstance(loaded.backbone, str)
    loaded.update(*samples([23], range(2)))
    assert loaded._fitted.sources[1].files == tuned._fitted.sources[1].files and len(loaded.classes_) == 4
    assert loaded.explain(QUERIES[:1])[0].heat_map.max() > 0


def test_the_order_of_the_photos_has_no_effect(tuned, monkeypatch):
    monkeypatch.setattr(fine_tuning, "STEPS", 2)
    first, second = (clone(tuned).fit(IMAGES[::step], LABELS[::step])._fitted.sources[1] for step in (1, -1))
    assert first.files == second.files


def test_an_adapter_is_added_to_a_copy_and_must_fit(network):
    base, layer = load_backbone(network), "network.blocks.0.attention.projection"
    adapted = with_adapter(base, pack_adapter({layer: (torch.ones(16, 2), torch.ones(2, 16))}))
    before, after = (source.encoder.backbone.get_parameter(f"{layer}.weight") for source in (base, adapted))
    assert torch.allclose(after, before + 2)
    for wrong in (b"", pack_adapter({"absent": (torch.ones(1, 1), torch.ones(1, 1))})):
        with pytest.raises(FewsightError, match="do not fit"):
            with_adapter(base, wrong)


def test_the_command_says_what_cannot_be_fine_tuned(capsys, network, backbone, photos, tmp_path, monkeypatch):
    words = ["fit", photos, "--fine-tune", "--out", tmp_path / "a.fewsight", "--backbone"]
    assert "a pretrained transformer" in command(capsys, *words, backbone).err
    assert "Only the head 'auto'" in command(capsys, *words, network, "--head", "probe").err
    monkeypatch.setitem(sys.modules, "peft", None)
    assert "needs the 'fine-tune' extra" in command(capsys, *words, network).err
