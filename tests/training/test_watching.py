"""The callback, TensorBoard files, and the record of a run's plugins."""

import json
from pathlib import Path

import pytest

import fewsight
from fewsight.core.registry import load_plugin
from fewsight.methods import HEADS
from tests.helpers.runs import QUICK, crash, history, interrupt_at, same_run


def test_the_callback_sees_every_step_and_changes_nothing(data, run, tmp_path):
    steps = []
    fewsight.train("mlcn-conv4-cpu", data, tmp_path, overrides=QUICK, callback=steps.append)
    assert [each.step for each in steps] == [*range(1, 13)] and same_run(run, tmp_path)
    for entry in history(run)["history"]:
        first, second = steps[entry["step"] - 2 : entry["step"]]
        assert (first.validation_accuracy, second.validation_accuracy) == (None, entry["validation_accuracy"])
        assert {name: (loss + second.losses[name]) / 2 for name, loss in first.losses.items()} == entry["losses"]
    assert steps[0].learning_rate > steps[6].learning_rate > steps[-1].learning_rate > 0


def test_tensorboard_has_each_step_once_after_a_crash(data, tmp_path, monkeypatch):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        interrupt_at(patch, 7, crash)
        fewsight.train("mlcn-conv4-cpu", data, tmp_path, overrides=QUICK, tensorboard=True)
    fewsight.train("mlcn-conv4-cpu", data, tmp_path, resume=True, tensorboard=True)
    curves = events.EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [point.step for point in curves.Scalars("loss")] == [*range(1, 13)]
    validated = [entry["validation_accuracy"] for entry in history(tmp_path)["history"][1::2]]
    assert [point.value for point in curves.Scalars("validation_accuracy")] == pytest.approx(validated)


def test_a_run_records_its_plugin_and_warns_when_the_code_has_changed(data, tmp_path, caplog, request):
    code = (Path(__file__).parents[2] / "examples/medoid.py").read_text().replace('"medoid"', '"watched"')
    request.addfinalizer(lambda: HEADS.pop("watched", None))

    def load(folder, text):
        HEADS.pop("watched", None)
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "mine.py").write_text(text)
        load_plugin(str(tmp_path / folder / "mine.py"))

    load("first", code)
    run = fewsight.train("protonet-conv4-cpu", data, tmp_path / "run", overrides=QUICK | {"head.name": "watched"})
    assert list(json.loads((run.folder / "run.json").read_text())["plugins"]) == ["mine.py"]
    load("moved", code)
    fewsight.load_model(run.folder)
    assert "has changed" not in caplog.text
    load("edited", code + "\nSCALE = 2\n")
    fewsight.evaluate(run.folder, data, episodes=2)
    fewsight.train("protonet-conv4-cpu", data, run.folder, resume=True)
    assert caplog.text.count("the code of mine.py has changed") == 2
