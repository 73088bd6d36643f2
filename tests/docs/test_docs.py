"""The manual says what the code does. The site's strict build checks its links and anchors."""

import json
import re
import runpy
from pathlib import Path

import pytest
import typer

import fewsight
import fewsight.ops
from fewsight import FeatureShape
from fewsight.classifier.header import Header
from fewsight.cli import app
from fewsight.core.recipe import Augment, Data, ExperimentSettings, Optimizer, Stage, Train
from fewsight.data.benchmarks import PreparedDataset, benchmarks
from fewsight.methods import HEADS
from fewsight.models.backbones import BACKBONES
from fewsight.models.card import RunRecord
from fewsight.models.foreign import LIBRARIES
from fewsight.models.pretrained import AdaptedSettings
from fewsight.training.experiments.definition import Claim, Definition, Row, definitions

ROOT = Path(__file__).parents[2]
COMMANDS = typer.main.get_command(app).commands
BACKBONE_SETTINGS = [AdaptedSettings, *(backbone.Settings for backbone in BACKBONES.values())]
# The names that the first column of a table must have, by its page and the heading of that column.
TABLES = {
    ("recipes.md", "`[augment]`"): Augment.model_fields,
    ("recipes.md", "`[backbone]`"): {"name", *(key for each in BACKBONE_SETTINGS for key in each.model_fields)},
    ("recipes.md", "`[data]`"): Data.model_fields,
    ("recipes.md", "`[experiment]`"): ExperimentSettings.model_fields,
    ("recipes.md", "`[optimizer]`"): Optimizer.model_fields,
    ("recipes.md", "`[[stages]]`"): Stage.model_fields,
    ("recipes.md", "`[train]`"): Train.model_fields,
    ("experiments.md", "Experiment"): definitions(),
    ("experiments.md", "Key of the file"): Definition.model_fields,
    ("experiments.md", "Key of a row"): Row.model_fields,
    ("experiments.md", "Key of a claim"): Claim.model_fields,
    ("formats.md", "Key"): Header.model_fields,
    ("formats.md", "Keys of `run.json`"): RunRecord.model_fields,
    ("formats.md", "Keys of `dataset.json`"): PreparedDataset.model_fields,
    ("benchmarks.md", "Name"): benchmarks(),
    ("extending.md", "`--library`"): LIBRARIES,
}
PUBLIC = {name: getattr(fewsight, name) for name in fewsight.__all__ if name != "__version__"}
PUBLIC |= {f"ops.{name}": getattr(fewsight.ops, name) for name in fewsight.ops.__all__}


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def generated_sections(name):
    """The page as the site's hook completes it, by the name in each heading of the form ### `name`."""
    text = runpy.run_path(ROOT / "docs/generate.py")["on_page_markdown"](page(name))
    return dict(re.findall(r"^### `([\w-]+)`\n(.*?)(?=^### |\Z)", text, re.M | re.S))


@pytest.mark.parametrize(("name", "heading"), TABLES)
def test_each_table_of_names_has_a_row_for_each_and_for_no_other(name, heading):
    rows = "".join(re.findall(rf"^\| {re.escape(heading)} \|.*\n((?:\|.*\n)+)", page(name), re.M))
    names = {key for row in rows.splitlines() for key in re.findall(r"`([\w-]+)`", row.split("|")[1])}
    assert names == set(TABLES[name, heading])


def test_each_methods_section_has_each_of_its_settings_with_its_default_and_meaning():
    sections = generated_sections("methods.md")
    assert sections.keys() == HEADS.keys()
    for name, head in HEADS.items():
        rows = re.findall(r"^\| `(\w+)` \| `(.*?)` \| \S.*\. \|$", sections[name], re.M)
        assert {key: json.loads(default) for key, default in rows} == head.Settings().model_dump(mode="json"), name


def test_every_method_has_a_row_with_its_traits():
    rows = dict(re.findall(r"^\| `(\w+)` \| [^|]*\d{4}[^|]* \|([^|]*)\|", page("methods.md"), re.M))
    assert rows.keys() == HEADS.keys() and f"fewsight has {len(HEADS)} methods" in page("methods.md")
    for name, head in HEADS.items():
        traits = head(FeatureShape(64, 5, 5), head.Settings()).traits
        declared = {
            "T": traits.transductive,
            "W": traits.needs_training,
            "P": traits.reads_pixels,
            "N": traits.most_ways,
            "X": traits.needs_names,
        }
        assert set(rows[name].split()) == {letter for letter, holds in declared.items() if holds}, name


def test_every_command_has_a_section_with_its_options():
    sections = generated_sections("commands.md")
    assert sections.keys() == COMMANDS.keys()
    assert [(name, flag) for name in COMMANDS for flag in flags_of(name) if flag not in sections[name]] == []


def flags_of(command):
    return {flag for each in COMMANDS[command].params for flag in each.opts + each.secondary_opts if flag[0] == "-"}


def test_the_commands_that_the_manual_shows_have_only_real_options():
    text = "".join(file.read_text(encoding="utf-8") for file in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")])
    shell = "".join(re.findall(r"```(?:sh|console)\n(.*?)```", text, re.S)).replace("\\\n", "")
    calls = re.findall(r"^(?:\$ )?fewsight ([\w-]+)([^#\n]*)", shell, re.M)
    assert {command for command, _ in calls} >= {"fit", "train"}
    for command, rest in calls:
        assert set(re.findall(r"--[\w-]+", rest)) <= flags_of(command), command + rest


def test_the_reference_has_every_public_name():
    assert sorted(re.findall(r"^::: fewsight\.(\S+)", page("python.md"), re.M)) == sorted(PUBLIC)


def test_every_public_name_has_an_example():
    assert [name for name, value in PUBLIC.items() if "Example:" not in value.__doc__] == []


def test_the_readme_links_every_page_and_nothing_that_is_missing():
    links = set(re.findall(r"\]\((?!http)([^)#]+)", (ROOT / "README.md").read_text(encoding="utf-8")))
    assert [link for link in links if not (ROOT / link).exists()] == []
    assert links >= {f"docs/{file.name}" for file in (ROOT / "docs").glob("*.md")}


@pytest.mark.parametrize("name", ["medoid", "own_backbone", "own_loop", "imported_weights", "sweep_to_table"])
def test_the_manual_includes_each_example_and_it_is_short(name):
    assert f"--8<--\nexamples/{name}.py\n--8<--" in page("extending.md") + page("experiments.md")
    assert len((ROOT / "examples" / f"{name}.py").read_text(encoding="utf-8").splitlines()) < 40
