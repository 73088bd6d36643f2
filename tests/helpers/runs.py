"""Short training runs: their settings, interrupting them, and comparing them."""

import json

import torch
from safetensors.torch import load_file

from fewsight.training.objective import Objective

QUICK = {
    "data.image_size": 16,
    "backbone.width": 8,
    "train.steps": 12,
    "train.shots": 1,
    "train.queries": 3,
    "train.base_batch": 8,
    "train.validate_every": 4,
    "train.validation_episodes": 10,
    "train.checkpoint_every": 2,
}


# Heads whose default solvers run for hundreds of steps.
FEW_ROUNDS = {
    **{name: {"passes": 3} for name in ("baseline", "baselinepp", "s2m2", "deepemd")},
    **{name: {"steps": 2, "test_steps": 2} for name in ("maml", "l2f")},
    **{name: {"steps": 10} for name in ("alphatim", "lpplusplus", "mixtfsl")},
    "ptmap": {"rounds": 1},
    "tim": {"steps": 10, "rounds": 10},
}


def same_tensors(first, second):
    a, b = load_file(first), load_file(second)
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def interrupt_at(monkeypatch, at, action):
    """Run ``action`` on the losses of step ``at``."""
    forward = Objective.forward

    def interrupted(self, step):
        losses = forward(self, step)
        return (action(losses) or losses) if step == at else losses

    monkeypatch.setattr(Objective, "forward", interrupted)


def crash(_):
    raise MemoryError


def history(folder):
    return json.loads((folder / "history.json").read_text())


def same_run(a, b):
    return all(same_tensors(a / name, b / name) for name in ("model.safetensors", "checkpoint.safetensors"))
