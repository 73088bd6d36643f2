"""A user's own method, by the example in the manual."""

import hashlib
import json
import shutil
import sys
from pathlib import Path

import pytest

from fewsight import FewsightError, register_head
from fewsight.core import registry as plugins
from fewsight.methods import HEADS
from tests.helpers.commands import command, set_options
from tests.helpers.runs import QUICK

EXAMPLE = Path(__file__).parents[2] / "examples/medoid.py"


def forget():
    HEADS.pop("medoid", None)
    plugins._load_file.cache_clear()
    plugins.load_installed_plugins.cache_clear()


@pytest.fixture(autouse=True)
def as_in_a_new_process(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    forget()


def test_the_example_works_with_every_command_and_only_when_it_is_named(data, run, photos, tmp_path, capsys):
    mine, file = tmp_path / "mine", tmp_path / "a.fewsight"
    options = set_options(QUICK | {"head.name": "medoid", "head.scale": 8})
    for words, answer in (
        (["check", "medoid"], "passes all"),
        (["train", "protonet-conv4-cpu", "--data", data, "--out", mine, *options], "trained for 12 steps"),
        (["evaluate", mine, "--data", data, "--episodes", 10, "--json"], '"method": "medoid"'),
        (["compare", mine, run, "--data", data, "--episodes", 10], "medoid"),
        (["fit", photos, "--out", file, "--backbone", mine, "--head", "medoid", "--json"], '"head": "medoid"'),
        (["predict", file, photos / "class21/00.png", "--format", "jsonl"], '"label": "class21"'),
    ):
        forget()
        refused = command(capsys, *words)
        assert refused.status and "--plugin" in refused.err
        assert answer in command(capsys, *words, "--plugin", EXAMPLE).out


def test_an_installed_package_needs_no_flag(tmp_path, capsys):
    shutil.copy(EXAMPLE, tmp_path / "my_methods.py")
    (info := tmp_path / "my_methods-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: my-methods\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[fewsight.plugins]\nmine = my_methods\n")
    sys.path.append(str(tmp_path))
    forget()
    assert "medoid" in [row["name"] for row in json.loads(command(capsys, "list", "methods", "--json").out)]


def test_a_broken_plugin_is_named_with_its_line(tmp_path, capsys):
    (tmp_path / "broken.py").write_text("import fewsight\n\nfewsight.Haed\n")
    status, _, error = command(capsys, "check", "mine", "--plugin", tmp_path / "broken.py")
    assert status == 1 and "broken.py, line 3" in error and "Haed" in error


def run_cell(scale):
    cell = f"""
import fewsight

@fewsight.register_head("medoid")
class Mine(fewsight.Head):
    def score(self, state, queries):
        return {scale} * queries
"""
    exec(cell, {"__name__": "notebook"})
    return HEADS.plugins_of("medoid")


def test_a_cell_can_be_run_again_and_its_digest_follows_its_code(caplog):
    first, again, edited = run_cell(2), run_cell(2), run_cell(3)
    assert first == again != edited and list(first) == ["Mine"]
    assert HEADS["medoid"].score(None, None, 1) == 3 and not caplog.records


def test_a_built_in_name_is_refused_and_another_plugins_is_replaced_with_a_warning(caplog):
    with pytest.raises(FewsightError, match="taken by a built-in method"):
        register_head("protonet")(type("Mine", (HEADS["protonet"],), {}))
    plugins.load_plugin(str(EXAMPLE))
    run_cell(2)
    assert "in place of another plugin's Medoid" in caplog.text


def test_a_plugin_is_known_by_the_file_as_it_was_loaded(tmp_path):
    file = Path(shutil.copy(EXAMPLE, tmp_path))
    plugins.load_plugin(str(file))
    file.write_text("# edited meanwhile")
    assert HEADS.plugins_of("medoid") == {"medoid.py": hashlib.sha256(EXAMPLE.read_bytes()).hexdigest()}
    assert HEADS.plugins_of("protonet") == {}
