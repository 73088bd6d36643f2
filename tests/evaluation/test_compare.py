import csv
import io
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import ttest_ind, ttest_rel

import fewsight
from fewsight import FewsightError
from fewsight.evaluation.paired import SeedGroup, paired_difference
from tests.helpers.commands import command
from tests.helpers.images import write_classes
from tests.helpers.pretrained import save_network
from tests.helpers.runs import QUICK

FEW = {"episodes": 30, "queries": 5}


@pytest.fixture(scope="module")
def seeds(data, tmp_path_factory):
    root = tmp_path_factory.mktemp("seeds")
    return [fewsight.train("dn4-conv4-cpu", data, root / f"dn4-{n}", seed=n, overrides=QUICK).folder for n in (1, 2)]


def test_differences_are_paired_and_corrected(run, seeds, data):
    models = [run, seeds[0], f"{run}::tim"]
    result = fewsight.compare(models, data, **FEW)
    alone = [
        fewsight.evaluate(model, data, head=head, **FEW)
        for model, head in ((run, None), (seeds[0], None), (run, "tim"))
    ]
    accuracies = {str(model): each.episode_accuracies for model, each in zip(models, alone, strict=True)}
    assert [entry.accuracy for entry in result.entries] == pytest.approx([each.accuracy for each in alone])
    assert len(result.differences) == 3
    for found in result.differences:
        oracle = ttest_rel(accuracies[found.model], accuracies[found.against])
        interval = found.difference - found.ci95, found.difference + found.ci95
        assert interval == pytest.approx(oracle.confidence_interval(1 - 0.05 / 3))
        assert found.p == pytest.approx(min(1, 3 * oracle.pvalue)) and found.significant == (found.p < 0.05)
    assert [d.against for d in fewsight.compare(models, data, against_first=True, **FEW).differences] == [str(run)] * 2
    assert all("transductive" in text for text in (result.markdown(), result.csv(), result.latex(), result.cautions[0]))


def test_seeds_are_grouped_and_a_model_does_not_differ_from_itself(run, seeds, data):
    result = fewsight.compare([seeds[0], run, seeds[1], run], data, **FEW)
    assert [entry.seeds for entry in result.entries] == [[1, 2], [0], [0]] and "2 seeds, SD" in result.markdown()
    assert result.entries[0].seed_deviation == pytest.approx(
        np.std([r.accuracy for r in result.entries[0].runs], ddof=1)
    )
    (itself,) = (d for d in result.differences if "dn4" not in d.model + d.against)
    assert (itself.difference, itself.ci95, itself.p, itself.significant) == (0, 0, 1, False)
    only = fewsight.compare(seeds, data, **FEW)
    assert not only.differences and not only.cautions and "Paired" not in only.latex()


def test_noise_between_seeds_widens_the_interval_as_in_welchs_test(run, data):
    template, sides = fewsight.evaluate(run, data, **FEW), ([60.0, 62.0, 65.0], [59.0, 60.5])
    a, b = (
        SeedGroup("", [replace(template, accuracy=x, episode_accuracies=np.full(30, x)) for x in side], [])
        for side in sides
    )
    found = paired_difference(a, b, 1)
    assert found.covers_seeds and found.p == pytest.approx(ttest_ind(*sides, equal_var=False).pvalue)


def test_unequal_treatment_is_flagged(run, data, tmp_path):
    (tmp_path / "network").mkdir()
    save_network(tmp_path / "network")
    result = fewsight.compare([run, "protonet-conv4-cifar-fs", tmp_path / "network"], data, head="protonet", **FEW)
    flagged = [caution.partition(" differs")[0] for caution in result.cautions]
    assert flagged[:5] == ["Pretraining", "Preprocessing", "Training data", "The backbone", "The length of training"]
    assert [entry.runs[0].method for entry in result.entries] == ["mlcn", "protonet", "protonet"]
    assert [entry.marks for entry in result.entries] == [[], ["cross-domain"], ["pretrained"]]
    other = shutil.copytree(data, tmp_path / "data")
    (other / "train/class00/00.png").unlink()
    fewsight.train("mlcn-conv4-cpu", other, tmp_path / "run", seed=1, overrides=QUICK)
    (caution,) = fewsight.compare([run, tmp_path / "run"], data, **FEW).cautions
    assert caution.startswith("Training data differs: images")


def test_a_class_that_a_model_learned_is_refused(run, tmp_path):
    plain = write_classes(tmp_path / "plain", range(30, 46), images=8)
    for split_seed in (0, 1):
        fewsight.train(
            "dn4-conv4-cpu", plain, tmp_path / str(split_seed), overrides=QUICK | {"data.split_seed": split_seed}
        )
    assert len(fewsight.compare([run, tmp_path / "0"], plain, **FEW).entries[0].runs[0].class_accuracy) == 5
    with pytest.raises(FewsightError, match=r"1 was trained on \d class"):
        fewsight.compare([tmp_path / "0", tmp_path / "1"], plain, **FEW)


def test_the_command_writes_every_format_and_names_stay_text(run, seeds, data, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = shutil.copytree(run, "=a|b_c&$^$<i>")
    words = ("compare", name, *seeds, "--data", data, "--episodes", 20, "--imbalance", 2, "--queries", 3)
    printed = command(capsys, *words, "--out", "out", "--save-episodes", "episodes.json").out
    files = {file.suffix: file.read_bytes() for file in (tmp_path / "out").iterdir()}
    assert printed == files[".md"].decode() and r"=a\|b_c\&\$^\$\<i>" in printed and "unbalanced" in printed
    assert rb"=a\textbar{}b\_c\&\$\textasciicircum{}\$$<$i$>$" in files[".tex"]
    assert files[".png"].startswith(b"\x89PNG") and b"<i>" not in files[".svg"]
    rows, summary = list(csv.DictReader(io.StringIO(files[".csv"].decode()))), json.loads(files[".json"])
    assert rows[0]["model"] == f"'{name}" and float(rows[2]["estimate"]) == summary["differences"][0]["difference"]
    replayed = command(capsys, "compare", name, *seeds, "--data", data, "--replay", "episodes.json", "--json")
    assert json.loads(replayed.out) == summary
    assert command(capsys, "compare", name, "--data", data).status == 2


@pytest.mark.parametrize(
    ("change", "caution"),
    [
        ({"train.base_batch": 4, "train.shots": 2}, r"setup differs: shots 1, base_batch 8 .*; shots 2, base_batch 4"),
        ({"optimizer.learning_rate": 0.5}, r"optimiser differs: .*; learning_rate 0.5"),
        ({"augment.flip": False}, r"Augmentation differs: flip True .*; flip False"),
        ({"stages.0.label_smoothing": 0.1}, r"stages differs: .*; a stage with label_smoothing 0.1"),
        ({"backbone.leak": 0.3}, r"setup of conv4 differs: .*; leak 0.3"),
    ],
)
def test_every_difference_in_training_is_named(data, tmp_path, change, caution):
    short = QUICK | {"train.steps": 1, "train.validate_every": 0}
    for name, overrides in (("a", short), ("b", short | change)):
        fewsight.train("mlcn-conv4-cpu", data, tmp_path / name, overrides=overrides)
    (found,) = fewsight.compare([tmp_path / "a", tmp_path / "b"], data, episodes=2, queries=1).cautions
    assert re.search(caution, found)


def test_finished_evaluations_give_the_comparison_of_their_models(run, seeds, data):
    models = [*seeds, run, "protonet-conv4-cifar-fs"]  # the last reads the images at another size
    finished = fewsight.compare([fewsight.evaluate(model, data, **FEW) for model in models])
    assert finished.as_dict() == fewsight.compare(models, data, **FEW).as_dict()


@pytest.mark.parametrize("change", [{"seed": 1}, {"shots": 2}, {"imbalance": 2}, {"split": "val"}, {"episodes": 31}])
def test_evaluations_of_other_episodes_are_refused(run, data, change):
    with pytest.raises(FewsightError, match="not of the same episodes"):
        fewsight.compare([fewsight.evaluate(run, data, **FEW), fewsight.evaluate(run, data, **FEW | change)])


def test_a_mapping_names_the_rows_and_their_seeds(run, seeds, data):
    result = fewsight.compare({"DN4": seeds, "Mixed": [run, seeds[0]], "MLCN": run}, data, **FEW)
    assert [(entry.name, entry.seeds) for entry in result.entries] == [
        ("DN4", [1, 2]),
        ("Mixed", [0, 1]),
        ("MLCN", [0]),
    ]
    assert result.cautions[-1] == "The runs of Mixed are not seeds of one recipe."
