import os
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from fewsight import FewShotClassifier
from fewsight.classifier import embedding
from fewsight.classifier.multiclass import fitting
from fewsight.models import cache
from fewsight.models.encoder import Encoder
from tests.helpers.commands import command
from tests.helpers.images import pattern, samples, write_classes


@pytest.fixture
def embedded(monkeypatch, tmp_path):
    """An empty cache, and a function that says how many squares went through a backbone since it was last asked."""
    monkeypatch.setenv("FEWSIGHT_CACHE", str(tmp_path / "cache"))
    counts, forward = [], Encoder.forward
    monkeypatch.setattr(Encoder, "forward", lambda self, squares: counts.append(len(squares)) or forward(self, squares))
    return lambda: sum(counts.pop() for _ in list(counts))


def test_a_photo_is_embedded_once_across_the_commands(capsys, classifier_file, heap, tmp_path, embedded):
    file = shutil.copy(classifier_file, tmp_path)
    (tmp_path / "labels.csv").write_text("path,label\nheap/20-10.png,class20\nheap/21-10.png,class21\n")
    calls = [
        (["suggest", file, heap], 12),
        (["predict", file, heap], 0),
        (["test", file, tmp_path / "labels.csv"], 0),
        (["update", file, tmp_path / "labels.csv"], 2),  # the other framing
        (["sort", file, heap, "--out", tmp_path / "out"], 0),
        (["suggest", file, heap, "--no-cache"], 12),
    ]
    for words, squares in calls:
        assert (command(capsys, *words).status, embedded()) == (0, squares), words
    Image.fromarray(pattern(23, 40)).save(heap / "20-10.png")
    assert "class23" in command(capsys, "predict", file, heap / "20-10.png").out and embedded() == 1


@pytest.mark.parametrize(("framing", "squares"), [("auto", 12), ("centre", 0)])
def test_an_update_from_the_cache_keeps_the_same_embeddings(backbone, run, heap, embedded, framing, squares):
    files = sorted(heap.iterdir())
    classifier = FewShotClassifier([backbone, run], framing=framing, precision="float32").fit(*samples([20, 21], [0]))
    classifier.suggest(heap)
    embedded()
    cached = classifier.update(files, [20] * 12)._classifier.now.data.gallery.tensors
    assert embedded() == squares
    fresh = classifier.undo().set_params(cache=False).update(files, [20] * 12)._classifier.now.data.gallery.tensors
    assert embedded() == 24 + squares
    torch.testing.assert_close(cached, fresh, atol=2e-3, rtol=2e-3)


def test_a_full_cache_keeps_the_start_of_a_pool_and_a_damaged_one_costs_only_time(
    classifier, tmp_path, embedded, monkeypatch, caplog
):
    pool = write_classes(tmp_path / "pool", range(20, 24), images=25)
    database = tmp_path / "cache/embedding-cache/embeddings.sqlite"
    wanted = [each.path for each in classifier.suggest(pool, 3)]
    monkeypatch.setattr(cache, "MAX_BYTES", database.stat().st_size * 0.7)
    shutil.rmtree(database.parent)
    for _ in range(2):
        embedded()
        classifier.suggest(pool, 3)
    assert 0 < embedded() < 100
    database.write_bytes(b"not a database" * 100)
    assert [each.path for each in classifier.suggest(pool, 3)] == wanted and "without this cache" in caplog.text


def test_an_update_keeps_the_framing_so_that_no_photo_is_embedded_again(backbone, heap, embedded, monkeypatch):
    classifier = FewShotClassifier(backbone).fit(*samples(range(20, 24), range(8)))
    framing = classifier._classifier.model.framing
    classifier.predict(sorted(heap.iterdir()))
    choose, other = fitting.choose_weights, 1 - classifier._classifier.model.view
    monkeypatch.setattr(fitting, "choose_weights", lambda m, s, y: (min(other, len(s) - 1), choose(m, s, y).weights))
    classifier.update(*samples([24], range(3)))
    embedded()
    classifier.predict(sorted(heap.iterdir()))
    assert embedded() == 0 and classifier._classifier.model.framing == framing
    assert classifier.update(refit=True)._classifier.model.framing != framing
    assert classifier.undo()._classifier.model.framing == framing


@pytest.mark.parametrize("one_class", [False, True])
def test_fitted_photos_are_not_embedded_again(backbone, heap, embedded, one_class):
    files = sorted(heap.iterdir())
    labels = None if one_class else [file.name[:2] for file in files]
    first = FewShotClassifier(backbone, one_class=one_class).fit(files, labels)
    assert embedded() == (12 if one_class else 24)
    again = FewShotClassifier(backbone, one_class=one_class).fit(files, labels)
    assert again.threshold_ == first.threshold_ and len(again.predict(files)) == 12 and embedded() == 0
    again.set_params(cache=False).predict(files)
    assert embedded() == 12


def test_a_file_that_is_replaced_during_a_run_is_cached_under_the_bytes_that_were_decoded(
    classifier, tmp_path, embedded, monkeypatch
):
    file, old, read = tmp_path / "a.png", tmp_path / "old.png", embedding._read
    Image.fromarray(pattern(20, 40)).save(file)
    shutil.copy(file, old)

    def read_and_replace(photo):
        result = read(photo)
        Image.fromarray(pattern(23, 40)).save(file)
        return result

    with monkeypatch.context() as patch:
        patch.setattr(embedding, "_read", read_and_replace)
        classifier.predict([file])
    assert classifier.predict([old, file]).tolist() == ["class20", "class23"]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_only_its_owner_can_read_the_cache_and_images_in_memory_stay_out(classifier, heap, tmp_path, embedded):
    classifier.predict([pattern(20, 40), next(heap.iterdir()).read_bytes()])
    assert not (tmp_path / "cache").exists()
    classifier.predict(sorted(heap.iterdir()))
    assert (tmp_path / "cache/embedding-cache").stat().st_mode & 0o077 == 0


def test_the_least_recently_used_entries_make_room(embedded, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 350_000)
    for key in "abcad":
        with cache.EmbeddingCache() as store:
            if not store.get([key.encode()]):
                store.put({key.encode(): {"values": np.full((250, 100), ord(key), np.float32)}})
    with cache.EmbeddingCache() as store:
        found = store.get([b"a", b"b", b"c", b"d"])
    assert {key: entry["values"].mean() for key, entry in found.items()} == {key.encode(): ord(key) for key in "acd"}
