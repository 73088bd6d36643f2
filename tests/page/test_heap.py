"""Labelling a heap."""

import csv

from playwright.sync_api import expect

from tests.page.acting import button, drop, view


def labels_of(page):
    with page.expect_download() as download:
        button(page, "Download labels").click()
    rows = csv.DictReader(download.value.path().read_text("utf-8").splitlines())
    return {
        row["path"].removeprefix("heap/").removesuffix(".png"): row["label"]
        for row in rows
        if row["source"] == "labelled"
    }


def test_groups_are_corrected_and_accepted_and_the_labels_outlast_a_reload(page, site, classifier_file, photo):
    files = [photo(number, copy, "heap") for number in (20, 21, 30) for copy in range(10, 14)]
    page.goto(site.start(classifier_file))
    view(page, "Label").click()
    drop(page.get_by_text("Drop photos or a folder"), files[0].parent)
    expect(page.get_by_text("0 of 12 labelled")).to_be_visible()
    strangers = page.locator(".group", has_text="Like none of the classes")
    expect(button(strangers, "30-")).to_have_count(4)
    expect(button(strangers, "Accept")).to_have_count(0)
    figures = [int(text[:-1]) for text in page.locator(".group").first.locator(".figure").all_inner_texts()]
    assert len(figures) > 1 and figures == sorted(figures)

    button(strangers, "30-").first.click()
    button(strangers, "30-").last.click(modifiers=["Shift"])
    page.get_by_label("Another class").fill("new")
    page.keyboard.press("Enter")
    expect(page.get_by_text("4 of 12 labelled")).to_be_visible()
    button(page, "Accept all 4 as class20").click()
    expect(page.get_by_text("8 of 12 labelled")).to_be_visible()
    button(page, "Accept all 4 as class21").click()
    expect(page.get_by_text("12 of 12 labelled")).to_be_visible()
    button(page, "Undo").click()
    expect(button(page, "Accept all 4 as class21")).to_be_visible()

    page.reload()
    wanted = {20: "class20", 30: "new"}
    assert labels_of(page) == {f"{number}-{copy}": wanted[number] for number in wanted for copy in range(10, 14)}
    assert site.counts() == {"class20": 9, "class21": 5, "class22": 5, "class23": 5, "new": 4}


def test_the_keys_work_straight_through_a_heap(page, site, classifier_file, photo):
    page.goto(site.start(classifier_file) + "#label")
    drop(page.get_by_text("Drop photos or a folder"), *(photo(20, copy) for copy in range(10, 18)))
    tiles = page.locator("[data-photo]")
    expect(tiles).to_have_count(8)
    names = []

    def press(*keys, left):
        names.append(page.locator(":focus .thumbnail").get_attribute("title").removesuffix(".png"))
        for key in keys:
            page.keyboard.press(key)
        expect(tiles).to_have_count(left)
        expect(page.get_by_role("status")).not_to_contain_text("…")

    tiles.first.focus()
    page.keyboard.press("ArrowRight")
    expect(tiles.nth(1)).to_be_focused()
    press("Enter", left=7)
    press("Delete", left=6)
    group = page.locator(".group", has=page.locator(":focus")).locator("[data-photo]").count()
    press("a", left=6 - group)
    page.keyboard.press("Control+z")
    expect(tiles).to_have_count(6)
    expect(page.get_by_role("status")).to_contain_text("Undone")
    tiles.first.focus()
    second = page.locator(".candidates .grow").nth(1).inner_text()
    press("2", left=5)
    press("l", "x", "Enter", left=4)
    assert group > 1 and labels_of(page) == {names[0]: "class20", names[3]: second, names[4]: "x"}
