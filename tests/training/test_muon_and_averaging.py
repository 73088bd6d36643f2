"""Muon, weight averaging, centring on the base mean, and the two heads together."""

import pytest
import torch

import fewsight
from fewsight import Features
from fewsight.core.device import Runtime
from fewsight.data.decoded import decode_classes
from fewsight.data.folders import list_classes
from fewsight.training.optimizer import Muon, WeightAverage, orthogonalised
from fewsight.training.run_folder import RunFolder
from tests.helpers.heads import make
from tests.helpers.runs import QUICK, crash, interrupt_at, same_run

EVERYTHING = QUICK | {"optimizer.name": "muon", "train.averaging": 0.8, "head.centring": "base"}


@pytest.mark.parametrize("shape", [(8, 72), (40, 9)])
def test_orthogonalising_keeps_the_singular_vectors_and_evens_their_values(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    values = torch.logspace(2, 0, min(shape))
    seen = left.T @ orthogonalised(left * values @ right) @ right.T
    torch.testing.assert_close(seen, seen.diagonal().diag(), atol=1e-3, rtol=0)
    assert seen.diagonal().min() > 0.65 and seen.diagonal().max() < 1.25


def test_muon_moves_a_convolution_as_torchs_moves_its_matrix_and_leaves_the_rest_to_adamw():
    torch.manual_seed(0)
    start = [torch.randn(8, 4, 3, 3), torch.randn(8, 3, 3, 3), torch.randn(8)]
    ours, theirs = [w.clone() for w in start], [start[0].flatten(1).clone(), start[1].clone(), start[2].clone()]
    shared = {"lr": 0.1, "weight_decay": 0.1}
    optimizers = [
        Muon([{"params": ours}], Runtime.choose("cpu", "float32"), **shared),
        torch.optim.Muon(theirs[:1], momentum=0.9, adjust_lr_fn="match_rms_adamw", **shared),
        torch.optim.AdamW(theirs[1:], **shared),
    ]
    for _ in range(3):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.view_as(b).clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours[0].flatten(1), theirs[0], atol=5e-3, rtol=0)  # torch's works in bfloat16
    torch.testing.assert_close(ours[1:], theirs[1:])


def test_the_average_is_a_plain_mean_and_then_decays():
    model = torch.nn.Linear(1, 1, bias=False)
    average, means = WeightAverage(model, 0.6), []
    for step, value in ((1, 99), (1, 2), (2, 4), (3, 8)):
        model.weight.data.fill_(value)
        average.update(step)
        with average.applied():
            means.append(model.weight.item())
        assert model.weight.item() == value
    assert means == pytest.approx([99, 2, 3, 0.6 * 3 + 0.4 * 8])


def test_the_average_is_kept_and_leaves_training_alone(data, tmp_path):
    for decay in (0, 0.8):
        overrides = QUICK | {"train.averaging": decay, "train.validate_every": 0}
        fewsight.train("mlcn-conv4-cpu", data, tmp_path / str(decay), overrides=overrides)
    plain, averaged = (RunFolder(tmp_path / name).load()[1] for name in ("0", "0.8"))
    torch.testing.assert_close(plain["latest"], averaged["latest"], rtol=0, atol=0)
    torch.testing.assert_close(averaged["best"], averaged["average"], rtol=0, atol=0)
    assert not all(torch.equal(weight, plain["best"][name]) for name, weight in averaged["best"].items())


def test_a_run_with_all_of_them_resumes_exactly_and_is_centred_on_its_base_classes(data, tmp_path, monkeypatch):
    fewsight.train("mlcnqpn-conv4-cpu", data, tmp_path / "whole", overrides=EVERYTHING)
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        interrupt_at(patch, 7, crash)
        fewsight.train("mlcnqpn-conv4-cpu", data, tmp_path / "broken", overrides=EVERYTHING)
    fewsight.train("mlcnqpn-conv4-cpu", data, tmp_path / "broken", resume=True)
    assert same_run(tmp_path / "whole", tmp_path / "broken")

    model = fewsight.load_model(tmp_path / "whole")
    images = decode_classes(list_classes(data / "train"), model.encoder.preprocessing)
    mean = model.encoder(images.take(torch.arange(len(images.labels)))).descriptors.mean((0, 1))
    torch.testing.assert_close(model.head.mlcn.centre, mean, atol=0.01 * mean.abs().max().item(), rtol=0)


def test_the_joint_score_is_the_sum_of_the_two_heads():
    joint, mlcn, qpn = make("mlcnqpn", 4, 16, qpn_scale=0.5), make("mlcn", 4, 16), make("qpn", 4, 16)
    qpn.load_state_dict(joint.qpn.state_dict())
    grid, mask = torch.rand(10, 16, 4, 4).double(), torch.tensor([[[True, True], [True, False], [True, True]]])

    def scores(head):
        embedded = head.embed(Features(grid.mean((2, 3)), grid))
        return head(embedded[:6].unflatten(0, (1, 3, 2)), mask, embedded[None, 6:])

    torch.testing.assert_close(scores(joint), scores(mlcn) + 0.5 * scores(qpn))
