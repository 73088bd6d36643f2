import csv
import io
import json

import pytest

import fewsight
from fewsight.evaluation.table import Column, Score, Table, standings
from tests.helpers.commands import command


def table(data, shots, **rows):
    scores = {(name,): {Column(data, shots): Score(*score)} for name, score in rows.items()}
    return Table(("Model",), scores, ["5-way"], details={(name,): {"Same": "x", "Not": data} for name in rows})


def test_the_best_and_its_ties():
    accuracies = {"far": 50.0, "best": 60.0, "near": 59.5, "equal": 60.0}
    found = standings(accuracies, lambda best, other: accuracies[best] - accuracies[other] > 1)
    assert found == {"best": "best", "equal": "best", "near": "tied"} and standings({"alone": 1.0}, None) == {}


def test_joined_tables_have_a_column_for_each_data_set_and_number_of_shots():
    a, b = (60, 0.5, [59, 61], ["transductive"], "best"), (59.5, 0.5, [59.5], [], "tied")
    abroad = (40, 1, [39, 41], ["transductive", "cross-domain"], None)
    joined = table("x_1", 5, a=a, b=b).join(table("y", 1, a=abroad), table("x_1", 1, a=a, b=b))
    header, _, first, second = (
        [c.strip() for c in line.split("|")[1:-1]] for line in joined.markdown().split("\n")[2:6]
    )
    assert header == ["Model", "x_1, 1 shot", "x_1, 5 shots", "y, 1 shot"]
    assert first[:2] == ["a (transductive)", "**60.00 ± 0.50** (2 seeds, SD 1.41)"] and "cross-domain" in first[3]
    assert second == ["b", "59.50 ± 0.50†", "59.50 ± 0.50†", ""]
    latex = joined.latex()
    assert r" & \multicolumn{2}{c}{x\_1} & \multicolumn{1}{c}{y} \\" in latex and r"\cmidrule(lr){4-4}" in latex
    assert r"\textbf{60.00 $\pm$ 0.50}" in latex and r"\dagger" in latex and latex.isascii()
    lines = list(csv.DictReader(io.StringIO(joined.csv())))
    assert len(lines) == 5 and (lines[1]["data"], lines[1]["marks"]) == ("y", "transductive; cross-domain")
    assert "Same" in (kept := table("x", 1, a=a).join(table("y", 1, a=a)).markdown()) and "Not" not in kept
    with pytest.raises(fewsight.FewsightError, match="Two of the tables have a column for y, 1 shot"):
        joined.join(table("y", 1, b=b))


def test_compare_takes_named_rows_and_several_shots(run, data, tmp_path, capsys):
    words = ("compare", f"Ours={run}", f"Other={run}::protonet", "--data", data, "--episodes", 8, "--queries", 3)
    printed = command(capsys, *words, "--shots", "1,3", "--format", "csv", "--out", tmp_path).out
    lines = {(line["Model"], line["shots"]): line for line in csv.DictReader(io.StringIO(printed))}
    assert list(lines) == [("Ours", "1"), ("Ours", "3"), ("Other", "1"), ("Other", "3")]
    alone = fewsight.evaluate(run, data, shots=3, episodes=8, queries=3)
    assert float(lines["Ours", "3"]["accuracy"]) == pytest.approx(alone.accuracy)
    assert (tmp_path / "comparison.csv").read_text() == printed
    (details,) = (json.loads(file.read_text()) for file in tmp_path.glob("*-3-shot/comparison.json"))
    (difference,) = details["differences"]
    assert lines[difference["model"], "3"]["standing"] == "best"
    assert (lines[difference["against"], "3"]["standing"] == "") == difference["significant"]
    assert command(capsys, *words, "--shots", "1,x").status == 2
    assert "one value" in command(capsys, *words, "--shots", 1, "--shots", 5, "--save-episodes", tmp_path / "e").err
