import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import fewsight
from fewsight import FewsightError
from fewsight.core import memory as cache
from fewsight.core.recipe import Preprocessing
from fewsight.data import decoded
from fewsight.data.decoded import decode_classes
from fewsight.data.folders import list_classes
from fewsight.methods import HEADS
from fewsight.models.encoder import Encoder
from tests.helpers.images import pattern, write_classes
from tests.helpers.runs import QUICK

SMALL = Preprocessing(image_size=16)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FEWSIGHT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def fill(file):
    file.write_bytes(b"abcd")
    return bytes(32)


def test_images_are_decoded_once_but_never_trusted_when_stale_or_cut_off(folder, tmp_path, monkeypatch):
    data = write_classes(tmp_path / "data", range(2), images=3)
    uncached, before = decode_classes(list_classes(data), SMALL), sorted(data.rglob("*"))
    monkeypatch.setattr(decoded, "_MIN_IMAGES_TO_CACHE", 1)
    monkeypatch.setattr(decoded, "_MAX_BYTES_RESIDENT", 1)
    assert decode_classes(list_classes(data), SMALL).fingerprint == uncached.fingerprint
    with monkeypatch.context() as patch:
        patch.delattr(decoded, "decode_in_workers")
        recalled = decode_classes(list_classes(data), SMALL)
        for _ in range(2):  # the first read releases the mapped pages
            assert np.array_equal(recalled.take(torch.arange(6)), uncached.pixels)
    del recalled
    (array,) = folder.glob("images/*/array")
    array.write_bytes(array.read_bytes()[:-100])
    assert np.array_equal(decode_classes(list_classes(data), SMALL).pixels, uncached.pixels)
    Image.fromarray(pattern(7, 7)).save(data / "class00/00.png")
    assert np.array_equal(decode_classes(list_classes(data), SMALL).pixels[0], pattern(7, 7))
    assert decode_classes(list_classes(data), Preprocessing(image_size=8)).pixels.shape == (6, 8, 8, 3)
    assert sorted(data.rglob("*")) == before  # so the folder may be read-only
    (data / "class01/02.png").write_text("<html>")
    with pytest.raises(FewsightError, match=r"02\.png: this is not an image"):
        decode_classes(list_classes(data), SMALL)
    assert not list(folder.rglob("*.partial"))


def test_features_are_kept_for_any_head_until_weights_or_images_change(data, run, tmp_path, monkeypatch):
    sizes, forward = [], Encoder.forward

    def embedded(model, images, head="protonet"):
        sizes.clear()
        return fewsight.evaluate(model, images, head=head, episodes=50).accuracy, sum(sizes)

    expected = fewsight.evaluate(fewsight.load_model(run), data, head="protonet", episodes=50).accuracy
    monkeypatch.setattr(Encoder, "forward", lambda self, images: sizes.append(len(images)) or forward(self, images))
    assert [embedded(run, data), embedded(run, data)] == [(expected, 120), (expected, 0)]
    assert embedded(run, data, "dn4")[1] == 0
    other = fewsight.train("mlcn-conv4-cpu", data, tmp_path / "new", seed=1, overrides=QUICK).folder
    assert embedded(other, data)[1] == 120
    copy = shutil.copytree(data, tmp_path / "copy")
    Image.fromarray(pattern(0, 0)).save(copy / "test/class18/19.png")
    assert embedded(run, copy)[1] == 1
    monkeypatch.setattr(HEADS["protonet"], "embed", lambda self, features: features.pooled[:, :1])
    accuracy, count = embedded(run, data)
    assert accuracy < expected - 10 and count == 0


def test_two_runs_share_one_making():
    made, both = [], threading.Barrier(2)

    def ask(_):
        both.wait()
        return bytes(cache.cached_images("key", (4,), lambda file: made.append(1) or fill(file))[0])

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(ask, range(2))) == [b"abcd"] * 2 and made == [1]


def test_leftovers_and_the_longest_unused_are_dropped(folder, monkeypatch):
    monkeypatch.setattr(cache, "_MAX_IMAGE_BYTES", 80)
    (folder / "images/c").mkdir(parents=True)
    (folder / "images/c/.killed.partial").write_text("ab")
    for age, key in enumerate("abacd"):
        cache.cached_images(key, (4,), fill)
        os.utime(folder / "images" / key / "array", (age, age))
    assert sorted(file.parent.name for file in folder.glob("images/*/array")) == ["a", "c", "d"]
    assert not list(folder.rglob("*.partial"))


def test_a_full_disk_is_refused_with_the_size(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2e9))
    with pytest.raises(FewsightError, match=r"need 16\.5 GB here, and 2\.0 GB are free.*FEWSIGHT_CACHE"):
        cache.cached_images("key", (779_165, 84, 84, 3), fill)


def test_a_step_or_an_episode_beyond_memory_is_refused_with_its_size(data, run, tmp_path, monkeypatch):
    with pytest.raises(FewsightError, match=r"A step of 1,000,080 images at 84 px needs at least [\d,.]+ GB"):
        fewsight.train("qpn-paper", data, tmp_path / "run", overrides={"train.base_batch": 10**6})
    assert not (tmp_path / "run").exists()
    monkeypatch.setattr("fewsight.core.memory.memory_limit", lambda device: 1000)
    with pytest.raises(FewsightError, match="One 5-way 1-shot episode needs at least"):
        fewsight.evaluate(run, data)
