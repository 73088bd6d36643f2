"""What the estimator says about each image."""

from collections.abc import Iterable
from typing import Any, Literal, overload

import numpy as np

from fewsight.classifier.fitted import Prediction
from fewsight.classifier.inputs import as_photos
from fewsight.classifier.labels import plain_labels, resolve_labels
from fewsight.classifier.panel import joint_vector
from fewsight.core.errors import FewsightError
from fewsight.data.images import ImageError, all_readable
from fewsight.estimator.arguments import Images, one_of, paired
from fewsight.estimator.state import FittedState
from fewsight.explain.explain import explain_photo
from fewsight.explain.explanation import Explanation


class Answering(FittedState):
    """The methods that give one result for each image."""

    @overload
    def classify(self, images: Images, *, skip_unreadable: Literal[False] = False) -> list[Prediction]: ...

    @overload
    def classify(self, images: Images, *, skip_unreadable: bool) -> list[Prediction | ImageError]: ...

    def classify(self, images: Images, *, skip_unreadable: bool = False) -> list[Any]:
        """Give each image's best class, its probability and whether the image is unknown, from one pass.

        Args:
            images: The images to classify. No answer depends on the other images.
            skip_unreadable: Put an ``ImageError``, with its ``name`` and ``cause``, in the place of each image that
                cannot be read. Without it, one error names them all.

        Returns:
            A ``Prediction`` for each image, in order.

        Example:
            ```python
            for answer in classifier.classify(["a.jpg", "b.jpg"]):
                print("unknown" if answer.unknown else answer.label, answer.probability)
            ```
        """
        outcomes = list(self._fitted.classify(as_photos(images), self._choices().rejection_rate))
        return outcomes if skip_unreadable else all_readable(outcomes)

    def predict(self, images: Images | None = None, *, X: Images | None = None) -> np.ndarray:
        """Give each image's best class, also for an image that ``classify`` flags as unknown.

        Args:
            images: The images to classify.
            X: Another name for ``images``.

        Returns:
            The labels, of shape [images].
        """
        return self.classes_[self.predict_proba(images, X=X).argmax(1)]

    def predict_proba(self, images: Images | None = None, *, X: Images | None = None) -> np.ndarray:
        """Give each image's probability of each class.

        Args:
            images: The images to classify.
            X: Another name for ``images``.

        Returns:
            The probabilities, of shape [images, classes], with the columns in the order of ``classes_``.
        """
        answers = self.classify(one_of(images, X, "images"))
        return np.array([answer.probabilities for answer in answers]).reshape(-1, len(self.classes_))

    def score(
        self,
        images: Images | None = None,
        labels: Iterable[Any] | None = None,
        sample_weight: Any = None,
        *,
        X: Images | None = None,
        y: Iterable[Any] | None = None,
    ) -> float:
        """Measure the accuracy on labelled images. Unlike scikit-learn's own, this takes labels of any type.

        Args:
            images: Images that the classifier was not fitted on.
            labels: Their true classes.
            sample_weight: How much each image counts.
            X: Another name for ``images``.
            y: Another name for ``labels``.

        Returns:
            The share of right answers, from 0 to 1. With one class, an answer is right if it flags an image of
            any other class, or passes one of its own.
        """
        photos, given = paired(one_of(images, X, "images"), one_of(labels, y, "labels"))
        answers, truth = self.classify([photo.image for photo in photos]), resolve_labels(given, self._fitted.classes)
        one_class = self._fitted.choices.one_class
        right = [(a.label == label) != (one_class and a.unknown) for a, label in zip(answers, truth, strict=True)]
        return float(np.average(right, weights=sample_weight))

    def transform(self, images: Images | None = None, *, X: Images | None = None) -> np.ndarray:
        """Give each image's vector, for clustering, search or another model. The labels have no part in it.

        Args:
            images: The images to embed. They are seen in the framing that the fit chose.
            X: Another name for ``images``.

        Returns:
            Float32 vectors of length 1, of shape [images, channels]: the backbone's pooled vector, or those of several
            backbones side by side. The dot product of two is their cosine.

        Example:
            ```python
            vectors = classifier.transform(["a.jpg", "b.jpg"])
            print(vectors[0] @ vectors[1])
            ```
        """
        fitted, photos = self._fitted, as_photos(one_of(images, X, "images"))
        if not photos:
            raise FewsightError("There are no images to transform.")
        vectors = [
            outcome if isinstance(outcome, ImageError) else joint_vector(embeddings, len(fitted.sources)).numpy()
            for outcome, embeddings in fitted.classify_and_embed(photos, rejection_rate=0)
        ]
        return np.stack(all_readable(vectors))

    def explain(self, images: Images, label: Any = None) -> list[Explanation]:
        """Show why: each image's top classes, the labelled photos that decided it, and a heat map.

        Args:
            images: The images to explain.
            label: Show what speaks for this class, whether or not it is the answer.

        Returns:
            An ``Explanation`` for each image.

        Example:
            ```python
            (explanation,) = classifier.explain(["new.jpg"])
            explanation.overlay().save("why.png")
            ```
        """
        fitted, asked = self._current(), None if label is None else plain_labels([label])[0]
        return [explain_photo(fitted, photo, asked) for photo in as_photos(images)]
