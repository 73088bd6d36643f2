"""The classifier as a scikit-learn estimator."""

import os
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self, overload

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from fewsight.classifier.editor import Editor, fit_classifier, save_classifier
from fewsight.classifier.edits import AddPhotos, AddUnlabelled, Describe, EmbedBackbone, KeepThumbnails, edits_in_order
from fewsight.classifier.file import header_of, read_classifier
from fewsight.classifier.findings import Findings
from fewsight.classifier.fitted import Choices, Fitted, Prediction
from fewsight.classifier.fitting import with_choices
from fewsight.classifier.gallery import SupportPhoto
from fewsight.classifier.inputs import ImageLike, Photo, as_photos
from fewsight.classifier.labels import class_array, plain_labels, resolve_labels
from fewsight.classifier.presets import choose_backbones
from fewsight.config.checking import check
from fewsight.core.defaults import DEFAULT_BACKBONE
from fewsight.core.errors import FewsightError, counted
from fewsight.data.images import ImageError, all_readable
from fewsight.explain.explain import explain_photo
from fewsight.explain.explanation import Explanation
from fewsight.export.export import export_onnx
from fewsight.runtime.device import Runtime

Images = Iterable[ImageLike]


class FewShotClassifier(ClassifierMixin, BaseEstimator):
    """An image classifier from a few labelled photos a class.

    An image is a path, a file's bytes, a PIL image or an array. A label is any hashable value but None and NaN.
    The class follows scikit-learn's conventions, so ``clone``, ``cross_val_score`` and ``GridSearchCV`` work, and
    ``X`` and ``y`` are other names for ``images`` and ``labels``.

    Args:
        backbone: ``hf:ID``, ``timm:NAME``, a folder of weights, a run folder or a shipped model; or a list
            of those, which are weighed by cross-validation.
        preset: "fast", "default" or "best", in place of naming backbones.
        head: "auto" weighs several kinds of evidence by cross-validation; or "probe", or a registered method.
        rejection_rate: The share of photos of known classes that may be flagged unknown. It can be changed
            after fitting.
        framing: Look at the "whole" photo or its "centre"; "auto" embeds both and chooses.
        thumbnails: Keep a small copy of each photo, for explanations and reports. It can be turned off after
            fitting; they are then left out of the file.
        one_class: Learn from good photos only, and flag as unknown a photo that has something new in it.
        device: "auto", "cpu", "mps", "cuda" or "cuda:N".
        precision: The backbone's: "auto", "float32" or "bfloat16".

    Example:
        ```python
        from pathlib import Path

        from fewsight import FewShotClassifier

        paths = sorted(Path("photos").glob("*/*.jpg"))
        classifier = FewShotClassifier().fit(paths, [path.parent.name for path in paths])
        print(classifier.findings_.accuracy, classifier.predict(["new.jpg"]))
        classifier.save("parts.fewsight")
        ```
    """

    def __init__(
        self,
        backbone: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = DEFAULT_BACKBONE,
        *,
        preset: str | None = None,
        head: str = "auto",
        rejection_rate: float = 0.05,
        framing: str = "auto",
        thumbnails: bool = True,
        one_class: bool = False,
        device: str = "auto",
        precision: str = "auto",
    ) -> None:
        self.backbone = backbone
        self.preset = preset
        self.head = head
        self.rejection_rate = rejection_rate
        self.framing = framing
        self.thumbnails = thumbnails
        self.one_class = one_class
        self.device = device
        self.precision = precision

    def fit(
        self,
        images: Images | None = None,
        labels: Iterable[Any] | None = None,
        *,
        descriptions: Mapping[Any, str] | None = None,
        unlabelled: Images = (),
        skip_unreadable: bool = False,
        X: Images | None = None,
        y: Iterable[Any] | None = None,
    ) -> Self:
        """Learn the classes from labelled images, and estimate the accuracy by cross-validation.

        Args:
            images: The labelled images. One for each of two classes is enough, and five is a good start.
            labels: Each image's class.
            descriptions: Words for some classes, by label, to be read in place of their names. A class that has
                them needs no image. With the default backbone and no preset, they bring in SigLIP 2 instead.
            unlabelled: Images without labels to learn from. Later answers still depend on one image at a time.
            skip_unreadable: Go on without the images that cannot be read, and name each in a warning.
            X: Another name for ``images``.
            y: Another name for ``labels``.

        Returns:
            This classifier.

        Raises:
            FewsightError: There are fewer than two classes, or images cannot be read. The message names them all.

        Example:
            ```python
            classifier = FewShotClassifier().fit(["a.jpg", "b.jpg"], ["bolt", "nut"])
            from_words = FewShotClassifier().fit(descriptions={"bolt": "a steel bolt", "nut": "a hex nut"})
            ```
        """
        if descriptions and all(argument is None for argument in (images, labels, X, y)):
            images, labels = [], []
        photos = AddPhotos(*_paired(_one_of(images, X, "images"), _one_of(labels, y, "labels")), skip_unreadable)
        backbones = choose_backbones(self._named_backbones(), self.preset, describing=bool(descriptions))
        extras = _describing(descriptions), AddUnlabelled(as_photos(unlabelled), skip_unreadable)
        runtime = Runtime.choose(self.device, self.precision)
        self._editor = Editor(fit_classifier(backbones, self._choices(), photos, runtime, *extras))
        return self

    def update(
        self,
        images: Images = (),
        labels: Iterable[Any] = (),
        *,
        remove: Iterable[str | os.PathLike[str]] = (),
        remove_classes: Iterable[Hashable] = (),
        rename: Mapping[Any, Any] | None = None,
        move: Mapping[Any, Any] | None = None,
        add_classes: Iterable[Hashable] = (),
        descriptions: Mapping[Any, str] | None = None,
        unlabelled: Images = (),
        skip_unreadable: bool = False,
    ) -> Self:
        """Remove, rename, move and add, in that order, as one change. If anything fails, nothing is changed.

        Only new images are embedded. A rename alone fits nothing again, unless the backbone reads names.

        Args:
            images: Images to add. One that the classifier has under another label is moved.
            labels: Their classes, new or not.
            remove: Photos to remove, by the name or id that ``photos_`` gives.
            remove_classes: Classes to remove, with their photos.
            rename: A new label for each class that is to be renamed.
            move: A label for each photo, by name or id, that is to change its class.
            add_classes: Classes to make. Each becomes a possible answer once it has a photo.
            descriptions: Words for classes, new or not, as in ``fit``.
            unlabelled: More images without labels to learn from.
            skip_unreadable: Go on without the images that cannot be read, and name each in a warning.

        Returns:
            This classifier.

        Example:
            ```python
            classifier.update(["washer.jpg"], ["washer"], rename={"nut": "hex nut"}, move={"bolt/3.jpg": "screw"})
            ```
        """
        if any(isinstance(names, str) for names in (remove, remove_classes, add_classes)):
            raise FewsightError("remove, remove_classes and add_classes take lists, not one string.")
        rename, move = rename or {}, move or {}
        edits = edits_in_order(
            remove=[os.fspath(photo) for photo in remove],
            remove_classes=plain_labels(remove_classes),
            rename=zip(plain_labels(rename.keys()), plain_labels(rename.values()), strict=True),
            move=zip(map(os.fspath, move), plain_labels(move.values()), strict=True),
            add_classes=plain_labels(add_classes),
            add=AddPhotos(*_paired(images, labels, {photo.name for photo in self.photos_}), skip_unreadable),
            describe=_describing(descriptions),
            add_unlabelled=AddUnlabelled(as_photos(unlabelled), skip_unreadable),
        )
        self._editor.edit([KeepThumbnails(self._choices().thumbnails), *edits])
        return self

    def undo(self) -> Self:
        """Undo the last ``update``. The last 50 since ``fit`` or ``load`` can be undone.

        Returns:
            This classifier.

        Example:
            ```python
            classifier.update(remove_classes=["nut"]).undo()
            ```
        """
        check_is_fitted(self)
        self._editor.undo()
        return self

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
        answers = self.classify(_one_of(images, X, "images"))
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
            The share of right answers, from 0 to 1.
        """
        photos, given = _paired(_one_of(images, X, "images"), _one_of(labels, y, "labels"))
        answers, truth = self.classify([photo.image for photo in photos]), resolve_labels(given, self._fitted.classes)
        right = [answer.label == label for answer, label in zip(answers, truth, strict=True)]
        return float(np.average(right, weights=sample_weight))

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

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the whole classifier as one ONNX file. This needs the ``onnx`` extra.

        Args:
            path: The ``.onnx`` file to write.
        """
        export_onnx(self._current(), Path(path))

    def write_report(self, path: str | os.PathLike[str]) -> None:
        """Write ``findings_`` as one HTML page, with the photos.

        Args:
            path: The ``.html`` file to write.
        """
        from fewsight.report.classifier import write_classifier_report  # matplotlib is slow to import

        fitted = self._current()
        write_classifier_report(Path(path), header_of(fitted), fitted.gallery)

    def save(self, path: str | os.PathLike[str], *, embed_backbone: bool = False) -> None:
        """Write the classifier as the file that the commands and the server use.

        Args:
            path: The ``.fewsight`` file to write. A classifier that is there is replaced whole.
            embed_backbone: Put a backbone from the hub into the file, which then opens with no network.
        """
        editor = Editor(self._current())
        save_classifier(Path(path), editor.edit([EmbedBackbone()] if embed_backbone else []).fitted)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, device: str = "auto", precision: str = "auto") -> Self:
        """Open a classifier's file. This runs no code from it.

        Args:
            path: A file from ``save``, ``fewsight fit`` or the server.
            device: As for a new classifier.
            precision: As for a new classifier.

        Returns:
            A fitted classifier, with the parameters that the file was fitted with.

        Example:
            ```python
            classifier = FewShotClassifier.load("parts.fewsight")
            ```
        """
        fitted = read_classifier(Path(path), Runtime.choose(device, precision))
        backbone = [source.name for source in fitted.sources] if fitted.sources[1:] else fitted.source.name
        classifier = cls(backbone, **fitted.choices.model_dump(), device=device, precision=precision)
        classifier._editor = Editor(fitted)
        return classifier

    @property
    def classes_(self) -> np.ndarray:
        """The labels that can be an answer, sorted."""
        return class_array(self._fitted.classes)

    @property
    def photos_(self) -> list[SupportPhoto]:
        """The ``name``, ``label`` and ``id`` of each labelled photo."""
        return list(self._fitted.gallery.entries)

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

    def _named_backbones(self) -> list[str]:
        """Empty if the parameter is at its default."""
        if not isinstance(self.backbone, str | os.PathLike):
            return [os.fspath(name) for name in self.backbone]
        return [] if self.backbone == DEFAULT_BACKBONE else [os.fspath(self.backbone)]

    def _choices(self) -> Choices:
        return check(Choices, {name: getattr(self, name) for name in Choices.model_fields})


def _describing(descriptions: Mapping[Any, str] | None) -> Describe:
    descriptions = descriptions or {}
    return Describe(list(zip(plain_labels(descriptions.keys()), descriptions.values(), strict=True)))


def _one_of(value: Iterable[Any] | None, alias: Iterable[Any] | None, name: str) -> Iterable[Any]:
    """An argument that may come under our name or scikit-learn's."""
    given = [argument for argument in (value, alias) if argument is not None]
    if len(given) != 1:
        raise TypeError(f"Expected the {name} once, but got them {len(given)} times.")
    return given[0]


def _paired(images: Images, labels: Iterable[Any], taken: Container[str] = ()) -> tuple[list[Photo], list[Any]]:
    photos, plain = as_photos(images, taken), plain_labels(labels)
    if len(photos) != len(plain):
        raise FewsightError(f"Got {counted(len(photos), 'image')} but {counted(len(plain), 'label')}.")
    return photos, plain
