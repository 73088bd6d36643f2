"""A classifier's findings as a page, with the photos."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fewsight.classifier.file import Header
from fewsight.classifier.findings import Band, Confusion, wilson_interval
from fewsight.classifier.gallery import Gallery
from fewsight.classifier.similarity import lookalikes
from fewsight.classifier.summary import overview
from fewsight.core.charts import BLUE, GREY, new_axes, svg_uri
from fewsight.core.html import write_page


class ShownPhoto(NamedTuple):
    name: str
    label: Any
    thumbnail: bytes | None


def write_classifier_report(path: Path, header: Header, gallery: Gallery) -> None:
    """Photos are looked up by id, since many may share a name such as image.jpg."""
    photos = [ShownPhoto(name, label, gallery.thumbnails.get(digest)) for name, label, digest in gallery.entries]
    rows_by_class, rows_by_id = defaultdict(list), defaultdict(list)
    for row, entry in enumerate(gallery.entries):
        rows_by_class[entry.label].append(row)
        rows_by_id[entry.id].append(row)

    def with_ids(ids: list[str]) -> list[ShownPhoto]:
        return [photos[row] for digest in dict.fromkeys(ids) for row in rows_by_id[digest]]

    def nearest_rivals(confusion: Confusion) -> list[ShownPhoto]:
        rivals = lookalikes(gallery, confusion.ids, confusion.taken_for)
        return [ShownPhoto(name, label, gallery.thumbnails.get(digest)) for name, label, digest in rivals]

    findings = header.findings
    duplicated = {digest for ids in findings.duplicate_ids for digest in ids}
    write_page(
        path,
        "classifier.html",
        overview=list(overview(header)),
        findings=findings,
        has_thumbnails=bool(gallery.thumbnails),
        photos_of=lambda label: [photos[row] for row in rows_by_class[label]],
        suspect_photo=lambda s: ShownPhoto(s.name, s.label, gallery.thumbnails.get(s.id)),
        confused_photos=lambda c: [photo for photo in with_ids(c.ids) if photo.label == c.label],
        lookalikes=nearest_rivals,
        duplicates=[
            with_ids(ids) or [ShownPhoto(name, None, None) for name in names]
            for names, ids in zip(findings.duplicates, findings.duplicate_ids, strict=True)
        ],
        copies=[with_ids(ids) for ids in findings.copies if not duplicated.issuperset(ids)],
        reliability=reliability_diagram(findings.reliability) if findings.reliability else None,
    )


def reliability_diagram(bands: Sequence[Band]) -> str:
    axes = new_axes("Stated probability (%)", "Answers that were right (%)")
    axes.plot([0, 100], [0, 100], "--", color=GREY, linewidth=1)
    for band in bands:
        x, y = 100 * band.probability, 100 * band.right / band.tested
        axes.plot([x, x], wilson_interval(band.right, band.tested), color=BLUE, alpha=0.4, linewidth=3)
        axes.plot(x, y, "o", color=BLUE)
        axes.annotate(str(band.tested), (x, y), (-7, 0), textcoords="offset points", ha="right", va="center")
    axes.set(xlim=(0, 103), ylim=(-3, 103))
    return svg_uri(axes)
