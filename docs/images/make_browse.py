"""Take browse.png: the real gallery, on pictures that `landscapes` paints. Needs Chromium.

python -m docs.images.make_browse
"""

import io
import itertools
import random
import tempfile
from pathlib import Path

from PIL import Image

from docs.images.landscapes import LIGHTS, SCENES, paint
from tests.gallery.browser import open_chromium, serve

FOLDERS = {"Alps": 14, "Coast": 9, "Desert": 6, "Iceland": 11, "Lakes": 8}
SIZES = (1200, 800), (1200, 800), (800, 1100), (1400, 760), (1100, 830), (900, 900)


def fill(source: Path) -> None:
    dice, lights, seeds = random.Random(3), list(LIGHTS), itertools.count(1)
    for folder, count in FOLDERS.items():
        (source / folder).mkdir(parents=True)
        for seed in itertools.islice(seeds, count):
            picture = paint(SCENES[seed % 5], lights[seed % 9], dice.choice(SIZES), seed)
            picture.save(source / folder / f"IMG_{2040 + seed}.jpg", quality=92)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, open_chromium() as browser:
        fill(source := Path(scratch, "Pictures"))
        with serve(source) as (_, link):
            window = {"width": 1280, "height": 720}
            page = browser.new_page(viewport=window, device_scale_factor=1.5, color_scheme="dark")
            page.goto(link)
            page.get_by_text("Up to date", exact=True).wait_for()
            page.reload()  # The rows were laid out before the pictures' shapes were known.
            page.locator(".tile").nth(6).hover()
            page.wait_for_function("() => !document.querySelector('.tile:not(.loaded)')")
            page.get_by_text("Up to date", exact=True).wait_for()
            shot = Image.open(io.BytesIO(page.screenshot(animations="disabled")))
    shot.save(Path(__file__).with_name("browse.png"), optimize=True)


if __name__ == "__main__":
    main()
