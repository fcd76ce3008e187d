"""The parent's handle on one render process."""

import fcntl
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import trio

from thumbtrio.core.specification import Specification
from thumbtrio.rendering.protocol import Cause, Limits, Rendered, RenderError

# -P keeps the script's folder, like the current one, out of the import path.
_COMMAND = (sys.executable, "-P", str(Path(__file__).with_name("child.py")))
_WARM_BYTES = 32 * 2**20
_ENVIRONMENT = {
    # Page faults cost as much as a resize: have glibc keep one picture's memory for the next,
    # and take the rest in huge pages.
    "GLIBC_TUNABLES": ":".join(
        f"glibc.malloc.{name}={value}"
        for name, value in (
            ("mmap_threshold", _WARM_BYTES),
            ("trim_threshold", 3 * _WARM_BYTES),
            ("top_pad", _WARM_BYTES // 4),
            ("hugetlb", 1),
        )
    ),
    # Some decoders import NumPy, whose idle threads would spin.
    "OPENBLAS_NUM_THREADS": "1",
}
_STARTUP_SECONDS = 60


class RenderProcess:
    """Does one job at a time. After any exception from `render`, it can only be closed."""

    def __init__(self) -> None:
        with ExitStack() as resources, ExitStack() as theirs:
            self._source_file = resources.enter_context(_open_anonymous_file())
            self._socket, their_socket = socket.socketpair()
            resources.enter_context(self._socket).setblocking(False)
            theirs.enter_context(their_socket)
            their_lifeline, lifeline = os.pipe()
            resources.callback(os.close, lifeline)
            theirs.callback(os.close, their_lifeline)
            self._child = subprocess.Popen(
                [*_COMMAND, str(self._source_file.fileno())],
                stdin=their_socket.fileno(),
                stdout=subprocess.DEVNULL,
                pass_fds=(self._source_file.fileno(), their_lifeline),
                env=_ENVIRONMENT | os.environ,
                process_group=0,  # Ctrl-C is for the parent, which decides when we stop.
            )
            _kill_on_close(their_lifeline, self._child.pid)
            self._resources = resources.pop_all()
        self._ready = False

    @property
    def alive(self) -> bool:
        return self._child.poll() is None

    async def render(
        self,
        source: bytes,
        specifications: Sequence[Specification],
        limits: Limits,
        facts: bool,
        memory: int,
    ) -> Rendered | int:
        """The results, or the bytes of memory that the job needs if `memory` is too little."""
        try:
            if not self._ready:
                with trio.fail_after(_STARTUP_SECONDS):
                    await self._receive()
                self._ready = True
            if len(source) > _WARM_BYTES:
                await trio.to_thread.run_sync(self._share, source)
            else:
                self._share(source)
            with trio.fail_after(limits.seconds):
                await self._send((len(source), specifications, limits, facts, memory))
                reply: Rendered | int = await self._receive()
        except trio.TooSlowError:
            raise RenderError(Cause.TIMED_OUT, f"not done after {limits.seconds:g} s") from None
        except (EOFError, ConnectionError):
            await self.aclose()
            status = self._child.returncode
            ending = signal.strsignal(-status) if status < 0 else f"exit code {status}"
            raise RenderError(Cause.CRASHED, f"the render process died ({ending})") from None
        if len(source) > _WARM_BYTES:
            self._source_file.truncate(0)
        return reply

    async def aclose(self) -> None:
        """Kill the process and wait until its memory is free, even if cancelled."""
        self._child.kill()
        self._resources.close()
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(self._child.wait)

    def _share(self, source: bytes) -> None:
        self._source_file.seek(0)
        self._source_file.write(source)
        self._source_file.flush()

    async def _send(self, job: object) -> None:
        data = pickle.dumps(job)
        while data:
            try:
                data = data[self._socket.send(data) :]
            except BlockingIOError:
                await trio.lowlevel.wait_writable(self._socket)

    async def _receive(self) -> Any:
        data = bytearray()
        while len(data) < 8 + int.from_bytes(data[:8]):
            await trio.lowlevel.wait_readable(self._socket)
            if not (chunk := self._socket.recv(2**16 + len(data))):
                raise EOFError
            data += chunk
        return pickle.loads(memoryview(data)[8:])


def _open_anonymous_file() -> BinaryIO:
    """Sources cross in shared memory: a socket would wake both sides for every 200 kB."""
    if hasattr(os, "memfd_create"):  # Even on Linux, builds of Python such as conda's lack it.
        return open(os.memfd_create("thumbtrio-source"), "r+b")
    return tempfile.TemporaryFile()


def _kill_on_close(pipe: int, pid: int) -> None:
    """Have the kernel kill `pid` when the pipe's other end closes, as it does however we die.

    Elsewhere than on Linux, an orphan ends when it next uses its socket.
    """
    if sys.platform == "linux":
        fcntl.fcntl(pipe, fcntl.F_SETOWN, pid)
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
