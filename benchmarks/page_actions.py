"""What a person must do on the web page to get a first answer, and to label a pool of photos without a mistake.

    python benchmarks/page_actions.py varied=data/birds:50:25 [--preset fast]

Ten of the set's classes are taken, evenly spaced. 5 photos of each are taught, and the rest are the pool. The person is
a script that knows each photo's class. It takes the top group, corrects its wrong photos, and accepts the rest. A drop
or a click is one action, and typing a class's name is two. Scrolling is not counted. The backbone is pretrained.
"""

import csv
import shutil
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from browser import drop, served_page, wait_for_server
from measuring import command_line, save_result
from photo_sets import PhotoSet, photo_set
from playwright.sync_api import Locator, Page

CLASSES, SHOTS = 10, 5
SEEN = """group => [...group.querySelectorAll(".cell")].map((cell) => ({
  name: cell.querySelector(".thumbnail").title.split("/").pop(),
  offered: [...cell.querySelectorAll(".rival")].map((button) => button.textContent.slice(2)),
}))"""


class Person:
    def __init__(self, page: Page, truth: dict[str, str]) -> None:
        self.page, self.truth, self.actions = page, truth, 0

    def click(self, control: Locator) -> None:
        control.click()
        self.actions += 1

    def drop(self, words: str, path: Path) -> None:
        drop(self.page.get_by_text(words), path)
        self.actions += 1

    def work_on(self, group: Locator) -> None:
        """One change to the classifier, after which the groups may differ."""
        seen, accept = group.evaluate(SEEN), group.locator(".main")
        answer = accept.get_attribute("aria-label").split(" as ", 1)[1] if accept.count() else None
        wrong = [place for place, photo in enumerate(seen) if self.truth[photo["name"]] != answer]
        if not wrong:
            return self.click(accept)
        label, cells = self.truth[seen[wrong[0]]["name"]], group.locator(".cell")
        if label in (offered := seen[wrong[0]]["offered"]):
            return self.click(cells.nth(wrong[0]).locator(".rival").nth(offered.index(label)))
        for place in wrong:
            if self.truth[seen[place]["name"]] == label:
                self.click(cells.nth(place).locator(".tile"))
        candidate = self.page.locator(".candidates").get_by_text(label, exact=True)
        if candidate.count():
            return self.click(candidate)
        self.page.get_by_label("Another class").fill(label)
        self.page.keyboard.press("Enter")
        self.actions += 2
        return None


def lay_out(photos: PhotoSet, folder: Path) -> dict[str, str]:
    """Write taught/ and pool/, and give the class of each name in the pool."""
    labels, counts, truth = list(dict.fromkeys(photos.labels)), Counter(), {}
    taken = labels[:: max(1, len(labels) // CLASSES)][:CLASSES]
    for number, (path, label) in enumerate(zip(photos.paths, photos.labels, strict=True)):
        if label not in taken:
            continue
        counts[label] += 1
        file = folder / (f"taught/{label}" if counts[label] <= SHOTS else "pool") / f"{number}{path.suffix}"
        file.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, file)
        if counts[label] > SHOTS:
            truth[file.name] = label
    return truth


def right_in_download(page: Page, truth: dict[str, str], source: str) -> int:
    with page.expect_download() as download:
        page.get_by_role("button", name="Download labels").click()
    rows = csv.DictReader(download.value.path().read_text("utf-8").splitlines())
    return sum(row["source"] == source and row["label"] == truth[Path(row["path"]).name] for row in rows)


def measure(photos: PhotoSet, preset: str, folder: Path) -> dict[str, object]:
    truth = lay_out(photos, folder)
    with served_page(folder / "a.fewsight", "--preset", preset) as page:
        person = Person(page, truth)
        person.drop("Drop a folder", folder / "taught")
        page.get_by_role("article").first.wait_for()
        person.drop("Drop or paste a photo", folder / "pool" / next(iter(truth)))
        page.locator(".answer[aria-busy=false]").wait_for()
        to_first_answer, person.actions = person.actions, 0

        person.click(page.get_by_role("link", name="Label"))
        person.drop("Drop photos or a folder", folder / "pool")
        page.get_by_text(f"0 of {len(truth)} labelled").wait_for()
        right_at_first = right_in_download(page, truth, "predicted")
        while page.locator(".group").count():
            person.work_on(page.locator(".group").first)
            wait_for_server(page)
        right = right_in_download(page, truth, "labelled")
    return {
        "Actions to a first answer": to_first_answer,
        "Classes": len(set(truth.values())),
        "Photos to label": len(truth),
        "Right at first": right_at_first,
        "Actions to label it and download the labels": person.actions + 1,
        "Right in the download": right,
    }


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("photos", type=photo_set, metavar="NAME=FOLDER:CLASSES:PHOTOS")
    parser.add_argument("--preset", default="fast")
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        row = measure(arguments.photos, arguments.preset, Path(folder))
    budget = f"the preset {arguments.preset}, {SHOTS} photos a class taught"
    save_result(f"page-actions-{arguments.photos.name}", [row], budget=budget, seeds=[0])


if __name__ == "__main__":
    main()
