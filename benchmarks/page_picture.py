"""Take docs/page.webp: the web page with the tutorial's drawn parts, of which one is filed in the wrong class.

python benchmarks/page_picture.py
"""

import io
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from browser import drop, served_page, wait_for_server
from measuring import ROOT, python
from PIL import Image


def main() -> None:
    with TemporaryDirectory() as name, chdir(name):
        folder = Path(name)
        python(ROOT / "examples/draw_parts.py")
        (folder / "new/2.jpg").rename(folder / "photos/washer/6.jpg")  # a bolt
        with served_page(folder / "parts.fewsight", height=760) as page:
            drop(page.get_by_text("Drop a folder"), folder / "photos")
            page.locator(".score").wait_for()
            drop(page.get_by_text("Drop or paste a photo"), folder / "new/1.jpg")
            page.locator(".bars").wait_for()
            wait_for_server(page)
            page.wait_for_function("() => [...document.images].every((image) => image.naturalWidth)")
            Image.open(io.BytesIO(page.screenshot())).save(ROOT / "docs/page.webp", quality=85, method=6)


if __name__ == "__main__":
    main()
