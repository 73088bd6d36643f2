"""The classifier as a scikit-learn estimator."""

from fewsight.estimator.classifier import FewShotClassifier

__all__ = ["FewShotClassifier"]
