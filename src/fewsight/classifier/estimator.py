"""The estimator's arguments, as the library takes them.

What a fitted estimator holds.

What the estimator says about each image.

What the estimator does with many photos at once: test on them, sort them, and choose some to label.

Making, changing and storing the estimator.
"""

import os
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self, overload

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fewsight.classifier.assess import assess, photos_to_test
from fewsight.classifier.assessment import Assessment
from fewsight.classifier.classifier import Editor, fit_classifier, save_classifier
from fewsight.classifier.edits import (
    AddNegatives,
    AddPhotos,
    AddUnlabelled,
    Describe,
    EmbedBackbone,
    KeepThumbnails,
    edits_in_order,
)
from fewsight.classifier.explain.explain import explain_photo
from fewsight.classifier.explain.explanation import Explanation
from fewsight.classifier.export.export import export_int8, export_onnx
from fewsight.classifier.export.samples import Int8Report
from fewsight.classifier.file import header_of, read_classifier
from fewsight.classifier.findings import Findings
from fewsight.classifier.header import ClassifierConfig
from fewsight.classifier.labels import class_array, plain_labels, resolve_labels
from fewsight.classifier.legacy import is_adapted
from fewsight.classifier.model import FittedModel, Prediction
from fewsight.classifier.multiclass.ensemble import joint_vector
from fewsight.classifier.multiclass.fitting import with_choices
from fewsight.classifier.photos import GOOD, ImageLike, Photo, SupportPhoto, as_photos, unlabelled_photos
from fewsight.classifier.presets import DEFAULT_BACKBONE, MAX_LOSS, choose_backbones
from fewsight.classifier.sorting.placing import Link
from fewsight.classifier.sorting.sort import Sorting, sort_photos
from fewsight.classifier.suggest import Suggestion, suggest_photos
from fewsight.core.device import Runtime
from fewsight.core.errors import FewsightError, counted, printable
from fewsight.core.html import check_page_destination
from fewsight.core.progress import log
from fewsight.core.settings import check
from fewsight.data.archives import is_archive
from fewsight.data.images import ImageError, all_readable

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
    def _fitted(self) -> FittedModel:
        check_is_fitted(self)
        return self._editor.now.fitted

    def _current(self) -> FittedModel:
        """The fit, with today's values of the parameters that can be changed after it."""
        asked = self._choices()
        return with_choices(self._fitted, asked.rejection_rate, asked.thumbnails)

    def _choices(self) -> ClassifierConfig:
        return check(ClassifierConfig, {name: getattr(self, name) for name in ClassifierConfig.model_fields})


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


PathLike = str | os.PathLike[str]


class Heaps(FittedState):
    """The methods behind ``fewsight test``, ``sort`` and ``suggest``."""

    def test(
        self,
        images: PathLike | Images,
        labels: Iterable[Any] | None = None,
        *,
        report: PathLike | None = None,
        good: Iterable[Any] = (),
        skip_unreadable: bool = False,
        cache: bool = True,
    ) -> Assessment:
        """Measure the classifier on labelled photos that it was not fitted on.

        Args:
            images: The images; or, without ``labels``, a folder of class folders, a label file or an archive.
            labels: Each image's true class. Classes that the classifier lacks count as strangers.
            report: An ``.html`` file to write, with the mistakes as pictures.
            good: For a one-class classifier, the labels of good photos besides its own. All others are defects.
            skip_unreadable: Go on without the images that cannot be read, and list them in the result.
            cache: Keep the embeddings of files on disk, so that each file is embedded only once.

        Returns:
            The accuracy with its interval, each class's precision and recall, the mistakes and more.

        Example:
            ```python
            result = classifier.test("held-back/", report="test.html")
            print(result.accuracy, result.untested)
            ```
        """
        fitted = self._current()
        if labels is not None:
            photos, truth = paired(images, labels)  # type: ignore[arg-type]
        elif isinstance(images, str | os.PathLike):
            photos, truth = photos_to_test(fitted, Path(images))
        else:
            raise FewsightError("Give each image's label, or name a folder of class folders or a label file.")
        if report:
            check_page_destination(Path(report))
        result = assess(fitted, photos, truth, good=plain_labels(good), skip_unreadable=skip_unreadable, cache=cache)
        if result.seen:
            log.warning(result.caution)
        if report:
            from fewsight.classifier.assessment_report import write_assessment_report  # matplotlib is slow to import

            write_assessment_report(Path(report), result, fitted, photos)
        return result

    def sort(
        self,
        paths: PathLike | Iterable[PathLike],
        out: PathLike,
        *,
        target_accuracy: float = 0.95,
        link: Link | None = None,
        dry_run: bool = False,
        cache: bool = True,
    ) -> Sorting:
        """Copy photos into class folders, ``_unsure`` and ``_unknown``. Nothing is moved or overwritten.

        Args:
            paths: Image files, and folders or archives to search for them.
            out: The folder to fill. A sort that was stopped goes on, and new photos are added.
            target_accuracy: The share of the photos in the class folders that should be right.
            link: "hard" or "symbolic", to make such links in place of copies.
            dry_run: Only work out where each photo would go.
            cache: Keep the embeddings on disk, so that each file is embedded only once.

        Returns:
            Where each photo went, and which could not be read.

        Example:
            ```python
            print(classifier.sort("heap/", "sorted/").counts)
            ```
        """
        named = _listed(paths)
        if not _are_paths(named):
            raise FewsightError("Only files can be sorted into folders. For images in memory, use classify.")
        options: dict[str, Any] = {"link": link, "dry_run": dry_run, "cache": cache}
        return sort_photos(self._current(), list(map(os.fspath, named)), Path(out), target_accuracy, **options)

    def suggest(
        self, images: PathLike | Images, count: int = 20, *, skip_unreadable: bool = False, cache: bool = True
    ) -> list[Suggestion]:
        """Choose the photos that are most worth labelling next: unsure, varied, and perhaps of new classes.

        Args:
            images: A folder or an archive, or a list of images.
            count: How many to choose. Photos that the classifier already has are never chosen.
            skip_unreadable: Go on without the images that cannot be read, and name each in a warning.
            cache: Keep the embeddings of files on disk, so that each file is embedded only once.

        Returns:
            The photos, the best first.

        Example:
            ```python
            for suggestion in classifier.suggest("heap/", count=10):
                print(suggestion.path, suggestion.guess, suggestion.reason)
            ```
        """
        named = _listed(images)
        searched = _are_paths(named) and any(path.is_dir() or is_archive(path) for path in map(Path, named))
        photos = unlabelled_photos(map(os.fspath, named)) if searched else as_photos(named)
        chosen, unreadable = suggest_photos(self._current(), photos, count, cache)
        if not skip_unreadable:
            all_readable(list(unreadable))
        for error in unreadable:
            log.warning(printable(f"Passed over {error}"))
        return chosen


def _listed(images: Any) -> list[Any]:
    return [images] if isinstance(images, str | os.PathLike) else [photo.image for photo in as_photos(images)]


def _are_paths(images: list[Any]) -> bool:
    return all(isinstance(image, str | os.PathLike) for image in images)


class FewShotClassifier(Answering, Heaps, ClassifierMixin, TransformerMixin, BaseEstimator):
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
        turns: Also learn from mirrored and turned copies of the photos, where those show that it is harmless.
            It helps with surfaces and parts, and takes three more passes through the backbone for each photo.
        fine_tune: Also train a copy of the first backbone on the photos, briefly and at a low rank. Check on
            other photos that it helps. It needs the ``fine-tune`` extra.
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
        turns: bool = False,
        fine_tune: bool = False,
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
        self.turns = turns
        self.fine_tune = fine_tune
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
        negatives: Images = (),
        skip_unreadable: bool = False,
        X: Images | None = None,
        y: Iterable[Any] | None = None,
    ) -> Self:
        """Learn the classes from labelled images, and estimate the accuracy by cross-validation.

        Args:
            images: The labelled images. One for each of two classes is enough, and five is a good start.
            labels: Each image's class. With ``one_class`` they can be left out, and the class is called "good".
            descriptions: Words for some classes, by label, to be read in place of their names. A class that has
                them needs no image. With the default backbone and no preset, they bring in SigLIP 2 instead.
            unlabelled: Images without labels to learn from. Later answers still depend on one image at a time.
            negatives: Images that belong to no class, or that show defects. Those like them are flagged unknown.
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
            inspector = FewShotClassifier(one_class=True).fit(Path("good").glob("*.jpg"))
            ```
        """
        if descriptions and all(argument is None for argument in (images, labels, X, y)):
            images, labels = [], []
        if self.one_class and labels is None and y is None:
            labels = ()
        only = GOOD if self.one_class else None
        photos = AddPhotos(
            *paired(one_of(images, X, "images"), one_of(labels, y, "labels"), only=only), skip_unreadable
        )
        backbones = choose_backbones(self._named_backbones(), self.preset, describing=bool(descriptions))
        extras = _describing(descriptions), AddUnlabelled(as_photos(unlabelled), skip_unreadable)
        strangers = AddNegatives(as_photos(negatives, {photo.name for photo in photos.photos}), skip_unreadable)
        runtime = Runtime.choose(self.device, self.precision)
        self._editor = Editor(fit_classifier(backbones, self._choices(), photos, runtime, *extras, strangers))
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
        negatives: Images = (),
        skip_unreadable: bool = False,
        refit: bool = False,
    ) -> Self:
        """Remove, rename, move and add, in that order, as one change. If anything fails, nothing is changed.

        Only new images are embedded. A rename alone fits nothing again, unless the backbone reads names.

        Args:
            images: Images to add. One that the classifier has under another label is moved.
            labels: Their classes, new or not. With ``one_class`` they can be left out.
            remove: Photos to remove, by the name or id that ``photos_`` or ``negatives_`` gives.
            remove_classes: Classes to remove, with their photos.
            rename: A new label for each class that is to be renamed.
            move: A label for each photo, by name or id, that is to change its class.
            add_classes: Classes to make. Each becomes a possible answer once it has a photo.
            descriptions: Words for classes, new or not, as in ``fit``.
            unlabelled: More images without labels to learn from.
            negatives: More images that belong to no class. One that a class has is moved out of it.
            skip_unreadable: Go on without the images that cannot be read, and name each in a warning.
            refit: Fit and test in full, which a classifier of over 1,000 photos puts off after a small change.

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
        taken = {photo.name for photo in self.photos_ + self.negatives_}
        only = self._fitted.classes[0] if self._fitted.choices.one_class else None
        added = AddPhotos(*paired(images, labels, taken, only), skip_unreadable)
        taken |= {photo.name for photo in added.photos}
        edits = edits_in_order(
            remove=[os.fspath(photo) for photo in remove],
            remove_classes=plain_labels(remove_classes),
            rename=zip(plain_labels(rename.keys()), plain_labels(rename.values()), strict=True),
            move=zip(map(os.fspath, move), plain_labels(move.values()), strict=True),
            add_classes=plain_labels(add_classes),
            add=added,
            describe=_describing(descriptions),
            add_unlabelled=AddUnlabelled(as_photos(unlabelled), skip_unreadable),
            add_negatives=AddNegatives(as_photos(negatives, taken), skip_unreadable),
        )
        self._editor.edit([KeepThumbnails(self._choices().thumbnails), *edits], in_full=refit)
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

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        int8: bool = False,
        photos: Iterable[ImageLike] | None = None,
        max_loss: float = MAX_LOSS,
        novelty: bool = False,
    ) -> Int8Report | None:
        """Write the whole classifier as one ONNX file, for ``ExportedClassifier``. This needs the ``onnx`` extra.

        Args:
            path: The ``.onnx`` file to write.
            int8: Use 8 bits, for a smaller and quicker file.
            photos: With ``int8``, the images to calibrate and compare on. By default, the classifier's thumbnails.
            max_loss: With ``int8``, refuse a file that is expected to cost more points of accuracy than this.
            novelty: Add an output with the number behind the unknown flag.

        Returns:
            With ``int8``, how the file compares with the one in float32.
        """
        if int8:
            given = None if photos is None else as_photos(photos)
            return export_int8(self._current(), Path(path), novelty, given, max_loss)
        if photos is not None:
            raise FewsightError("photos are only for calibrating an export with int8=True.")
        export_onnx(self._current(), Path(path), novelty)
        return None

    def write_report(self, path: str | os.PathLike[str]) -> None:
        """Write ``findings_`` as one HTML page, with the photos.

        Args:
            path: The ``.html`` file to write.
        """
        from fewsight.classifier.report import write_classifier_report  # matplotlib is slow to import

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
        names = [source.name for source in fitted.sources if not is_adapted(source)]
        backbone = names if names[1:] else names[0]
        classifier = cls(backbone, **fitted.choices.model_dump(), device=device, precision=precision)
        classifier._editor = Editor(fitted)
        return classifier

    def _named_backbones(self) -> list[str]:
        """Empty if the parameter is at its default."""
        if not isinstance(self.backbone, str | os.PathLike):
            return [os.fspath(name) for name in self.backbone]
        return [] if self.backbone == DEFAULT_BACKBONE else [os.fspath(self.backbone)]


def _describing(descriptions: Mapping[Any, str] | None) -> Describe:
    descriptions = descriptions or {}
    return Describe(list(zip(plain_labels(descriptions.keys()), descriptions.values(), strict=True)))
