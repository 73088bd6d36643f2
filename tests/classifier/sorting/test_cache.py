import shutil

import pytest
import torch
from PIL import Image

from fewsight import FewShotClassifier
from fewsight.classifier import cache
from fewsight.models.encoder import Encoder
from tests.helpers.commands import command
from tests.helpers.images import pattern, samples


@pytest.fixture
def embedded(monkeypatch, tmp_path):
    """An empty cache, and a function that says how many squares went through a backbone since it was last asked."""
    monkeypatch.setenv("FEWSIGHT_CACHE", str(tmp_path / "cache"))
    counts, forward = [], Encoder.forward
    monkeypatch.setattr(Encoder, "forward", lambda self, squares: counts.append(len(squares)) or forward(self, squares))
    return lambda: sum(counts.pop() for _ in list(counts))


def test_a_heap_is_embedded_once_across_the_commands(capsys, classifier_file, heap, tmp_path, embedded):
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
    files, galleries = sorted(heap.iterdir()), []
    classifier = FewShotClassifier([backbone, run], framing=framing, precision="float32").fit(*samples([20, 21], [0]))
    for _ in range(2):
        embedded()
        galleries.append(classifier.update(files, [20] * 12)._fitted.gallery.tensors)
        count = embedded()
        classifier.undo().suggest(heap)
    assert count == squares
    torch.testing.assert_close(*galleries, atol=2e-3, rtol=2e-3)


def test_a_full_cache_keeps_the_start_of_a_heap_and_a_damaged_one_costs_only_time(
    classifier, heap, tmp_path, embedded, monkeypatch, caplog
):
    database = tmp_path / "cache/heaps/embeddings.sqlite"
    wanted = [each.path for each in classifier.suggest(heap, 3)]
    monkeypatch.setattr(cache, "MAX_BYTES", database.stat().st_size * 0.7)
    shutil.rmtree(database.parent)
    for _ in range(2):
        embedded()
        classifier.suggest(heap, 3)
    assert 0 < embedded() < 12
    database.write_bytes(b"not a database" * 100)
    assert [each.path for each in classifier.suggest(heap, 3)] == wanted and "without this cache" in caplog.text
