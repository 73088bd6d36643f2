"""Learning from mirrored and turned copies."""

from unittest.mock import Mock

import numpy as np
import torch

from fewsight import FewShotClassifier
from fewsight.classifier import embedding
from fewsight.classifier.multiclass import ensemble
from fewsight.classifier.multiclass.ensemble import fit_members, harmless_turns
from tests.helpers.commands import command
from tests.helpers.images import pattern, samples


def turned_copies(square):
    return np.stack([turn(square) for turn in embedding.TURNS.values()])


def verdicts(squares, labels):
    """By the pixels' colours along the width, which a mirror or a turn changes."""
    upright = torch.from_numpy(np.stack(squares)).float()[:, None]
    copies = torch.from_numpy(np.stack([turned_copies(square) for square in squares])).float()
    photos = {"pooled": upright.mean(2).flatten(2), "pooled-turned": copies.mean(2).flatten(2)}
    return harmless_turns(photos, torch.tensor(labels), torch.arange(len(labels)))


def symmetric(number):
    square = pattern(number, 0)
    return np.concatenate([square[:, :8], square[:, :8][:, ::-1]], axis=1)


def tinted(copies):
    """Classes that their colour tells apart, whichever way up."""
    images, labels = samples(range(4), copies)
    tints = np.uint8([[120, 0, 0], [0, 120, 0], [0, 0, 120], [120, 120, 0]])
    return [image // 2 + tints[label] for image, label in zip(images, labels, strict=True)], labels


def test_the_copies_are_a_mirror_a_half_turn_and_a_quarter_turn():
    square = pattern(20, 0)
    wanted = [square[:, ::-1], np.rot90(square, 2), np.rot90(square)]
    assert np.array_equal(turned_copies(square), np.stack(wanted))


def test_a_mirror_is_refused_for_the_classes_that_it_would_swap_and_for_all_if_they_are_many():
    left = pattern(20, 0)
    arrows, others = [left, left[:, ::-1]], [symmetric(number) for number in range(10)]
    assert verdicts(arrows + others, list(range(12)))[:, 0].tolist() == [False] * 2 + [True] * 10
    assert not verdicts(arrows + others[:2], list(range(4)))[:, 0].any()


def test_the_upright_photo_stands_in_for_a_refused_copy(monkeypatch):
    support, copies = torch.tensor([[[0.0]], [[4.0]]]), torch.tensor([[[1.0], [2], [3]], [[5], [6], [7]]])
    harmless = torch.tensor([[True, True, False], [True, False, False]])
    monkeypatch.setattr(ensemble, "harmless_turns", lambda *_: harmless)
    member, rows = Mock(reads="pooled", learns_from_turns=True), torch.arange(2)
    fit_members([member], {"pooled": support, "pooled-turned": copies}, rows, rows, 0)
    assert member.fit.call_args.args[0][..., 0].tolist() == [[0, 1, 2], [4, 5, 4]]


def test_turns_make_a_classifier_surer_of_turned_photos(backbone):
    images, labels = tinted([0])
    upside_down = [np.rot90(image, 2) for image in images]
    plain, turning = (FewShotClassifier(backbone, turns=turns).fit(images, labels) for turns in (False, True))
    assert turning.predict_proba(upside_down).trace() > plain.predict_proba(upside_down).trace() + 0.02


def test_turns_survive_the_file_and_updates(backbone, tmp_path, monkeypatch):
    (images, labels), queries = tinted(range(3)), [np.rot90(image) for image in tinted([9])[0]]
    whole = FewShotClassifier(backbone, turns=True).fit(images, labels)
    FewShotClassifier(backbone, turns=True).fit(images[:9], labels[:9]).save(tmp_path / "a.fewsight")
    updated = FewShotClassifier.load(tmp_path / "a.fewsight").update(images[9:], labels[9:])
    assert "pooled-turned" in updated._classifier.now.data.gallery.tensors
    assert updated.turns and np.allclose(updated.predict_proba(queries), whole.predict_proba(queries), atol=0.01)
    assert updated.explain(queries[:1])[0].label == updated.predict(queries[:1])[0]
    monkeypatch.setattr(embedding, "MAX_TURNED_PHOTOS", len(images))
    assert "pooled-turned" not in updated.update(*tinted([5]))._classifier.now.data.gallery.tensors


def test_the_command_says_which_turns_it_used_and_refuses_other_heads(capsys, backbone, photos, tmp_path):
    words = ["fit", photos, "--backbone", backbone, "--turns", "--out", tmp_path / "a.fewsight"]
    assert "Classes that learn from each turn, of 4: mirror" in command(capsys, *words, "--unlabelled", photos).err
    refused = command(capsys, *words, "--head", "probe")
    assert refused.status == 2 and "Only the head 'auto'" in refused.err
