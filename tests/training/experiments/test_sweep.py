import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import fewsight
from fewsight.training.experiments import running
from fewsight.training.experiments.sweep import parse_grid
from tests.helpers.commands import command, set_options
from tests.helpers.images import write_classes
from tests.helpers.runs import QUICK, crash, interrupt_at, same_run

ROOT = Path(__file__).parents[3]
TINY = QUICK | {"train.steps": 4, "train.validate_every": 0}
RATES = "optimizer.learning_rate"


def sweep(capsys, data, out, *more):
    sizes = ("--episodes", 6, "--shots", 1, *set_options(TINY))
    return command(capsys, "sweep", "protonet-conv4-cpu", "--data", data, "--out", out, *sizes, *more)


def test_a_grid_is_read_as_set_reads_each_value():
    grid = parse_grid(["a=1e-3, 2", "b=sgd,adam", "c=[1,2],[1,2,3]", "d=true,none", "e=\"x,y\",'z'"])
    assert grid == {
        "a": [1e-3, 2],
        "b": ["sgd", "adam"],
        "c": [[1, 2], [1, 2, 3]],
        "d": [True, "none"],
        "e": ["x,y", "z"],
    }


def test_validation_chooses_and_only_the_choice_is_tested(capsys, data, tmp_path, monkeypatch):
    grid = ("--grid", f"{RATES}=1e-6,1e-2", "--seeds", 2)
    assert "2 runs" in sweep(capsys, data, tmp_path, *grid, "--plan").out and not any(tmp_path.iterdir())
    result = json.loads(sweep(capsys, data, tmp_path, *grid, "--json").out)
    accuracies = {row["settings"][RATES]: row["cells"][0] for row in result["validation"]}
    best = max(accuracies, key=lambda rate: accuracies[rate]["accuracy"])
    assert result["chosen"] == {RATES: best} and accuracies[1e-6]["accuracy"] != accuracies[1e-2]["accuracy"]
    for split, cell in (("val", accuracies[best]), ("test", result["test"]["cells"][0])):
        assert cell["by_seed"][1] == fewsight.evaluate(result["runs"][1], data, split=split, episodes=6).accuracy
    tested = [file for file in tmp_path.glob("runs/*/tests/*") if running.read_test(file).split == "test"]
    assert sorted(str(file.parents[1]) for file in tested) == result["runs"]

    monkeypatch.delattr(running, "evaluate")  # Python asks for the same, so nothing is left to do
    options = {"seeds": 2, "shots": 1, "episodes": 6, "overrides": TINY}
    again = fewsight.sweep("protonet-conv4-cpu", data, tmp_path, grid={RATES: np.array([1e-6, 1e-2])}, **options)
    assert again.as_dict() == result and str(again) == next(tmp_path.glob("sweep-*.md")).read_text("utf-8")
    assert f"| {RATES} " in str(again) and "| 1e-06 " in str(again) and str(again).count("**") == 2
    assert "2 done\n" in sweep(capsys, data, tmp_path, "--grid", f"{RATES}=1e-2,0.1", "--seeds", 2, "--plan").out


def test_a_sweep_that_dies_and_is_resumed_gives_the_same_table(capsys, data, tmp_path, monkeypatch):
    grid = ("--grid", "head.temperature=1,16")
    whole = sweep(capsys, data, tmp_path / "whole", *grid)
    assert "go on" in sweep(capsys, data, tmp_path / "broken", *grid, "--minutes", 1e-9).err
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        interrupt_at(patch, 3, crash)
        options = {"grid": {"head.temperature": [1, 16]}, "overrides": TINY}
        fewsight.sweep("protonet-conv4-cpu", data, tmp_path / "broken", **options)
    assert sweep(capsys, data, tmp_path / "broken", *grid).out == whole.out != ""
    assert all(same_run(run, tmp_path / "broken/runs" / run.name) for run in (tmp_path / "whole/runs").iterdir())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--grid", "head.temperature"], "expected KEY=A,B"),
        (["--grid", "head.temperature=1,,2"], "expected KEY=A,B"),
        (["--grid", "head.temprature=1,2"], "Did you mean 'head.temperature'"),
        (["--grid", "head.temperature=1,-2"], "With head.temperature = -2: head.temperature"),
        (["--grid", "head.temperature=1,1.0"], "given twice"),
        (["--grid", "head.temperature=1", "--grid", "head.temperature=2"], "given twice"),
        (["--grid", "train.steps=1,2"], "--set gives this key"),
        (["--grid", "head.temperature=1", "--seeds", 0], "--seeds must be"),
        (["--grid", "head.temperature=1", "--ways", 1], "--ways"),
        (["--grid", f"head.temperature={','.join(map(str, range(1, 12)))}", "--seeds", 100], "over the limit"),
    ],
)
def test_a_bad_grid_is_refused_before_any_work(capsys, data, tmp_path, words, message):
    refused = sweep(capsys, data, tmp_path, *words)
    assert refused.status == 2 and message in refused.err and not any(tmp_path.iterdir())


def test_the_choice_is_never_made_on_other_classes_than_the_validation_ones(capsys, data, tmp_path):
    plain, out = write_classes(tmp_path / "plain", range(16)), tmp_path / "out"
    assert "split its classes differently" in sweep(capsys, plain, out, "--grid", "data.split_seed=0,1").err
    assert "aside for 'val'" in sweep(capsys, plain, out, "--grid", "data.val_share=0").err
    without = {name: shutil.copytree(data, tmp_path / name, ignore=lambda *_, n=name: [n]) for name in ("val", "test")}
    assert "'val'" in sweep(capsys, without["val"], out, "--grid", "head.temperature=1").err and not out.exists()
    assert json.loads(sweep(capsys, without["test"], out, "--grid", "head.temperature=1", "--json").out)["test"] is None


def test_the_how_to_runs_and_the_manual_shows_it(data, tmp_path):
    example = ROOT / "examples/sweep_to_table.py"
    runpy.run_path(example)["main"](data, tmp_path, seeds=1, episodes=4, overrides=TINY)
    assert "head.neighbours" in (tmp_path / "neighbours.tex").read_text("utf-8")
    methods = (tmp_path / "methods.tex").read_text("utf-8")
    assert all(part in methods for part in ("DN4", "QPN", "1 shot", "5 shots", r"\textbf"))
