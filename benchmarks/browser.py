"""A real server, and its page in Chromium."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from measuring import FEWSIGHT
from playwright.sync_api import Locator, Page, sync_playwright

_IDLE = "() => !document.querySelector('footer progress, [aria-busy=true]')"


@contextmanager
def served_page(file: Path, *options: object, height: int = 800) -> Iterator[Page]:
    """The page of ``fewsight serve FILE OPTIONS``, 1,280 px wide."""
    command = [sys.executable, *FEWSIGHT, "serve", file, "--port", "0", "--no-request-log", *map(str, options)]
    chromium = os.environ.get("FEWSIGHT_CHROMIUM") or shutil.which("chromium")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, sync_playwright() as driver:
        try:
            browser = driver.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
            page = browser.new_page(viewport={"width": 1280, "height": height})
            page.set_default_timeout(1_200_000)
            page.goto(server.stdout.readline().split()[-1])
            yield page
        finally:
            server.kill()


def drop(target: Locator, path: Path) -> None:
    box, session = target.bounding_box(), target.page.context.new_cdp_session(target.page)
    event = {"x": box["x"] + 1, "y": box["y"] + 1, "data": {"items": [], "files": [str(path)], "dragOperationsMask": 1}}
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, **event})


def wait_for_server(page: Page) -> None:
    page.wait_for_function(_IDLE, polling=100)
