"""Explanations as a folder: one page, each photo's heat map as images, and the numbers as JSON."""

import io
import re
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from markupsafe import Markup
from PIL import Image

from fewsight.classifier.thumbnails import shrunk
from fewsight.core.files import write_bytes, write_json
from fewsight.data.images import ImageError
from fewsight.explain.drawing import overlay
from fewsight.explain.explanation import Explanation
from fewsight.report.matches import lay_out_matches
from fewsight.report.pages import data_uri, render, write_page

PAGE = "index.html"

_LARGE, _SMALL = 640, 300


def write_explanations(
    out: Path, outcomes: Iterable[Explanation | ImageError], calibrated: bool, one_class: bool = False
) -> None:
    """Outcomes are dropped as they come, so memory holds only their parts of the page."""
    sections: list[Markup | ImageError] = []
    records: list[dict[str, Any]] = []
    for number, outcome in enumerate(outcomes, start=1):
        if isinstance(outcome, ImageError):
            sections.append(outcome)
            records.append({"name": str(outcome.name), "error": outcome.cause})
        else:
            sections.append(_section(outcome))
            records.append(outcome.as_dict() | _write_images(out, number, outcome))
    write_json(out / "explanations.json", records)
    write_page(out / PAGE, "explanations.html", sections=sections, calibrated=calibrated, one_class=one_class)


def _write_images(out: Path, number: int, explanation: Explanation) -> dict[str, str]:
    # Numbered, because photos in different folders may share a name.
    stem = f"{number:03}-" + re.sub(r"[^\w-]+", "_", PurePath(explanation.name).stem)[:50]
    grey = Image.fromarray(np.rint(255 * explanation.heat_map).astype(np.uint8))
    files = {"overlay": (f"{stem}.png", explanation.overlay()), "heat_map": (f"{stem}.heat.png", grey)}
    for name, image in files.values():
        buffer = io.BytesIO()
        image.save(buffer, "PNG", compress_level=3)
        write_bytes(out / name, buffer.getvalue())
    return {key: name for key, (name, _) in files.items()}


def _section(explanation: Explanation) -> Markup:
    large, small = (shrunk(explanation.picture, side) for side in (_LARGE, _SMALL))
    maps = [
        (title, data_uri(overlay(small if place else large, heat), "jpeg"))
        for place, (title, heat) in enumerate(explanation.maps.items())
    ]
    values = {"photo": data_uri(large, "jpeg"), "maps": maps, "drawing": lay_out_matches(explanation)}
    return Markup(render("explanation.html", e=explanation, **values))
