"""What a classifier answers, whether torch or onnxruntime runs it."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Prediction:
    """A classifier's answer for one image.

    Attributes:
        label: The most probable class. It is given even when the image is ``unknown``.
        probability: That class's probability, from 0 to 1.
        unknown: Whether the image looks like none of the labelled photos. With one class, whether it has a defect.
        probabilities: Every class's probability, in the order of the classifier's ``classes_``.
        novelty: The number behind ``unknown``, from 0 up: higher is more unusual. Compare it within one classifier.

    Example:
        ```python
        (answer,) = classifier.classify(["new.jpg"])
        if answer.unknown or answer.probability < 0.8:
            print("Ask a person.")
        else:
            print(answer.label)
        ```
    """

    label: Any
    probability: float
    unknown: bool
    probabilities: np.ndarray
    novelty: float = 0.0
