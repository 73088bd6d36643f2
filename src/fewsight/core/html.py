"""Rendering of self-contained HTML pages, with images embedded as data URIs."""

import base64
import io
from pathlib import Path, PurePath
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from fewsight.core.errors import FewsightError, counted, printable
from fewsight.core.files import require_writable, write_bytes


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)


def write_page(path: Path, template: str, **values: Any) -> None:
    check_page_destination(path)
    write_bytes(path, render(template, **values).encode())


def check_page_destination(path: Path) -> None:
    """Refuse to overwrite anything but an HTML or empty file, so that a mistyped path cannot destroy a classifier."""
    if path.is_dir() or (path.exists() and path.suffix.lower() not in (".html", ".htm") and path.stat().st_size):
        raise FewsightError(f"{path}: this exists and is not an .html file, so it is left alone.")
    require_writable(path)


def data_uri(image: Image.Image, kind: str = "png") -> str:
    buffer = io.BytesIO()
    image.save(buffer, kind, quality=85)
    return file_uri(buffer.getvalue(), f"image/{kind}")


def file_uri(content: bytes, media_type: str = "image/jpeg") -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _printable_value(value: Any) -> Any:
    """Escape unprintable text, since a file name may hold bytes that are not UTF-8."""
    return printable(value) if type(value) is str else value


_TEMPLATES = Environment(
    loader=PackageLoader("fewsight"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=_printable_value,
)
_TEMPLATES.filters.update(
    counted=counted, file_uri=file_uri, percent="{:.1%}".format, file_name=lambda name: PurePath(name).name
)
