import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional as F

import fewsight
from fewsight.core.recipe_files import read_recipe
from fewsight.core.settings import flatten
from fewsight.data.benchmarks import DATASET_FORMAT, prepared_dataset
from fewsight.methods import HEADS
from fewsight.models.network import FewShotModel, complete_recipe, head_part
from fewsight.training.experiments import running
from fewsight.training.experiments.definition import ExperimentOptions, Row, definitions, read_definition
from fewsight.training.experiments.experiment import Experiment, architecture_of
from fewsight.training.experiments.plan import DataSummary, estimated_seconds, row_recipe
from fewsight.training.experiments.running import Resources
from fewsight.training.experiments.views import read_boxes, regions
from tests.helpers.commands import command, set_options
from tests.helpers.heads import TRAINABLE
from tests.helpers.images import pattern, write_classes
from tests.helpers.runs import QUICK, history
from tests.helpers.stored import FORMATS

TINY = QUICK | {"train.steps": 4, "train.validate_every": 0}


def run_it(capsys, name, data, out, *more):
    return command(capsys, "experiment", name, "--data", data, "--out", out, "--episodes", 4, *set_options(TINY), *more)


@pytest.fixture(scope="module")
def training_data(data):
    return DataSummary.of(data)


def row_named(experiment, name):
    return next(row for row in read_definition(experiment).rows if row.name == name)


@pytest.mark.parametrize("name", definitions())
def test_every_row_makes_a_model_at_both_budgets(name, training_data):
    definition = read_definition(name)
    for row in definition.rows:
        for budget in [row.only_at] if row.only_at else ["cpu", "paper"]:
            planned = row_recipe(row, budget, max(definition.shots), training_data, {})
            head_part(planned.resolved.head, planned.test_overrides)
            with torch.device("meta"):
                FewShotModel.from_recipe(planned.resolved).require_ways(planned.resolved.train.ways)
            found = flatten(planned.resolved.model_dump(mode="json"))
            own = {key: value for key, value in (row.both | getattr(row, budget)).items() if "steps" not in key}
            assert all(found[key] == value for key, value in own.items() if not key.startswith("stages")), row.name


@pytest.mark.parametrize("name", [name for name, each in definitions().items() if each.architecture])
def test_the_paper_budget_has_the_architecture_that_a_fair_test_needs(name, training_data):
    definition = read_definition(name)
    for claim in definition.claims:
        rivals = [] if claim.kind == "ranking" else claim.over or [row.name for row in definition.rows]
        for row in (row for row in definition.rows if row.name in (claim.row, *rivals)):
            recipe = row_recipe(row, "paper", 1, training_data, {}).resolved
            assert architecture_of(recipe, FewShotModel.sketch(recipe)) == definition.architecture


def test_the_cars_experiment_trains_its_recipe_as_it_stands(training_data):
    definition, recipe = read_definition("qpn-cars"), read_recipe("qpn-conv4-cars", {}, complete_recipe)
    for row in definition.rows:
        trained = row_recipe(row, "cpu", 1, training_data, {}).resolved
        assert trained.model_copy(update={"head": recipe.head}) == recipe
        assert (trained.head == recipe.head) == (row.name == "QPN")


def test_an_experiment_on_a_known_copy_is_on_the_papers_data(capsys, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    copy, small = shutil.copytree(data, tmp_path / "cars"), {"data.image_size": 16, "backbone.width": 4}
    small |= {"train.steps": 2, "train.ways": 3, "train.validate_every": 1, "train.validation_episodes": 2}
    fewsight.train("dn4-conv4-cars-base", copy, "runs/dn4-conv4-cars-base", overrides=small)

    def run_on(known_copy):
        facts = {"benchmark": "stanford-cars", "mark": "224 px copy", "differences": ["it is cropped"]}
        record = prepared_dataset(FORMATS / "v3").model_copy(update=facts | {"known_copy": known_copy})
        DATASET_FORMAT.write_json(copy / "dataset.json", record)
        words = ("--data", copy, "--out", "out", "--episodes", 2, "--seeds", 2, *set_options(small))
        printed = command(capsys, "experiment", "qpn-cars", *words).out
        assert record.digest in printed
        return json.loads((tmp_path / "out/qpn-cars-stanford-cars-224-px-copy.json").read_text())

    assert run_on(known_copy=False)["stand_in"]
    result = run_on(known_copy=True)
    assert not result["stand_in"] and result["data_copies"][0]["differences"] == ["it is cropped"]
    verdict, (cell,) = result["claims"][1], result["rows"][1]["cells"]
    assert "2 steps that follow 2 of pretraining" in verdict["reason"] and "it is cropped" in verdict["reason"]
    assert "(paper: +4.1 ± 1.0)" in verdict["evidence"] and "ours is conv4 at 16 px" in verdict["shortfalls"][0]
    runs = [run for run in (tmp_path / "out/runs").glob("qpn-*") if fewsight.load_model(run).head.settings.generator]
    last = [history(run)["history"][-1]["validation_accuracy"] for run in runs]
    assert list(cell["validation"]) == ["1", "2"] and cell["validation"]["2"] == pytest.approx(np.mean(last), abs=0.01)


def test_the_paper_budget_follows_the_recipes_experiment_table(training_data, tmp_path):
    def planned(table, shots, **row):
        file = tmp_path / "recipe.toml"
        file.write_text(f'backbone.name = "conv4"\nhead.name = "dn4"\ntrain.base_batch = 16\n[experiment]\n{table}')
        return row_recipe(Row(name="a", recipe=str(file), **row), "paper", shots, training_data, {})

    changes = 'at_shots.5 = { "train.ways" = 7, "head.neighbours" = 9 }'
    assert planned(changes, 1).overrides == {"train.shots": 1}
    assert planned(changes, 5).overrides == {"train.shots": 5, "train.ways": 7, "head.neighbours": 9}
    assert planned(changes, 5, paper={"train.ways": 3}).resolved.train.ways == 3
    assert "head.neighbours" not in planned(changes, 5, paper={"head.name": "protonet"}).overrides
    shared = planned('one_model = true\nat_shots.5 = { "head.neighbours" = 9 }', 5)
    assert (shared.overrides, shared.test_overrides) == ({}, {"head.neighbours": 9})
    assert planned("epochs = 3", 1).resolved.train.steps == 3 * training_data.training_images // 16


def test_built_in_recipes_say_how_their_papers_treat_shots_and_epochs(training_data):
    def trained(experiment, name, shots):
        return row_recipe(row_named(experiment, name), "paper", shots, training_data, {}).resolved

    assert [trained("qpn-table-1", "ProtoNet", shots).train.ways for shots in (1, 5)] == [30, 20]
    assert trained("mlcn-table-2", "RFS-simple", 1) == trained("mlcn-table-2", "RFS-simple", 5)
    assert trained("mlcn-table-2", "MLCN", 1).train.steps == 100 * training_data.training_images // 64
    for name, head in (("ProtoNet", "protonet"), ("MatchNet", "matchingnet")):  # whose figures had pretraining
        recipe = trained("mlcn-table-2", name, 5)
        assert (recipe.head.name, recipe.backbone.name, recipe.stages[0].episodes) == (head, "resnet12", False)


def test_the_estimate_counts_a_heads_passes_over_the_support():
    def seconds(order):
        sizes = {"head.order": order, "head.steps": 5, "train.shots": 1, "train.queries": 4, "train.base_batch": 0}
        return estimated_seconds(read_recipe("maml-conv4-cpu", sizes, complete_recipe), torch.device("cpu"))

    assert seconds(2) / seconds(1) == pytest.approx((11 + 4) / (6 + 4))


@pytest.mark.parametrize("budget", ["cpu", "paper"])
def test_the_control_is_an_episode_loss_on_average_pooled_features(budget, training_data):
    def head(name):
        settings = row_recipe(row_named("mlcn-control", name), budget, 1, training_data, {}).resolved.head.model_extra
        return HEADS["mlcn"](fewsight.FeatureShape(8, 4, 4), HEADS["mlcn"].Settings(**settings))

    control, weight = head("Control"), sum(head("MLCN").branch_weights.values())
    maps = 5 * torch.randn(13, 8, 4, 4, generator=torch.Generator().manual_seed(0)).requires_grad_()
    support, queries = control.embed(fewsight.Features(maps.mean((2, 3)), maps)).split([3, 10])
    targets = torch.arange(10) % 3
    (loss,) = control.losses(support[None, :, None], torch.ones(1, 3, 1).bool(), queries[None], targets[None]).values()

    pooled = F.normalize((maps - maps.mean(1, keepdim=True)).mean((2, 3)))
    expected = weight * F.cross_entropy(pooled[3:] @ pooled[:3].T / control.settings.temperature, targets)
    assert loss.item() == pytest.approx(expected.item(), rel=1e-4)
    ours, theirs = (torch.autograd.grad(each, maps, retain_graph=True)[0] for each in (loss, expected))
    assert torch.allclose(ours, theirs, atol=1e-6) and theirs.abs().max() > 1e-4


def test_qpns_regions_are_local_in_its_own_table(training_data):
    for row in read_definition("qpn-regions").rows:
        recipe = row_recipe(row, "cpu", 1, training_data, {}).resolved
        assert (recipe.train.base_batch, recipe.backbone.model_extra["pool_after"]) == (0, [2])
    pixels = torch.randn(1, 3, 32, 32, requires_grad=True)
    grid = FewShotModel.from_recipe(recipe).eval().encoder.run(pixels).grid
    grid[..., 8, 8].sum().backward()
    assert grid.shape[2:] == (16, 16) and pixels.grad.abs().sum((0, 1, 2)).count_nonzero() == 14


def test_a_table_is_planned_run_resumed_and_shared(capsys, data, tmp_path, monkeypatch):
    planned = run_it(capsys, "mlcn-table-1", data, tmp_path, "--plan")
    assert "CE: 3 runs of mlcn-conv4-cpu" in planned.out and "Estimated" in planned.out and not any(tmp_path.iterdir())
    stopped = run_it(capsys, "mlcn-table-1", data, tmp_path, "--minutes", 1e-9)
    assert stopped.status == 0 and "go on" in stopped.err and not list(tmp_path.glob("*.json"))

    done = run_it(capsys, "mlcn-table-1", data, tmp_path)
    (file,) = tmp_path.glob("*.json")
    result, runs = json.loads(file.read_text()), set((tmp_path / "runs").iterdir())
    assert (
        len(runs) == 10 and done.out in file.with_suffix(".md").read_text("utf-8") and file.with_suffix(".png").exists()
    )
    assert "a stand-in for mini-imagenet" in done.out and "Published, 1 shot" in done.out
    assert [row["marks"] for row in result["rows"]] == [[]] * 5 + [["transductive"]]
    full = result["rows"][4]
    alone = fewsight.train(full["recipe"], data, tmp_path / "alone", seed=2, overrides=full["overrides"]).folder
    assert full["cells"][0]["by_seed"][2] == fewsight.evaluate(alone, data, episodes=4).accuracy
    assert full["cells"][0]["published"] == 65.54

    with monkeypatch.context() as patch:
        patch.delattr(running, "evaluate")
        assert run_it(capsys, "mlcn-table-1", data, tmp_path).out == done.out
    assert "4:2:1: 3 runs of mlcn-conv4-cpu, 4 steps each, 3 done" in run_it(capsys, "mlcn-table-6", data, tmp_path).err
    assert len(set((tmp_path / "runs").iterdir()) - runs) == 3 + 1 + 3  # the seeds of the other three rows


def test_the_leaderboard_has_every_method_and_shows_the_best_first(capsys, data, tmp_path):
    board = definitions()["leaderboard"]
    assert sorted(row.method for row in board.rows) == TRAINABLE
    assert "no rows at this budget" in run_it(capsys, "leaderboard", data, tmp_path, "--budget", "paper").err
    few = board.model_copy(update={"rows": [row for row in board.rows if row.name in ("covamnet", "dn4", "versa")]})
    rows = (
        Experiment(few, ExperimentOptions(data=data, out=tmp_path, episodes=4, overrides=TINY), "", str)
        .run(Resources())
        .rows
    )
    totals = [sum(cell.accuracy for cell in row.cells) for row in rows]
    assert totals == sorted(totals, reverse=True) and [row.name for row in rows] != [row.name for row in few.rows]


def test_workers_give_what_one_process_does(data, tmp_path):
    request = ExperimentOptions(data=data, out=tmp_path / "one", episodes=4, overrides=TINY)
    one, two = (
        Experiment.named("qpn-table-4", request).run(Resources()),
        Experiment.named("qpn-table-4", replace(request, out=tmp_path / "two")).run(Resources(jobs=2)),
    )
    assert [row.cells[1].accuracy for row in two.rows] == pytest.approx(
        [row.cells[1].accuracy for row in one.rows], abs=0.5
    )


def test_changed_images_are_not_answered_from_old_runs(capsys, data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "data")
    assert run_it(capsys, "qpn-table-4", copy, tmp_path / "out").status == 0
    Image.fromarray(pattern(99, 0)).save(copy / "train/class00/00.png")
    assert "are not the data" in run_it(capsys, "qpn-table-4", copy, tmp_path / "out").err


def test_across_domains(capsys, data, tmp_path):
    assert "needs --target" in run_it(capsys, "qpn-table-6", data, tmp_path).err
    target = write_classes(tmp_path / "others", range(40, 45))
    printed = run_it(capsys, "qpn-table-6", data, tmp_path / "out", "--target", target).out
    assert "→ others, a stand-in" in printed and printed.count("cross-domain") == 9 and "Not tested" in printed


def test_foreground_and_background(capsys, data, tmp_path):
    assert regions([10, 5, 20, 100], 64, 48) == {"foreground": (10, 5, 30, 48), "background": (30, 0, 64, 48)}
    assert regions([2, 2, 60, 44], 64, 48) == {}
    lines = [f"{file.relative_to(data)};0;0;8,0;16" for file in sorted(data.glob("*/*/*"))]
    for text, message in ((lines[1:], "no box for"), ([*lines, "a.png;1;2;wide;4"], "four numbers"), (lines, "Wrote")):
        (tmp_path / "boxes.csv").write_text("\n".join(["Path;X;Y;Width;Height", *text]), encoding="utf-8-sig")
        outcome = run_it(capsys, "mlcn-figure-1", data, tmp_path / "out", "--boxes", tmp_path / "boxes.csv")
        assert message in outcome.err
    assert "Conv-4, BG-FG" in outcome.out and len(list((tmp_path / "out/runs").iterdir())) == 2
    for view, part in (("foreground", slice(8)), ("background", slice(8, 16))):
        first = min((tmp_path / "out/views").glob(f"*/{view}/test/class13/*"))
        assert np.array_equal(Image.open(first), pattern(13, 0)[:, part])


def test_boxes_that_could_mean_two_things_are_refused(tmp_path):
    def read(*rows):
        (tmp_path / "boxes.csv").write_text("\n".join(["path;x;y;width;height", *rows]))
        return read_boxes(tmp_path / "boxes.csv")

    assert read(*["a/1.jpg;1,204;2,5;30;40"] * 2) == {"a/1": [1.204, 2.5, 30, 40]}
    with pytest.raises(fewsight.FewsightError, match=r"boxes\.csv: the comma in 1,204 may mark thousands"):
        read("a/1.jpg;1,204;2;30;40")
    with pytest.raises(fewsight.FewsightError, match=r"a/1\.jpg has two different boxes"):
        read("a/1.jpg;1;2;30;40", "a/1.jpg;5;6;30;40")
