"""Why an image cannot be used."""

from pathlib import Path

from fewsight.core.errors import FewsightError


class ImageError(FewsightError):
    """An image that cannot be used. It has the image's ``name`` and the ``cause``.

    Example:
        ```python
        for answer in classifier.classify(paths, skip_unreadable=True):
            print(answer.cause if isinstance(answer, fewsight.ImageError) else answer.label)
        ```
    """

    def __init__(self, name: str | Path, cause: str) -> None:
        super().__init__(f"{name}: {cause}.")
        self.name, self.cause = name, cause

    def __reduce__(self) -> tuple[type, tuple[str | Path, str]]:
        return type(self), (self.name, self.cause)  # scikit-learn's workers send errors back by pickle


class ImageTooLarge(ImageError):
    """An image over ``MAX_PIXELS``."""
