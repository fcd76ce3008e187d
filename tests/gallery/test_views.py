"""Folders, search, the large view and problems, and the address bar that holds them."""

import os
import re

import pytest
from playwright.sync_api import expect

from tests.support import picture

pytestmark = pytest.mark.slow


def test_folders_and_search_survive_reload_and_back(gallery):
    gallery.add("top.jpg", "trips/Beach.jpg", "trips/alps/peak.jpg", "work/beach.jpg")
    gallery.open()
    page, folders = gallery.page, gallery.page.get_by_role("navigation", name="Folders", exact=True)
    expect(gallery.tiles).to_have_count(4)

    folders.get_by_role("link", name="trips 2").click()
    expect(gallery.tiles).to_have_text(["Beach.jpg", "peak.jpg"])
    expect(folders.get_by_role("link", name="alps 1")).to_be_visible()
    page.get_by_role("searchbox").fill("beach")
    expect(gallery.tiles).to_have_text(["Beach.jpg"])
    page.reload()
    expect(gallery.tiles).to_have_text(["Beach.jpg"])
    expect(page.get_by_role("searchbox")).to_have_value("beach")

    page.get_by_role("searchbox").fill("nothing")
    expect(page.get_by_text("No name matches")).to_be_visible()
    page.go_back()
    expect(gallery.tiles).to_have_text(["Beach.jpg", "peak.jpg"])
    page.go_back()
    expect(gallery.tiles).to_have_count(4)


def test_the_large_view_gives_facts_variants_and_a_snippet_that_works(gallery):
    gallery.add("a, b.jpg", "c.jpg", size=(1200, 800))
    gallery.open("--format", "webp", "--format", "jpeg")
    page, viewer = gallery.page, gallery.viewer
    gallery.tile("a, b.jpg").click()

    expect(viewer).to_contain_text("1200 \u00d7 800")
    expect(viewer.get_by_role("img")).to_have_js_property("naturalWidth", 512)
    expect(viewer.locator("tbody tr")).to_have_count(4)
    size = (gallery.source / ".thumbs/256x256/a, b.jpg.webp").stat().st_size
    expect(viewer.get_by_role("row", name="256x256 WEBP")).to_contain_text(f"{size:,}")

    viewer.get_by_role("button", name="Copy").click()
    expect(viewer.get_by_role("button", name="Copied")).to_be_visible()
    shown = page.evaluate(
        """async () => {
            const host = document.body.appendChild(document.createElement("div"));
            host.innerHTML = (await navigator.clipboard.readText()).replace('loading="lazy"', "");
            const image = host.querySelector("picture img");
            await new Promise((onload, onerror) => Object.assign(image, { onload, onerror }));
            return [image.currentSrc, image.src];
        }"""
    )
    assert [url.partition("?v=")[0] for url in shown] == [
        f"{gallery.origin}/thumbs/512x512/a%2C%20b.jpg.{format}" for format in ("webp", "jpeg")
    ]

    page.keyboard.press("ArrowRight")
    page.reload()
    expect(viewer).to_have_accessible_name("c.jpg")
    expect(viewer).to_contain_text("2 of 2")
    page.go_back()
    expect(viewer).to_be_hidden()


def test_a_link_to_a_missing_file_says_so_and_closes_to_its_folder(gallery):
    gallery.add("trips/a.jpg")
    gallery.open()
    gallery.page.goto(f"{gallery.origin}/?folder=trips/&open=trips/gone.jpg")
    expect(gallery.viewer).to_contain_text("moved or deleted")
    gallery.viewer.get_by_role("button", name="Close").click()
    expect(gallery.page).to_have_url(f"{gallery.origin}/?folder=trips/")


def test_names_stay_text_whatever_they_hold(gallery):
    names = {
        "<img src=x onerror=alert(1)>": "<img src=x onerror=alert(1)>",
        "\"a\" & 'b' #1?=+%41\\": "\"a\" & 'b' #1?=+%41\\",
        "line\nbreak \u202egpj": "line\\x0Abreak \\u202Egpj",
        "\u5199\u771f \U0001f600": "\u5199\u771f \U0001f600",
        os.fsdecode(b"caf\xe9 \xc3\xa9"): "caf\\xE9 \xe9",
    }
    gallery.add(*(f"{name}/{name}.jpg" for name in names))
    gallery.open()
    page = gallery.page
    for shown in names.values():
        page.locator("#folders").get_by_title(shown, exact=True).click()
        expect(gallery.tiles).to_have_text([f"{shown}.jpg"])
        gallery.tiles.click()
        page.reload()
        expect(gallery.viewer).to_have_accessible_name(f"{shown}.jpg")
        expect(gallery.viewer.get_by_role("img")).to_have_js_property("naturalWidth", 512)
        page.keyboard.press("Escape")
        expect(page.get_by_role("heading", level=1)).to_have_text(shown)


def test_problems_are_grouped_by_reason_and_the_failed_can_be_retried(gallery):
    gallery.add("one.jpg", "two.jpg", data=picture()[:300])
    gallery.add("notes.xyz", data=b"notes")
    gallery.open()
    page = gallery.page
    page.get_by_role("link", name="Problems").click()
    failed, skipped = page.locator("#failed .group"), page.locator("#skipped .group")
    expect(failed).to_have_count(1)
    expect(failed.get_by_role("link")).to_have_text(["one.jpg", "two.jpg"])
    skipped.get_by_text(re.compile("xyz, is not supported")).click()
    expect(skipped.get_by_role("link")).to_have_text(["notes.xyz"])
    expect(skipped.get_by_role("button", name="Retry")).to_have_count(0)

    with page.expect_response("**/api/retry") as response:
        failed.get_by_role("button", name="Retry").click()
    assert response.value.json() == {"retried": 2}

    gallery.add("one.jpg")
    expect(failed.get_by_role("link")).to_have_text(["two.jpg"])
    failed.get_by_role("link").click()
    expect(gallery.viewer).to_contain_text("No thumbnail")
    with page.expect_response("**/api/retry") as response:
        gallery.viewer.get_by_role("button", name="Retry").click()
    assert response.value.json() == {"retried": 1}
