"""Files that are damaged, of another kind or from a newer release."""

import json

import pytest
from pydantic import BaseModel
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from fewsight import FewShotClassifier, FewsightError
from fewsight.core.formats import FileFormat
from fewsight.core.migrations import MIGRATIONS
from tests.helpers.stored import FORMATS


@pytest.mark.parametrize(("version", "cause"), [(99, "version 99.*Upgrade"), ("1", "damaged.*'1'"), (None, "damaged")])
def test_only_a_newer_version_says_to_upgrade(classifier_file, tmp_path, version, cause):
    with safe_open(classifier_file, "pt") as file:
        header = json.loads(file.metadata()["fewsight"]) | {"version": version}
    save_file(load_file(classifier_file), tmp_path / "a.fewsight", {"fewsight": json.dumps(header)})
    with pytest.raises(FewsightError, match=rf"a\.fewsight: .*{cause}"):
        FewShotClassifier.load(tmp_path / "a.fewsight")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda content: b"", "cut off"),
        (lambda content: content[:100], "cut off"),
        (lambda content: content[:-1], "cut off"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "checksum"),
        (lambda content: content.replace(b"class20", b"class29"), "checksum"),
        (lambda content: content.replace(b'"F16"', b'"I16"', 1), "checksum"),
        (lambda content: b"\x80\x04cos\nsystem\n.", "not a fewsight classifier"),
        (
            lambda content: (FORMATS / "v1/run/model.safetensors").read_bytes(),
            "trained model, which `fewsight evaluate`",
        ),
    ],
)
def test_a_damaged_file_is_named(classifier_file, tmp_path, spoil, message):
    (tmp_path / "a.fewsight").write_bytes(spoil(classifier_file.read_bytes()))
    with pytest.raises(FewsightError, match=rf"a\.fewsight: .*{message}"):
        FewShotClassifier.load(tmp_path / "a.fewsight")


class Renamed(BaseModel):
    new: int
    added: int = 7


def test_an_older_header_passes_through_each_later_migration(tmp_path, monkeypatch):
    (tmp_path / "a.json").write_text('{"format": "fewsight-thing", "version": 1, "old": 3}')
    monkeypatch.setitem(MIGRATIONS, ("thing", 1), lambda header: {"new": header["old"]})
    latest = FileFormat("thing", 3, Renamed)
    assert latest.read_json(tmp_path / "a.json") == Renamed(new=3, added=7)
    latest.write_json(tmp_path / "a.json", Renamed(new=4))
    assert latest.read_json(tmp_path / "a.json").new == 4
