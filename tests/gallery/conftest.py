from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import psutil
import pytest
from playwright.sync_api import expect

from tests.disks.mounts import require
from tests.gallery.browser import CHROMIUM, open_chromium, serve
from tests.support import PATIENCE, RED, picture

expect.set_options(timeout=1000 * PATIENCE)


class Gallery:
    """A folder, its server, and a page that shows it."""

    def __init__(self, source, page):
        self.source, self.page = source, page
        self.tiles = page.get_by_role("list", name="Pictures").get_by_role("link")
        self.viewer = page.get_by_role("dialog")
        self.stop = (stack := ExitStack()).close
        self._stack, self._port = stack, 0
        source.mkdir()

    def add(self, *names, colour=RED, size=(600, 400), data=None):
        for name in names:
            path = self.source / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data or picture(colour, size))

    def start(self, *flags):
        """Again after `stop`, it listens on the same port."""
        server = serve(self.source, "--jobs", "1", *flags, port=self._port)
        self.process, self.link = self._stack.enter_context(server)
        self.origin, self._port = self.link.partition("/?")[0], urlsplit(self.link).port

    def open(self, *flags):
        self.start(*flags)
        self.page.goto(self.link)
        self.wait_idle()

    def wait_idle(self):
        expect(self.page.locator("#progress")).to_have_text("Up to date")

    def tile(self, name):
        return self.tiles.and_(self.page.get_by_label(name, exact=True))

    def places(self):
        """The boxes of the tiles in the window, by their addresses."""
        return self.tiles.evaluate_all(
            """links => Object.fromEntries(links
                .map(link => [link.search, link.getBoundingClientRect()])
                .filter(([, box]) => box.bottom > 0 && box.top < innerHeight)
                .map(([name, box]) => [name, [box.x, box.y, box.width, box.height]]))"""
        )

    @contextmanager
    def rendering_paused(self):
        children = psutil.Process(self.process.pid).children(recursive=True)
        assert children
        for child in children:
            child.suspend()
        try:
            yield
        finally:
            for child in children:
                child.resume()


@pytest.fixture(scope="package")
def chromium():
    require(CHROMIUM, "needs chromium on PATH; .ci/browser installs it")
    with open_chromium() as browser:
        yield browser


@pytest.fixture
def gallery(chromium, tmp_path, monkeypatch):
    """Fails the test if a script throws, the page's policy refuses, or a request goes elsewhere."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("THUMBTRIO_HTTP_TOKEN", "the-same-after-a-restart")
    with chromium.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page, faults, urls = context.new_page(), [], []
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: urls.append(request.url))
        gallery = Gallery(tmp_path / "photos", page)
        yield gallery
        gallery.stop()
    assert faults == []
    assert [url for url in urls if not url.startswith(f"{gallery.origin}/")] == []
