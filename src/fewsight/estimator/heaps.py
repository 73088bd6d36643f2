"""What the estimator does with many photos at once: test on them, sort them, and choose some to label."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fewsight.assessment.assess import assess, photos_to_test
from fewsight.assessment.result import Assessment
from fewsight.classifier.inputs import as_photos
from fewsight.classifier.labels import plain_labels
from fewsight.core.errors import FewsightError, printable
from fewsight.data.archives import is_archive
from fewsight.data.images import all_readable
from fewsight.estimator.arguments import Images, paired
from fewsight.estimator.state import FittedState
from fewsight.heap.finding import heap_photos
from fewsight.heap.placing import Link
from fewsight.heap.sorting import Sorting, sort_heap
from fewsight.heap.suggesting import Suggestion, suggest_photos
from fewsight.report.pages import check_page_destination
from fewsight.runtime.progress import log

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
            from fewsight.report.assessment_page import write_assessment_report  # matplotlib is slow to import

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
        return sort_heap(self._current(), list(map(os.fspath, named)), Path(out), target_accuracy, **options)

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
        photos = heap_photos(map(os.fspath, named)) if searched else as_photos(named)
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
