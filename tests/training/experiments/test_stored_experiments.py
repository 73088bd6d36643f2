"""Experiments' files and folders of each released version keep opening."""

import shutil
from pathlib import Path

import pytest
from pydantic import create_model

from fewsight.methods import HEADS
from fewsight.training.experiments import running
from fewsight.training.experiments.definition import Definition, ExperimentOptions, Row
from fewsight.training.experiments.experiment import Experiment
from fewsight.training.experiments.result import EXPERIMENT_FORMAT, markdown
from fewsight.training.experiments.running import Resources, read_test
from tests.helpers.stored import stored

# Runs that the first release made of the `data` fixture, by method: the folder and its stored accuracy.
RELEASED = {"mlcn": ("mlcn-9f3e6ddf0c-seed0", 49.0), "gcr": ("gcr-20c47d9aea-seed0", 43.3333)}
SETTINGS = {"data.image_size": 16, "backbone.width": 4, "train.steps": 2}
SETTINGS |= {"train.queries": 3, "train.base_batch": 8, "train.validate_every": 0}


@stored("experiment.json")
def test_a_stored_experiment_opens(file):
    outcome = EXPERIMENT_FORMAT.read_json(file)
    assert "54.08" in markdown(outcome) and [row.name for row in outcome.rows] == ["Gaussian", "Cosine"]
    (claim,) = outcome.claims
    assert claim.verdict == "inconclusive" and "±" in claim.evidence and outcome.stand_in
    assert ("by other rules" in claim.reason) == (file.parent.name in ("v1", "v2"))
    assert "Contradicted" not in markdown(outcome)


@stored("test.json")
def test_a_stored_evaluation_opens(file):
    assert str(read_test(file)).startswith("100.00% ± 0.00 (95% interval; 5-way 5-shot, 4 episodes")


@pytest.mark.parametrize("method", RELEASED)
def test_released_runs_and_their_tests_are_reused_when_recipes_have_gained_keys(method, data, tmp_path, monkeypatch):
    def planned(data, **changes):
        definition = Definition(name="a", title="a", shots=[1], rows=[Row(name="a", method=method)])
        return Experiment(
            definition, ExperimentOptions(data=data, out=out, episodes=4, overrides=SETTINGS | changes), "", str
        )

    def folder(experiment):
        return experiment.tests["a"][0].run.folder.name

    out, (name, accuracy) = shutil.copytree(Path(__file__).parent / "released", tmp_path / "out"), RELEASED[method]
    monkeypatch.setattr(HEADS[method], "Settings", create_model("New", __base__=HEADS[method].Settings, new=(int, 0)))
    monkeypatch.delattr(running, "evaluate")
    experiment = planned(data)
    assert folder(experiment) == name and "1 done" in experiment.plan()
    assert experiment.run(Resources()).rows[0].cells[0].accuracy == pytest.approx(accuracy, abs=1e-4)

    assert folder(planned(data, **{"head.new": 1})) != name
    fewer = shutil.copytree(data, tmp_path / "fewer")
    (fewer / "train/class00/00.png").unlink()
    assert folder(planned(fewer)) != name
