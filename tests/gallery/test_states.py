"""What the page says of the server, and its two themes."""

import io

import pytest
from PIL import Image, ImageStat
from playwright.sync_api import expect

pytestmark = pytest.mark.slow


def test_without_the_link_it_says_what_to_do(gallery):
    gallery.add("a.jpg")
    gallery.start()
    gallery.page.goto(gallery.origin)
    expect(gallery.page.get_by_role("alert")).to_contain_text("needs its link")
    expect(gallery.tiles).to_have_count(0)


def test_it_says_when_the_server_is_gone_and_catches_up_when_it_is_back(gallery):
    gallery.add("a.jpg")
    gallery.open()
    expect(gallery.tiles).to_have_text(["a.jpg"])
    gallery.stop()
    expect(gallery.page.get_by_role("alert")).to_contain_text("does not answer")

    (gallery.source / "a.jpg").rename(gallery.source / "b.jpg")
    gallery.start()
    expect(gallery.tiles).to_have_text(["b.jpg"])
    expect(gallery.page.get_by_role("alert")).to_have_count(0)


def test_progress_gives_the_rate_and_the_time_left(gallery):
    """Also during a scan, which on a first run lasts as long as the backlog."""
    gallery.open()
    shown = gallery.page.evaluate(
        """async () => {
            const { showProgress } = await import("/static/progress.js");
            return [[0, 100], [2000, 150], [4000, 200]].map(([now, current]) => {
                performance.now = () => now;
                const counts = { current, failed: 0, pending: 4700 - current };
                showProgress({ counts, scanning: true, finding: false });
                return document.getElementById("progress").textContent.trim();
            });
        }"""
    )
    assert (shown[0], shown[2]) == ("100 of 4,700", "200 of 4,700 25/s · 3 min left")


def test_every_module_is_asked_for_at_once(gallery):
    gallery.open()
    named = gallery.page.locator("script, [rel=modulepreload]").evaluate_all(
        "nodes => nodes.map(node => node.src ?? node.href)"
    )
    loaded = gallery.page.evaluate("performance.getEntriesByType('resource').map(one => one.name)")
    assert {url for url in loaded if url.endswith(".js")} == set(named)


def test_the_theme_follows_the_system(gallery):
    gallery.open()

    def brightness(scheme):
        gallery.page.emulate_media(color_scheme=scheme)
        return ImageStat.Stat(Image.open(io.BytesIO(gallery.page.screenshot())).convert("L")).mean[
            0
        ]

    assert brightness("dark") < 50 < 200 < brightness("light")
