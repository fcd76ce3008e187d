"""Tells which addresses below a folder have changed."""

import logging
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from thumbtrio.runtime.tasks import open_service_nursery
from thumbtrio.storage.folder.changes import Changes as Changes

if sys.platform == "linux":
    from thumbtrio.storage.folder.inotify import watch
else:
    from thumbtrio.storage.folder.fsevents import watch

log = logging.getLogger(__name__)


@asynccontextmanager
async def watch_folder(
    path: Path, root: str, matters: Callable[[str], bool]
) -> AsyncIterator[Changes]:
    """A folder for which `matters` is false is not watched. It is also called in other threads.

    A disk that is mounted later is not watched, and a network share may send no events at all:
    rescan from time to time, under a new watch.
    """
    changes = Changes(root, matters)
    async with open_service_nursery() as services:
        try:
            await services.start(watch, str(path), changes)
        except OSError as error:
            log.warning("[WATCH] Cannot watch %s (%s); only rescans will see changes", path, error)
        yield changes
