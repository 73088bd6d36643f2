import json
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch
from PIL import Image

import fewsight
from fewsight import FewsightError
from fewsight.core.recipe import Optimizer
from fewsight.core.recipe_files import built_in_recipes
from fewsight.models.weights import MODEL_FORMAT
from fewsight.training.optimizer import learning_rate
from fewsight.training.run_folder import CHECKPOINT_FORMAT, RunFolder
from tests.helpers.commands import set_options
from tests.helpers.images import pattern, write_classes
from tests.helpers.runs import QUICK, history, interrupt_at, same_run

CPU_RECIPES = [f"{method}-conv4-cpu" for method in ("mlcn", "qpn", "protonet", "dn4", "baselinepp")]


@pytest.mark.parametrize("recipe", CPU_RECIPES)
def test_training_lowers_the_loss_and_raises_accuracy(recipe, data, tmp_path):
    settings = QUICK | {"train.validate_every": 0, "train.checkpoint_every": 20, "train.queries": 5}
    accuracy = []
    for steps in (0, 100):
        fewsight.train(recipe, data, tmp_path / str(steps), overrides=settings | {"train.steps": steps})
        accuracy.append(fewsight.evaluate(tmp_path / str(steps), data, split="train", episodes=30).accuracy)
    totals = [sum(entry["losses"].values()) for entry in history(tmp_path / "100")["history"]]
    assert totals[-1] < 0.8 * totals[0]
    assert accuracy[1] > max(accuracy[0], 90)


def test_ctrl_c_finishes_the_step_and_saves(data, run, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at(patch, 4, lambda _: signal.raise_signal(signal.SIGINT))
        fewsight.train("mlcn-conv4-cpu", data, tmp_path, overrides=QUICK)
    assert history(tmp_path)["step"] == 5
    fewsight.train("mlcn-conv4-cpu", data, tmp_path, overrides=QUICK, resume=True)
    assert same_run(run, tmp_path)


def test_resuming_after_the_process_is_killed(data, tmp_path):
    settings = QUICK | {"train.steps": 150, "train.validate_every": 50}
    killed = tmp_path / "killed"
    words = ["train", "qpn-conv4-cpu", "--data", data, "--out", killed, *set_options(settings)]
    with subprocess.Popen([sys.executable, "-m", "fewsight", *words]) as process:
        while process.poll() is None and not ((killed / "history.json").exists() and history(killed)["step"]):
            time.sleep(0.01)
        process.kill()
    assert 0 < history(killed)["step"] < 150
    fewsight.train("qpn-conv4-cpu", data, killed, overrides=settings, resume=True)
    fewsight.train("qpn-conv4-cpu", data, tmp_path / "whole", overrides=settings)
    assert same_run(killed, tmp_path / "whole")
    assert not list(killed.glob(".*partial"))


def test_resuming_a_finished_or_an_unstarted_run(data, run, tmp_path):
    shutil.copytree(run, tmp_path / "finished")
    (tmp_path / "finished" / "model.safetensors").write_bytes(b"cut off")
    for name in ("finished", "new"):
        fewsight.train("mlcn-conv4-cpu", data, tmp_path / name, overrides=QUICK, resume=True)
        assert same_run(run, tmp_path / name)


def test_the_seed_changes_the_run_and_the_callers_generator_is_left_alone(data, run, tmp_path):
    before = torch.get_rng_state()
    fewsight.train("mlcn-conv4-cpu", data, tmp_path, seed=1, overrides=QUICK)
    assert not same_run(run, tmp_path)
    assert torch.equal(torch.get_rng_state(), before)


def test_the_best_validated_weights_are_kept(data, tmp_path, monkeypatch):
    accuracies, seen = iter([50.0, 70.0, 60.0]), []

    def validate(_, model):
        seen.append({name: value.clone() for name, value in model.state_dict().items()})
        return next(accuracies)

    monkeypatch.setattr("fewsight.training.validation.Validation.__call__", validate)
    result = fewsight.train("mlcn-conv4-cpu", data, tmp_path, overrides=QUICK)
    assert (result.best_step, result.validation_accuracy) == (8, 70.0)
    torch.testing.assert_close(dict(fewsight.load_model(tmp_path).state_dict()), seen[1], rtol=0, atol=0)


def test_validation_agrees_with_evaluate(data, run):
    card, _ = MODEL_FORMAT.read(run / "model.safetensors")
    result = fewsight.evaluate(run, data, split="val", queries=3, episodes=10)
    assert result.accuracy == pytest.approx(card.validation_accuracy)
    assert result.fingerprint == card.run.fingerprints["val"]


def test_the_run_is_recorded(run):
    record = json.loads((run / "run.json").read_text())
    assert record["seed"] == 0 and record["versions"]["torch"] == torch.__version__
    assert record["recipe"]["train"]["steps"] == 12 and record["recipe"]["head"]["centring"] == "position"
    assert record["command"].startswith("fewsight train mlcn-conv4-cpu --data ")
    assert "--set train.steps=12" in record["command"] and len(record["classes"]["test"]) == 6


def test_a_nan_loss_stops_with_the_last_checkpoint_intact(data, tmp_path, monkeypatch):
    interrupt_at(monkeypatch, 5, lambda losses: {name: loss * torch.nan for name, loss in losses.items()})
    with pytest.raises(FewsightError, match=r"NaN.* at step 6\. The checkpoint from step 4 is intact"):
        fewsight.train("mlcn-conv4-cpu", data, tmp_path, overrides=QUICK)
    progress, tensors = CHECKPOINT_FORMAT.read(tmp_path / "checkpoint.safetensors")
    assert progress.step == 4 and all(tensor.isfinite().all() for tensor in tensors.values())


@pytest.mark.parametrize("recipe", CPU_RECIPES)
def test_a_diverging_run_leaves_a_usable_model(recipe, data, tmp_path):
    with pytest.raises(FewsightError, match="NaN"):
        fewsight.train(recipe, data, tmp_path, overrides=QUICK | {"optimizer.learning_rate": 1e30})
    assert all(tensor.isfinite().all() for tensor in fewsight.load_model(tmp_path).state_dict().values())


def test_nothing_is_overwritten(data, run, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    for out, cause in (
        (run, "already holds a run"),
        (tmp_path, "not empty"),
        (tmp_path / "thesis.txt", "is a file"),
    ):
        with pytest.raises(FewsightError, match=cause):
            fewsight.train("mlcn-conv4-cpu", data, out, overrides=QUICK)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]


def test_two_processes_cannot_share_a_run(data, run):
    folder = RunFolder(run)
    with (
        folder.claimed(folder.earlier_record(True), new=False),
        pytest.raises(FewsightError, match="another process"),
    ):
        fewsight.train("mlcn-conv4-cpu", data, run, resume=True)


def test_resuming_refuses_other_settings_seed_or_data(data, run, tmp_path):
    with pytest.raises(FewsightError, match=r"train\.steps was 12 and is now 20"):
        fewsight.train("mlcn-conv4-cpu", data, run, overrides={"train.steps": 20}, resume=True)
    with pytest.raises(FewsightError, match="seed was 0 and is now 5"):
        fewsight.train("mlcn-conv4-cpu", data, run, seed=5, resume=True)
    shutil.copytree(data, tmp_path / "data")
    Image.fromarray(pattern(0, 99)).save(tmp_path / "data/train/class00/00.png")
    with pytest.raises(FewsightError, match="the train images"):
        fewsight.train("mlcn-conv4-cpu", tmp_path / "data", run, resume=True)


def test_a_recipe_without_a_loss_is_refused(data, tmp_path):
    off = {f"head.{branch}_correlation": False for branch in ("self", "cross", "pattern")}
    fewsight.train("mlcn-conv4-cpu", data, tmp_path / "base", overrides=QUICK | off)
    assert history(tmp_path / "base")["history"][0]["losses"].keys() == {"base_batch"}
    nothing = off | {"train.base_batch": 0, "train.base_on_queries": False}
    with pytest.raises(FewsightError, match="no loss"):
        fewsight.train("mlcn-conv4-cpu", data, tmp_path / "none", overrides=QUICK | nothing)


def test_a_plain_folder_is_split_by_class_and_evaluated_by_the_record(tmp_path):
    plain = write_classes(tmp_path / "plain", range(16), images=6)

    def classes(name, seed, **overrides):
        fewsight.train("dn4-conv4-cpu", plain, tmp_path / name, seed=seed, overrides=QUICK | overrides)
        return json.loads((tmp_path / name / "run.json").read_text())["classes"]

    split = classes("a", 0)
    assert [len(split[name]) for name in ("train", "val", "test")] == [6, 5, 5]
    assert classes("b", 1) == split != classes("c", 0, **{"data.split_seed": 1})
    assert list(fewsight.evaluate(tmp_path / "a", plain, queries=2, episodes=20).class_accuracy) == split["test"]
    unseen = write_classes(tmp_path / "unseen", range(30, 37), images=6)
    assert len(fewsight.evaluate(tmp_path / "a", unseen, queries=2, episodes=20).class_accuracy) == 7


def test_bfloat16_trains_and_keeps_float32_weights(data, tmp_path):
    fewsight.train("qpn-conv4-cpu", data, tmp_path, overrides=QUICK, precision="bfloat16")
    low, full = (fewsight.evaluate(tmp_path, data, episodes=20, precision=p) for p in ("bfloat16", "float32"))
    assert low.precision == "bfloat16" and low.accuracy == pytest.approx(full.accuracy, abs=3)
    assert {p.dtype for p in fewsight.load_model(tmp_path).parameters()} == {torch.float32}


def test_schedules_follow_the_number_of_steps():
    halving = Optimizer(schedule="steps", milestones=(0.2, 0.4), learning_rate=1)
    assert [learning_rate(halving, step, 250_000) for step in (49_999, 50_000, 100_000)] == [1, 0.5, 0.25]
    cosine = Optimizer(learning_rate=1, warmup=0.1)
    assert [learning_rate(cosine, step, 100) for step in (0, 50, 99)] == pytest.approx([0.1, 0.5, 0], abs=1e-3)


def test_a_time_limit_leaves_a_run_that_resumes(data, run, tmp_path):
    assert fewsight.train("mlcn-conv4-cpu", data, tmp_path, overrides=QUICK, minutes=1e-9).steps == 1
    fewsight.train("mlcn-conv4-cpu", data, tmp_path, resume=True)
    assert same_run(run, tmp_path)


def test_a_run_resumes_after_its_built_in_recipe_has_changed(data, run, tmp_path, monkeypatch):
    fewsight.train("mlcn-conv4-cpu", data, tmp_path, overrides=QUICK, minutes=1e-9)
    recipes = built_in_recipes() | {"mlcn-conv4-cpu": built_in_recipes()["mlcn-conv4-tuned"]}
    monkeypatch.setattr("fewsight.core.recipe_files.built_in_recipes", lambda: recipes)
    fewsight.train("mlcn-conv4-cpu", data, tmp_path, resume=True)
    assert same_run(run, tmp_path)


def test_a_stage_can_have_its_own_augmentation(data, tmp_path):
    short = QUICK | {"train.steps": 2, "train.validate_every": 0}
    for name, change in (("plain", {}), ("all", {"augment.erase": 1}), ("stage", {"stages.0.augment.erase": 1})):
        fewsight.train("mlcn-conv4-cpu", data, tmp_path / name, overrides=short | change)
    assert same_run(tmp_path / "all", tmp_path / "stage") and not same_run(tmp_path / "plain", tmp_path / "stage")
    with pytest.raises(FewsightError, match=r"stages\.0\.augment\.erse: there is no such key"):
        fewsight.train("mlcn-conv4-cpu", data, tmp_path / "wrong", overrides={"stages.0.augment.erse": 1})
