"""Making, changing and storing the estimator."""

import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fewsight.classifier.editor import Editor, fit_classifier, save_classifier
from fewsight.classifier.edits import (
    AddNegatives,
    AddPhotos,
    AddUnlabelled,
    Describe,
    EmbedBackbone,
    KeepThumbnails,
    edits_in_order,
)
from fewsight.classifier.file import header_of, read_classifier
from fewsight.classifier.inputs import GOOD, ImageLike, as_photos
from fewsight.classifier.labels import plain_labels
from fewsight.classifier.presets import choose_backbones
from fewsight.core.defaults import DEFAULT_BACKBONE, MAX_LOSS
from fewsight.core.errors import FewsightError
from fewsight.estimator.answering import Answering
from fewsight.estimator.arguments import Images, one_of, paired
from fewsight.estimator.heaps import Heaps
from fewsight.export.comparison import Int8Report
from fewsight.export.export import export_int8, export_onnx
from fewsight.model.adapters import is_adapted
from fewsight.runtime.device import Runtime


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
