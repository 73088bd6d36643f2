"""The estimator's arguments, as the library takes them."""

from collections.abc import Container, Iterable
from typing import Any

from fewsight.classifier.inputs import ImageLike, Photo, as_photos
from fewsight.classifier.labels import plain_labels
from fewsight.core.errors import FewsightError, counted

Images = Iterable[ImageLike]


def one_of(value: Iterable[Any] | None, alias: Iterable[Any] | None, name: str) -> Iterable[Any]:
    """An argument that may come under our name or scikit-learn's."""
    given = [argument for argument in (value, alias) if argument is not None]
    if len(given) != 1:
        raise TypeError(f"Expected the {name} once, but got them {len(given)} times.")
    return given[0]


def paired(
    images: Images, labels: Iterable[Any], taken: Container[str] = (), only: Any = None
) -> tuple[list[Photo], list[Any]]:
    """If there are no labels, all the images are of the class ``only``."""
    photos, plain = as_photos(images, taken), plain_labels(labels)
    if only is not None and not plain:
        return photos, [only] * len(photos)
    if len(photos) != len(plain):
        raise FewsightError(f"Got {counted(len(photos), 'image')} but {counted(len(plain), 'label')}.")
    return photos, plain
