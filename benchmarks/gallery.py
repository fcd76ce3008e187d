"""The gallery in Chromium, with very many sources: the first screen, and scrolling.

python -m benchmarks.gallery FOLDER [--sources 100000]

FOLDER is filled with small pictures if it does not exist, and is kept for the next run. The first
screen counts from opening the link, with an empty cache, until every thumbnail in view has loaded.
"""

import argparse
import statistics
from pathlib import Path

from playwright.sync_api import Browser

from benchmarks.harness import report
from tests.gallery.browser import open_chromium, serve
from tests.support import picture

SIZES = (96, 64), (64, 96), (96, 72), (128, 72), (80, 80)

FIRST_SCREEN = """() => {
    const inView = tile => tile.getBoundingClientRect().top < innerHeight;
    const tiles = [...document.querySelectorAll(".tile")].filter(inView);
    return tiles.length && tiles.every(tile => tile.matches(".loaded")) && performance.now();
}"""

SCROLL = """async step => {
    const times = [];
    for (let frame = 0; frame <= 300; frame++) {
        scrollBy(0, step);
        times.push(await new Promise(requestAnimationFrame));
    }
    return times.slice(1).map((time, index) => time - times[index]);
}"""

AT_THE_END = """total => {
    scrollTo(0, document.body.scrollHeight);
    return document.querySelector(".tile:last-child").ariaPosInSet == total;
}"""


def fill(source: Path, count: int) -> None:
    pictures = [picture((n * 6, 200 - n * 4, n * 37 % 256), SIZES[n % 5]) for n in range(41)]
    for index in range(count):
        path = source / f"{index // 1000:03}" / f"{index:06}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pictures[index * index % 41] + str(index).encode())


def first_screen(browser: Browser, link: str) -> float:
    with browser.new_page(viewport={"width": 1440, "height": 900}) as page:
        page.goto(link, wait_until="commit")
        return page.wait_for_function(FIRST_SCREEN).json_value()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sources", type=int, default=100_000)
    arguments = parser.parse_args()
    if not arguments.folder.exists():
        fill(arguments.folder, arguments.sources)

    with open_chromium() as browser, serve(arguments.folder, "--size", "256x256") as (_, link):
        report("First screen, as the server starts", first_screen(browser, link), "ms")
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.set_default_timeout(0)
        page.goto(link)
        page.get_by_text("Up to date", exact=True).wait_for()
        total = page.evaluate("fetch('api/status').then(r => r.json())")["counts"]["current"]
        times = [first_screen(browser, link) for _ in range(5)]
        label, spread = (
            f"First screen of {total:,} sources",
            f"{min(times):.0f} to {max(times):.0f}",
        )
        report(label, statistics.median(times), "ms", at_most=1000, note=spread)

        page.wait_for_function(AT_THE_END, arg=total)
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})
        frames = page.evaluate(SCROLL, -60)
        metrics = session.send("Performance.getMetrics")["metrics"]
        [busy] = (metric["value"] for metric in metrics if metric["name"] == "TaskDuration")
        report("A frame while scrolling, all loaded: median", statistics.median(frames), "ms")
        report("  95th percentile", statistics.quantiles(frames, n=20)[-1], "ms")
        report("  CPU of the page's main thread", 1000 * busy / len(frames), "ms", at_most=16.7)
        report("Tiles in the document", page.locator(".tile").count())


if __name__ == "__main__":
    main()
