"""The grid: its rows, its placeholders, and what stays still while it changes."""

import itertools
import random
import re

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support import BLUE, GREEN, eventually

pytestmark = pytest.mark.slow

SIZES = (90, 60), (60, 90), (64, 64), (160, 60)


def add_many(gallery, count):
    dice = random.Random(1)
    for index in range(count):
        gallery.add(f"m{index:04}.jpg", size=dice.choice(SIZES))


@pytest.mark.parametrize("width", [360, 1280])
def test_rows_fill_the_width_and_pictures_keep_their_shape(gallery, width):
    add_many(gallery, 80)
    gallery.open()
    gallery.page.set_viewport_size({"width": width, "height": 720})
    gallery.page.reload()
    places = eventually(gallery.places)
    grid = gallery.page.locator("#grid").bounding_box()

    rows = [list(row) for _, row in itertools.groupby(places.values(), lambda box: box[1])]
    assert len(rows) >= 3
    assert {row[0][0] for row in rows} == {grid["x"]}
    assert {row[-1][0] + row[-1][2] for row in rows} == {grid["x"] + grid["width"]}
    for address, (_, _, across, down) in places.items():
        with Image.open(gallery.source / address.removeprefix("?open=")) as image:
            assert across / down == pytest.approx(image.width / image.height, rel=0.03)
    assert gallery.page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_long_list_has_few_elements_and_reload_keeps_the_place(gallery):
    add_many(gallery, 400)
    gallery.open("--size", "64x64")
    page = gallery.page

    def scrolled_to_the_end():
        page.evaluate("scrollTo(0, document.body.scrollHeight)")
        return gallery.tile("m0399.jpg").count()

    eventually(scrolled_to_the_end)
    assert gallery.tiles.count() < 100
    expect(page.locator(".tile").last).to_have_attribute("aria-posinset", "400")

    page.evaluate("scrollBy(0, -2000)")
    name = eventually(
        lambda: (
            (position := page.evaluate("history.state?.position"))
            and f"?open={position['name']}" == next(iter(gallery.places()), None)
            and position["name"]
        )
    )
    page.reload()
    expect(gallery.tile(name)).to_be_in_viewport()


def test_pending_pictures_fill_in_and_nothing_moves(gallery):
    gallery.add("a.jpg")
    gallery.open()
    with gallery.rendering_paused():
        add_many(gallery, 8)
        expect(gallery.page.get_by_label(re.compile("pending$"))).to_have_count(8)
        expect(gallery.page.locator("#progress")).to_contain_text("1 of 9")
        before = gallery.places()
    expect(gallery.page.locator(".tile.loaded")).to_have_count(9)
    assert gallery.places() == before


def test_changes_above_the_window_move_nothing_in_it(gallery):
    add_many(gallery, 120)
    gallery.open()
    gallery.page.reload()
    expect(gallery.tiles.first).to_be_visible()
    gallery.page.evaluate("scrollTo(0, 2000)")
    before = eventually(gallery.places)

    gallery.add(*(f"a{index}.jpg" for index in range(12)))
    (gallery.source / "m0003.jpg").unlink()
    expect(gallery.page.locator("#total")).to_have_text("131 pictures")
    assert gallery.places() == before
    assert gallery.page.evaluate("scrollY") > 2000


def test_new_changed_and_deleted_pictures_show_without_a_reload(gallery):
    gallery.open()
    expect(gallery.page.get_by_text("No pictures here yet")).to_be_visible()
    gallery.add("c.jpg", "a.jpg")
    expect(gallery.tiles).to_have_text(["a.jpg", "c.jpg"])
    gallery.add("b.jpg")
    expect(gallery.tiles).to_have_text(["a.jpg", "b.jpg", "c.jpg"])

    image = gallery.tile("a.jpg").locator("img")
    old = image.get_attribute("src")
    gallery.add("a.jpg", colour=GREEN)
    expect(image).not_to_have_attribute("src", old)
    (gallery.source / "b.jpg").unlink()
    expect(gallery.tiles).to_have_text(["a.jpg", "c.jpg"])


@pytest.mark.parametrize(("size", "alpha"), [((300, 200), 255), ((200, 300), 0)])
def test_a_placeholder_has_the_colours_of_its_picture(gallery, size, alpha):
    image = Image.new("RGBA", size, (200, 60, 40, 255))
    image.paste((*BLUE, 255), (size[0] // 2, 0, *size))
    image.paste((40, 200, 60, alpha), (0, size[1] // 2, *size))
    image.save(gallery.source / "a.png")
    gallery.open()

    left, right, bottom = gallery.page.locator(".tile canvas").evaluate(
        """canvas => [[0.2, 0.2], [0.8, 0.2], [0.5, 0.8]].map(([x, y]) =>
            [...canvas.getContext("2d")
                .getImageData(x * canvas.width, y * canvas.height, 1, 1).data])"""
    )
    assert left == pytest.approx([200, 60, 40, 255], abs=70)
    assert right == pytest.approx([*BLUE, 255], abs=70)
    assert bottom[3] == pytest.approx(alpha, abs=40)
    assert not alpha or bottom[:3] == pytest.approx([40, 200, 60], abs=70)


def test_the_keyboard_alone_moves_opens_and_returns(gallery):
    gallery.add(*(f"{index:02}.jpg" for index in range(60)))
    gallery.open()
    gallery.page.reload()
    press = gallery.page.keyboard.press
    expect(gallery.tile("00.jpg")).to_have_attribute("tabindex", "0")
    gallery.page.get_by_role("link", name="Problems").focus()
    press("Tab")
    expect(gallery.tile("00.jpg")).to_be_focused()

    in_a_row = sum(box[0] >= 0 and box[1] < 200 for box in gallery.places().values())
    press("ArrowRight")
    press("ArrowDown")
    expect(gallery.tile(f"{in_a_row + 1:02}.jpg")).to_be_focused()
    press("End")
    expect(gallery.tile("59.jpg")).to_be_in_viewport(ratio=1)
    press("Enter")
    press("ArrowLeft")
    expect(gallery.viewer).to_have_accessible_name("58.jpg")
    press("Escape")
    expect(gallery.tile("58.jpg")).to_be_focused()
    press("/")
    expect(gallery.page.get_by_role("searchbox")).to_be_focused()


def test_after_any_changes_the_grid_has_each_file_once_in_order_and_no_overlap(gallery):
    dice, names = random.Random(2), set()
    gallery.open("--size", "64x64")
    gallery.page.set_viewport_size({"width": 1280, "height": 2400})
    for _ in range(6):
        for name in {f"{dice.randrange(40):02}.jpg" for _ in range(12)}:
            if name in names:
                (gallery.source / name).unlink()
            else:
                gallery.add(name, size=dice.choice(SIZES))
            names ^= {name}
        expect(gallery.tiles).to_have_text(sorted(names))
        for (x, y, across, down), following in itertools.pairwise(gallery.places().values()):
            assert following[0] > x + across if following[1] == y else following[1] > y + down
