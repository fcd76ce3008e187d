"""Starts Chromium and a real server. The benchmark and the README's screenshot use it too."""

import re
import shutil
import subprocess
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support import THUMBTRIO, eventually

CHROMIUM = shutil.which("chromium")


@contextmanager
def open_chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@contextmanager
def serve(source, *flags, port=0):
    """Yields the process of `watch --http`, and the link that it prints."""
    log = source.with_suffix(".log")
    command = [*THUMBTRIO, "watch", source, "--http", str(port), *flags]
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)

    def link():
        assert process.poll() is None, log.read_text()
        return re.search(r"(http://\S+token=[\w-]+)\s", log.read_text())

    try:
        yield process, eventually(link)[1]
    finally:
        process.kill()
        process.wait()
