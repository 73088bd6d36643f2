"""The linear probe."""

import warnings

import torch
from torch import Tensor

from fewsight.classifier.experts.base import Expert
from fewsight.heads import State
from fewsight.ops.vectors import unit

_MOST_PHOTOS_TIMES_CLASSES = 2_500_000  # its cost grows with this product, the others' with the photos alone


class Probe(Expert):
    """Logistic regression with C = 100 on the unit pooled vector."""

    name = "probe"

    def __init__(self, alone: bool = False) -> None:
        self.alone = alone
        self.weight, self.prior_std = (1.0, None) if alone else (0.3, 0.25)

    def worth_fitting(self, photos: int, classes: int) -> bool:
        return self.alone or photos * classes <= _MOST_PHOTOS_TIMES_CLASSES

    def fit(self, support: Tensor, labels: Tensor, classes: int) -> State:
        return self._solve(support, labels, classes)

    def amend(self, state: State, support: Tensor, labels: Tensor, places: Tensor) -> State:
        """The solver starts from the unchanged classes' weights."""
        start = torch.cat([state["weights"], state["bias"][:, None]], dim=1)[places] * (places >= 0)[:, None]
        return self._solve(support, labels, len(places), start if len(places) > 2 else None)

    def _solve(self, support: Tensor, labels: Tensor, classes: int, start: Tensor | None = None) -> State:
        """``start`` [N, C + 1] has each class's weights, then its bias."""
        from sklearn.linear_model import LogisticRegression  # slow to import, and predicting does without it

        # Balanced, because how many photos someone took says little about how common the class is.
        model = LogisticRegression(C=100, class_weight="balanced", max_iter=300, warm_start=start is not None)
        if start is not None:
            model.coef_, model.intercept_ = start[:, :-1].numpy(), start[:, -1].numpy()
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # few photos a class is the point
            model.fit(unit(support[:, 0].float()).numpy(), labels.numpy())
        weights, bias = torch.from_numpy(model.coef_).float(), torch.from_numpy(model.intercept_).float()
        if classes == 2:
            weights, bias = torch.cat([-weights, weights]) / 2, torch.cat([-bias, bias]) / 2
        return {"weights": weights, "bias": bias}

    def score(self, state: State, queries: Tensor, lead: Tensor) -> Tensor:
        return unit(queries) @ state["weights"].T + state["bias"]
