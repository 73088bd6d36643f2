import json
import shutil
import subprocess
import sys

import pytest

import fewsight
from tests.helpers.commands import command, set_options
from tests.helpers.images import write_classes
from tests.helpers.runs import QUICK
from tests.helpers.stored import FORMATS


def test_help_does_not_import_torch():
    code = "import sys, fewsight.cli; sys.exit('torch' in sys.modules or 'numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("words", [["list", "models"], ["inspect", FORMATS / "v2/negatives.fewsight"]])
def test_a_command_that_reads_only_headers_does_not_import_torch(words):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "fewsight", *words], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "fewsight.cli" in imported and "torch" not in imported


def test_every_public_name_imports():
    assert all(getattr(fewsight, name) for name in fewsight.__all__)


def test_train_then_evaluate(capsys, data, tmp_path):
    trained = command(capsys, "train", "qpn-conv4-cpu", "--data", data, "--out", tmp_path, *set_options(QUICK))
    assert trained.status == 0 and "12 steps" in trained.out
    assert all(word in trained.err for word in ("loss", "left", "validation"))
    words = ["evaluate", tmp_path, "--data", data, "--ways", 3, "--shots", 2, "--episodes", 10]
    result = json.loads(command(capsys, *words, "--json").out)
    expected = {"ways": 3, "shots": 2, "queries": 15, "episodes": 10, "seed": 0, "transductive": False}
    assert result.items() >= expected.items() and result["fingerprint"]
    assert command(capsys, *words).out.startswith(f"{result['accuracy']:.2f}% ± {result['ci95']:.2f}")


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("methods", "qpn"),
        ("recipes", "mlcn-paper"),
        ("backbones", "resnet12"),
        ("datasets", "cifar-fs"),
        ("models", "dn4-conv4-cifar-fs"),
    ],
)
def test_list(capsys, kind, name):
    assert name in [row["name"] for row in json.loads(command(capsys, "list", kind, "--json").out)]
    assert name in command(capsys, "list", kind).out


def truncate(path):
    path.write_bytes(path.read_bytes()[:-200])


def keep(folder, count):
    for path in sorted(folder.iterdir())[count:]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()


BAD_DATA = {
    "missing": (shutil.rmtree, ["copy", "no such folder"]),
    "empty": (lambda root: keep(root, 0), ["copy", "empty"]),
    "one class": (
        lambda root: [keep(root / split, 1) for split in ("train", "test")],
        ["5 ways", "only 1 class"],
    ),
    "small class": (
        lambda root: [keep(root / name, 3) for name in ("train/class01", "test/class14")],
        ["'class", "has 3", "needs 4"],
    ),
    "truncated image": (
        lambda root: [truncate(root / name / "07.png") for name in ("train/class01", "test/class14")],
        ["07.png", "truncated"],
    ),
    "not an image": (
        lambda root: [(root / name / "x.jpg").write_text("<html>") for name in ("val/class09", "test/class14")],
        ["x.jpg", "not an image"],
    ),
}


@pytest.mark.parametrize("case", BAD_DATA)
def test_bad_data_stops_before_the_work(capsys, data, run, tmp_path, case):
    spoil, words = BAD_DATA[case]
    copy = shutil.copytree(data, tmp_path / "copy")
    spoil(copy)
    for outcome in (
        command(capsys, "train", "mlcn-conv4-cpu", "--data", copy, "--out", tmp_path / "run", *set_options(QUICK)),
        command(capsys, "evaluate", run, "--data", copy, "--queries", 3),
    ):
        assert outcome.status == 1 and not outcome.out and outcome.err.count("\n") == 1
        assert all(word in outcome.err for word in words), outcome.err
    assert not (tmp_path / "run").exists()


def test_a_folder_of_loose_images_or_without_validation_is_explained(capsys, data, tmp_path):
    write_classes(tmp_path / "data/train", range(5))
    for folder, words in (
        (data / "test/class13", "no class folders"),
        (tmp_path / "data", "validate_every=0"),
    ):
        outcome = command(capsys, "train", "mlcn-conv4-cpu", "--data", folder, "--out", tmp_path / "run")
        assert outcome.status == 1 and words in outcome.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train", "mlcn-conv4", "--out", "x"], "Did you mean 'mlcn-conv4-cpu'"),
        (["train", "mlcn-paper", "--out", "x", "--set", "train.step=1"], "Did you mean 'train.steps'"),
        (["train", "mlcn-paper", "--out", "x", "--seed", "-1"], "seed"),
        (["train", "mlcn-paper", "--out", "x", "--device", "tpu"], "no device 'tpu'"),
        (["evaluate", "mlcn-conv4-cifar-fs", "--ways", "1"], "--ways must be at least 2"),
        (["evaluate", "mlcn-conv4-cifar-fs", "--episodes", "1000000000"], "over the limit"),
        (["evaluate", "mlcn-conv4-cifar-fs", "--split", "tset"], "Did you mean 'test'"),
    ],
)
def test_a_wrong_call_exits_with_2(capsys, data, words, message):
    outcome = command(capsys, *words, "--data", data)
    assert outcome.status == 2 and message in outcome.err


def test_cut_off_files_are_named(capsys, data, run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    resume = ["train", "mlcn-conv4-cpu", "--out", copy, "--resume"]
    for name, words in (
        ("model.safetensors", ["evaluate", copy]),
        ("checkpoint.safetensors", resume),
        ("run.json", resume),
    ):
        truncate(copy / name)
        outcome = command(capsys, *words, "--data", data)
        assert outcome.status == 1 and f"{name}: the file is cut off" in outcome.err


def test_a_class_in_both_train_and_test_is_reported(capsys, data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "copy")
    (copy / "test/class13").rename(copy / "test/class02")
    trained = command(capsys, "train", "dn4-conv4-cpu", "--data", copy, "--out", tmp_path / "run", *set_options(QUICK))
    evaluated = command(capsys, "evaluate", tmp_path / "run", "--data", copy, "--episodes", 2)
    assert all(outcome.status == 0 and "(class02)" in outcome.err for outcome in (trained, evaluated))


def test_evaluating_does_not_wait_for_the_solvers_that_only_a_fit_needs():
    code = "import sys, fewsight.evaluation.evaluate; sys.exit('scipy.optimize' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
