"""What a fitted estimator holds."""

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fewsight.classifier.editor import Editor
from fewsight.classifier.findings import Findings
from fewsight.classifier.fitted import Fitted
from fewsight.classifier.fitting import with_choices
from fewsight.classifier.gallery import SupportPhoto
from fewsight.classifier.header import Choices
from fewsight.classifier.labels import class_array
from fewsight.config.checking import check


class FittedState:
    """The fit, and what can be read from it."""

    _editor: Editor

    @property
    def classes_(self) -> np.ndarray:
        """The labels that can be an answer, sorted."""
        return class_array(self._fitted.classes)

    @property
    def photos_(self) -> list[SupportPhoto]:
        """The ``name``, ``label`` and ``id`` of each labelled photo."""
        return list(self._fitted.gallery.entries)

    @property
    def negatives_(self) -> list[SupportPhoto]:
        """The ``name`` and ``id`` of each photo that belongs to no class."""
        return list(self._fitted.negatives.entries)

    @property
    def threshold_(self) -> float:
        """The ``novelty`` above which an image is unknown, at the present ``rejection_rate``; infinite if none is."""
        return self._fitted.threshold(self._choices().rejection_rate)

    @property
    def findings_(self) -> Findings:
        """Cross-validated accuracy, untested and weak classes, confusions, copies and likely mislabelled photos."""
        return self._fitted.findings

    @property
    def calibrated_(self) -> bool:
        """False if no class has two different photos: probabilities then only rank the classes."""
        return self._fitted.calibrated

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_editor")

    @property
    def _fitted(self) -> Fitted:
        check_is_fitted(self)
        return self._editor.now.fitted

    def _current(self) -> Fitted:
        """The fit, with today's values of the parameters that can be changed after it."""
        asked = self._choices()
        return with_choices(self._fitted, asked.rejection_rate, asked.thumbnails)

    def _choices(self) -> Choices:
        return check(Choices, {name: getattr(self, name) for name in Choices.model_fields})
