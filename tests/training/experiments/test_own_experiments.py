"""A user's experiment file."""

import json
import shutil

import pytest

import fewsight
from fewsight.training.experiments import running
from tests.helpers.commands import command

RECIPE = """
backbone = { name = "conv4", width = 4, pool_after = [1, 2] }
head.name = "protonet"
data.image_size = 16
train = { steps = 2, queries = 3, validate_every = 0 }
"""
ROW = '[[rows]]\nname = "Mine"\nrecipe = "tiny.toml"\n'
EXPERIMENT = f"""
ways = 3
shots = [2]
queries = 4

[[claims]]
text = "Cooler is better."
row = "τ & co"

{ROW}seeds = 2

[[rows]]
name = "τ & co"
recipe = "tiny.toml"
both = {{ head.temperature = 0.1 }}
"""


@pytest.fixture
def run_file(capsys, data, tmp_path):
    def run(text, *more):
        (tmp_path / "tiny.toml").write_text(RECIPE)
        (tmp_path / "mine.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
        places = ("--data", data, "--out", tmp_path / "out")
        return command(capsys, "experiment", tmp_path / "mine.toml", *places, "--episodes", 4, *more)

    return run


def test_a_file_runs_as_the_built_in_ones_do_on_one_data_set_or_several(run_file, data, tmp_path):
    done = run_file(EXPERIMENT)
    (file,) = (tmp_path / "out").glob("mine-*.json")
    result = json.loads(file.read_text())
    assert [(row["steps"], row["seeds"]) for row in result["rows"]] == [(2, [0, 1]), (2, [0])]
    assert result["rows"][1]["overrides"] == {"head.temperature": 0.1} and result["budget"] is None
    assert "3-way" in done.out and "Cooler is better. Inconclusive" in done.out and "stand-in" not in done.out
    assert r"$\tau$ \& co" in file.with_suffix(".tex").read_text("utf-8")

    both = run_file(EXPERIMENT, "--data", shutil.copytree(data, tmp_path / "copy"), "--format", "latex")
    assert r"\multicolumn{1}{c}{copy}" in both.out and len(list((tmp_path / "out/runs").iterdir())) == 3
    assert next((tmp_path / "out").glob("*-and-copy.tex")).read_text("utf-8") == both.out


@pytest.mark.parametrize(("budget", "steps"), [("cpu", [3, 5, 6]), ("paper", [4, 5, 4])])
def test_the_files_changes_reach_every_row_that_has_no_value_of_its_own(run_file, tmp_path, budget, steps):
    shared = "shots = [1]\nboth.head.temperature = 0.1\ncpu.train.steps = 3\npaper.train.steps = 4\n"
    own = ["", "both.train.steps = 5\n", "cpu.train.steps = 6\nboth.head.temperature = 0.2\n"]
    run_file(shared + "".join(ROW.replace("Mine", str(n)) + text for n, text in enumerate(own)), "--budget", budget)
    rows = json.loads(next((tmp_path / "out").glob("mine-*.json")).read_text())["rows"]
    assert [row["steps"] for row in rows] == steps
    assert [row["overrides"]["head.temperature"] for row in rows] == [0.1, 0.1, 0.2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rows = [", "not valid TOML"),
        ("", "rows: this key is required"),
        (ROW + "seed = 3", "Did you mean 'rows.0.seeds'"),
        (ROW + "seeds = 0", "rows.0.seeds"),
        (ROW + 'method = "dn4"', "either a method or a recipe"),
        (ROW + ROW, "two rows are named 'Mine'"),
        (ROW + "published = { cub = [1.0, 2.0] }", "add this name to the experiment's benchmarks"),
        ('benchmarks = ["cub"]\n' + ROW + "published = { cub = [1.0] }", "give 2 figures"),
        (ROW + '[[claims]]\ntext = ""\nrow = "Mein"', "there is no row 'Mein'. Did you mean 'Mine'"),
        (ROW + 'both = { "head.temprature" = 1 }', "the row 'Mine': head.temprature: there is no such key"),
        (ROW + 'test = { "head.temperature" = -1 }', "the row 'Mine': head.temperature"),
        (ROW + 'test_head = "dn5"', "There is no method 'dn5'"),
        (ROW.replace("tiny", "absent"), "absent.toml: there is no such recipe"),
    ],
)
def test_a_bad_file_is_refused_before_any_work(run_file, tmp_path, text, message):
    refused = run_file(text)
    assert refused.status and "mine.toml: " in refused.err and message in refused.err
    assert not (tmp_path / "out").exists()


def test_at_the_paper_budget_validation_picks_among_a_recipes_choices(run_file, data, tmp_path, monkeypatch):
    monkeypatch.setattr(running, "_CHOOSING_EPISODES", 6)
    recipe = RECIPE.replace("protonet", "dn4") + 'experiment.choose = { "head.neighbours" = [16, 1] }'
    (tmp_path / "choosing.toml").write_text(recipe)
    printed = run_file("shots = [1]\n" + ROW.replace("tiny", "choosing"), "--budget", "paper", "--format", "csv").out
    (run,) = (tmp_path / "out/runs").iterdir()

    def accuracy(neighbours, **options):
        return fewsight.evaluate(run, data, overrides={"head.neighbours": neighbours}, **options).accuracy

    assert accuracy(1, split="val", episodes=6) > accuracy(16, split="val", episodes=6)
    assert float(printed.splitlines()[1].split(",")[3]) == pytest.approx(accuracy(1, episodes=4))


def test_a_bad_set_is_not_blamed_on_the_file(run_file):
    assert run_file(ROW, "--set", "train.stepz=1").err.startswith("Error: --set train.stepz")
