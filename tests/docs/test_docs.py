"""The manual says what the code does. The site's strict build checks its links and anchors."""

import re
from pathlib import Path

import pytest
import typer

import fewsight
import fewsight.ops
from fewsight import FeatureShape
from fewsight.cli import app
from fewsight.core.recipe import Augment, Data, ExperimentSettings, Optimizer, Stage, Train
from fewsight.methods import HEADS
from fewsight.models.backbones import BACKBONES
from fewsight.models.pretrained import AdaptedSettings

ROOT = Path(__file__).parents[2]
TABLES = {
    "[augment]": Augment,
    "[data]": Data,
    "[experiment]": ExperimentSettings,
    "[optimizer]": Optimizer,
    "[[stages]]": Stage,
    "[train]": Train,
}
PUBLIC = {name: getattr(fewsight, name) for name in fewsight.__all__ if name != "__version__"}
PUBLIC |= {f"ops.{name}": getattr(fewsight.ops, name) for name in fewsight.ops.__all__}


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def keys_under(heading, other_page=None):
    """The names in the first column of the table that has this heading."""
    text = page(other_page) if other_page else page("data.md") + page("recipes.md")
    (rows,) = re.findall(rf"^\| `{re.escape(heading)}`.*\n((?:\|.*\n)+)", text, re.M)
    return {key for row in rows.splitlines() for key in re.findall(r"`(\w+)`", row.split("|")[1])}


@pytest.mark.parametrize("heading", TABLES)
def test_each_recipe_table_has_a_row_for_each_key_and_for_no_other(heading):
    assert keys_under(heading) == TABLES[heading].model_fields.keys()


def test_each_backbone_key_has_a_row():
    keys = {key for backbone in BACKBONES.values() for key in backbone.Settings.model_fields}
    assert keys_under("[backbone]") == keys | {"name"}


def test_each_key_of_a_pretrained_backbone_has_a_row():
    assert keys_under("[backbone]", "pretrained-training.md") == AdaptedSettings.model_fields.keys()


def test_each_methods_keys_are_in_its_own_row():
    section = page("methods.md").partition("## Settings")[2].partition("\n## ")[0]
    rows = dict(re.findall(r"^\| `(\w+)` \|(.*)", section, re.M))
    keys = [(name, key) for name, head in HEADS.items() for key in head.Settings.model_fields]
    assert [(name, key) for name, key in keys if f"`{key}`" not in rows[name]] == []


def test_every_method_has_a_row_with_its_traits():
    rows = dict(re.findall(r"^\| `(\w+)` \| [^|]*\d{4}[^|]* \|([^|]*)\|", page("methods.md"), re.M))
    assert rows.keys() == HEADS.keys()
    for name, head in HEADS.items():
        traits = head(FeatureShape(64, 5, 5), head.Settings()).traits
        declared = {
            "T": traits.transductive,
            "W": traits.needs_training,
            "P": traits.reads_pixels,
            "N": traits.most_ways,
            "X": traits.needs_names,
        }
        assert set(rows[name].split()) & set("TWPNX") == {letter for letter, holds in declared.items() if holds}, name


def test_every_command_has_a_section():
    text = "".join(map(page, ["commands.md", "classifier-commands.md", "research-commands.md"]))
    assert set(re.findall(r"^## `([\w-]+)", text, re.M)) == typer.main.get_command(app).commands.keys()


def test_the_reference_has_every_public_name():
    text = "".join(file.read_text(encoding="utf-8") for file in (ROOT / "docs/reference").iterdir())
    assert sorted(re.findall(r"^::: fewsight\.(\S+)", text, re.M)) == sorted(PUBLIC)


def test_every_public_name_has_an_example():
    assert [name for name, value in PUBLIC.items() if "Example:" not in value.__doc__] == []


def test_the_readmes_links_lead_somewhere():
    links = re.findall(r"\]\((?!http)([^)#]+)", (ROOT / "README.md").read_text(encoding="utf-8"))
    assert links and [link for link in links if not (ROOT / link).exists()] == []


def test_the_manual_shows_the_example_as_it_is():
    assert (ROOT / "examples/medoid.py").read_text(encoding="utf-8") in page("own-method.md")
