"""Time the web page's frames and keys, and weigh its memory, with 200 classes and a heap of 1,000 photos.

python benchmarks/page_load.py

The photos are drawn and the backbone is tiny, since it is the browser that is measured. A key's time runs from its
event to the end of the next frame. Memory is weighed after each step, and each list is scrolled through twice, to
show whether it goes on growing.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from browser import drop, served_page, wait_for_server
from measuring import FEWSIGHT, ROOT, python, save_result
from PIL import Image
from playwright.sync_api import Page

CLASSES, SHOTS, HEAP = 200, 3, 1000
PIXELS_A_FRAME = 80
SCROLL = """async (step) => {
  const frame = () => new Promise(requestAnimationFrame);
  const times = [];
  scrollTo(0, 0);
  for (let last = await frame(); scrollY + innerHeight < document.documentElement.scrollHeight - 1; ) {
    scrollBy(0, step);
    times.push(-last + (last = await frame()));
  }
  return times;
}"""
WATCH_KEYS = """addEventListener("keydown", ({ timeStamp }) => {
  const afterFrame = (act) => requestAnimationFrame(() => setTimeout(act));
  window.keyTime = new Promise((done) => afterFrame(() => done(performance.now() - timeStamp)));
}, true)"""


def draw(number: int, copy: int, file: Path) -> None:
    """The class's own 4 × 4 colours, with finer noise over them."""
    colours = np.random.default_rng(number).uniform(0, 255, (4, 4, 3)).repeat(4, 0).repeat(4, 1)
    pixels = (colours + np.random.default_rng([number, copy]).normal(0, 40, colours.shape)).clip(0, 255)
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).resize((224, 224)).save(file)


def key_times(page: Page, keys: list[str]) -> list[float]:
    times = []
    for key in keys:
        page.keyboard.press(key)
        times.append(page.evaluate("keyTime"))
    return times


def row(page: Page, step: str, times: list[float]) -> dict[str, object]:
    session = page.context.new_cdp_session(page)
    session.send("HeapProfiler.collectGarbage")
    processes = page.context.browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
    renderers = [psutil.Process(process["id"]) for process in processes if process["type"] == "renderer"]
    return {
        "Step": step,
        "Frames or keys": len(times),
        "Median, ms": float(np.median(times)),
        "95th percentile, ms": float(np.percentile(times, 95)),
        "Script's memory, MB": session.send("Runtime.getHeapUsage")["usedSize"] / 1e6,
        "Tab's memory, MB": max(process.memory_full_info().uss for process in renderers) / 1e6,
    }


def steps(page: Page, heap: Path) -> list[dict[str, object]]:
    def scrolled(what: str) -> list[dict[str, object]]:
        names = (f"Scroll through {what}", "The same again")
        return [row(page, name, page.evaluate(SCROLL, PIXELS_A_FRAME)) for name in names]

    page.get_by_role("article").first.wait_for()
    page.evaluate(WATCH_KEYS)
    rows = scrolled("the classes")
    page.get_by_label("Find a class").focus()
    rows.append(row(page, "Type in the search", key_times(page, [*"part 12", *["Backspace"] * 7] * 3)))

    page.get_by_role("link", name="Label").click()
    drop(page.get_by_text("Drop photos or a folder"), heap)
    page.get_by_text(f"0 of {HEAP} labelled").wait_for()
    wait_for_server(page)
    rows += scrolled("the heap")
    page.locator("[data-photo]").first.focus()
    rows.append(row(page, "Arrow keys in the heap", key_times(page, ["ArrowRight", "ArrowDown"] * 20)))
    page.keyboard.press("l")
    rows.append(row(page, "Type a class for a photo", key_times(page, [*"part 12", *["Backspace"] * 7] * 3)))
    return rows


def main() -> None:
    with TemporaryDirectory() as name:
        folder = Path(name)
        for number in range(CLASSES):
            for copy in range(SHOTS + HEAP // CLASSES):
                draw(
                    number,
                    copy,
                    folder / (f"taught/part {number}" if copy < SHOTS else "heap") / f"{number}-{copy}.jpg",
                )
        file, backbone = folder / "a.fewsight", ROOT / "tests/formats/v1/run"
        python(*FEWSIGHT, "fit", folder / "taught", "--out", file, "--backbone", backbone)
        with served_page(file) as page:
            rows = steps(page, folder / "heap")
            browser = f"Chromium {page.context.browser.version.split('.')[0]} without a GPU"
    save_result("page-load", rows, budget=f"one run in {browser}, 1,280 × 800 px, {PIXELS_A_FRAME} px a frame")


if __name__ == "__main__":
    main()
