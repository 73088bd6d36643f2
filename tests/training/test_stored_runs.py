"""Run folders of each released format version keep opening."""

import json
import shutil

import pytest
import torch

import fewsight
from tests.helpers.stored import QUERIES, expected, stored


@stored("run")
def test_a_stored_model_gives_the_same_embedding(file):
    embedding = fewsight.load_model(file).embed(torch.from_numpy(QUERIES[0])[None])[0, -1]
    assert embedding.tolist() == pytest.approx(expected(file, "embedding"), abs=1e-4)


@stored("run")
def test_a_stored_run_resumes(file, data, tmp_path, monkeypatch):
    # The images are the same, but another zlib may write other bytes for them.
    monkeypatch.setattr("fewsight.training.preparation.require_same_data", lambda *_: None)
    run = shutil.copytree(file, tmp_path / "run")
    assert fewsight.train("mlcn-conv4-cpu", data, run, resume=True).steps == 12
    assert [entry["step"] for entry in json.loads((run / "history.json").read_text())["history"]] == [*range(2, 13, 2)]
