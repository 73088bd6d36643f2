"""Episode lists and prepared data of each released format version keep opening."""

import fewsight
from fewsight.data.benchmarks import prepared_dataset
from tests.helpers.stored import stored


@stored("episodes.json")
def test_stored_episodes_replay(file, backbone, data):
    result = fewsight.evaluate(backbone, data, replay=file)
    assert (result.episodes, result.ways, result.shots, result.queries) == (2, 2, 1, 2)
    assert list(result.class_accuracy) == ["class15", "class18"]


@stored("dataset.json")
def test_a_stored_data_set_opens(file):
    dataset = prepared_dataset(file.parent)
    assert (dataset.benchmark, dataset.mark, dataset.images["val"]) == ("cifar-fs", "partial data", 6)
    assert dataset.image_size == {"v1": None, "v3": 32}[file.parent.name]
