import numpy as np
import torch
from torch.testing import assert_close

from fewsight import FeatureShape
from fewsight.methods import HEADS

N, K, Q, D = 4, 3, 8, 10
MASK = torch.ones(1, N, K, dtype=torch.bool)
LABELS = np.arange(N).repeat(K)
TARGETS = torch.arange(Q)[None] % N


def make(name, side=1, channels=D, **settings):
    torch.manual_seed(0)
    return HEADS[name](FeatureShape(channels, side, side), HEADS[name].Settings(**settings)).double().eval()


NAMING = sorted(name for name in HEADS if issubclass(HEADS[name], HEADS["zeroshot"]))
TRAINABLE = sorted(HEADS.keys() - NAMING)


def episode(*embedding, shots=K):
    """Support [1, N, shots, *F] and queries [1, Q, *F], loosely grouped by class."""
    random, shape = torch.Generator().manual_seed(1), embedding or (D,)
    centres, shown, asked = (torch.randn(*n, *shape, generator=random).double() for n in ((N,), (N, shots), (Q,)))
    return (centres[:, None] + shown)[None], (centres[TARGETS[0]] + asked)[None]


def scores(head, support, queries):
    with torch.no_grad():
        return head(support, torch.ones(support.shape[:3], dtype=torch.bool), queries)[0].numpy()


def rows(values):
    return values.detach().flatten(0, -2).numpy()


def same(a, b, tolerance=1e-7):
    a, b = (torch.as_tensor(x.detach() if torch.is_tensor(x) else np.array(x)).double() for x in (a, b))
    assert_close(a, b, rtol=tolerance, atol=tolerance)


def zero(*modules):
    for module in modules:
        for weight in module.parameters():
            weight.data.zero_()
