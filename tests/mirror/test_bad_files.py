"""However many sources fail or keep changing, healthy ones do not wait."""

import threading

import pytest

from tests.mirror.library import FLAKY_READS, photo
from tests.support import eventually

pytestmark = pytest.mark.slow

# Were a good file to wait for any retry, the test would run out of patience.
RETRY_LATE = "--nack-redelivery-delay-secs", "600"


def test_a_thousand_sources_that_wait_for_a_retry(library):
    library.tamper(FLAKY_READS)
    library.add("outage", b"")
    for number in range(1100):
        library.add(f"flaky/{number}.jpg", b"unread")
    library.watch(*RETRY_LATE)
    eventually(lambda: library.log.read_text().count("Will retry") >= 1100)
    library.add("good.jpg")
    eventually(library.thumbnail("good.jpg").exists)
    (library.source / "good.jpg").unlink()
    eventually(lambda: library.thumbnails() == set())
    assert library.status().failed == 1100


def test_a_change_overtakes_what_a_scan_has_found(library):
    library.add("first.jpg")
    library.sync("--size", "16")
    (library.out / "16x16/blocked").write_text("a file, where a folder must go")
    for number in range(1000):
        library.add(f"blocked/{number}.jpg")
    library.start("watch", "--json", "--quiet")
    before = len(eventually(library.events))
    library.add("good.jpg")
    eventually(lambda: ("thumbnail.ready", "good.jpg") in library.events())
    assert library.events().index(("thumbnail.ready", "good.jpg")) < before + 500


def test_a_file_that_never_rests(library):
    def replace_again_and_again():
        while not stop.wait(0.04):
            (library.base / "next").write_bytes(photo())
            (library.base / "next").rename(library.source / "camera.jpg")

    library.watch(*RETRY_LATE)
    stop, camera = threading.Event(), threading.Thread(target=replace_again_and_again)
    camera.start()
    try:
        for name in (f"{number}.jpg" for number in range(20)):
            library.add(name)
            eventually(library.thumbnail(name).exists)
    finally:
        stop.set()
        camera.join()
    eventually(lambda: library.status().current == 21)
