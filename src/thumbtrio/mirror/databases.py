"""The SQLite files in the state folder."""

import math
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager
from pathlib import Path

import attrs
import trio

from thumbtrio.brokers import MeteredBroker
from thumbtrio.brokers.policy import QueuePolicy
from thumbtrio.brokers.sqlite import open_sqlite_broker
from thumbtrio.core.errors import UsageError
from thumbtrio.mirror.state import check_state, locked_state
from thumbtrio.records import Ledger
from thumbtrio.records.sqlite import open_sqlite_ledger

QUEUE_FILE, LEDGER_FILE, EVENTS_FILE = "queue.db", "records.db", "events.db"


@attrs.frozen
class Databases:
    """The folder is `owned` unless --state chose it. Release 0.1.0 would have used `former`."""

    path: Path
    owned: bool
    former: Path | None = None

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Create the folder, and keep a second run out. Raises UsageError."""
        with ExitStack() as held:
            lock = locked_state(self.path, former=self.former, owned=self.owned)
            await trio.to_thread.run_sync(held.enter_context, lock)
            yield

    async def has_records(self) -> bool:
        return await trio.to_thread.run_sync(self._ledger_file) is not None

    async def last_written(self) -> float:
        """When the last run ended, if it ended cleanly. Else infinity."""

        def look() -> float:
            file = self._ledger_file()
            return file.stat().st_mtime if file and not Path(f"{file}-wal").exists() else math.inf

        return await trio.to_thread.run_sync(look)

    @asynccontextmanager
    async def open_ledger(self, *, read_only: bool) -> AsyncIterator[Ledger]:
        """To read a state that does not exist is to read an empty one."""
        file: Path | None = self.path / LEDGER_FILE
        if read_only and (file := await trio.to_thread.run_sync(self._ledger_file)):
            await trio.to_thread.run_sync(check_state, file.parent, self.owned)
        async with open_sqlite_ledger(file, read_only=read_only) as ledger:
            yield ledger

    def open_broker(
        self, name: str, policy: QueuePolicy
    ) -> AbstractAsyncContextManager[MeteredBroker]:
        # Whatever a power cut takes from the queue, the scan at the next start finds again.
        return open_sqlite_broker(self.path / name, policy, sync_to_disk=False)

    def _ledger_file(self) -> Path | None:
        """Raises UsageError if that cannot be told."""
        files = (folder / LEDGER_FILE for folder in (self.path, self.former) if folder)
        try:
            return next((file for file in files if file.is_file() and file.stat().st_size), None)
        except OSError as error:
            advice = ". The state is private: run as the user who made it"
            raise UsageError(
                f"cannot read {error.filename}: {error.strerror}"
                + advice * isinstance(error, PermissionError)
            ) from None
