"""The peers in another process. `python -m tests.peers.process` is its far end.

Methods are called as they are in this process, and attributes go through `get` and `set`::

    with PeerProcess(secured=True) as peers:
        peers.storage.put("s3://bucket/a.jpg", data)
        peers.set("storage.download", "redirect")
        peers.freeze()
"""

import functools
import pickle
import signal
import subprocess
import sys
from pathlib import Path

from tests.peers.together import Peers


class _Remote:
    def __init__(self, process, path):
        self._process, self._path = process, path

    def __getattr__(self, name):
        return _Remote(self._process, f"{self._path}.{name}")

    def __call__(self, *args, **options):
        return self._process.ask("call", self._path, args, options)


class PeerProcess:
    """Takes the options of `Peers`. Its methods block, briefly, unless it is frozen."""

    def __init__(self, **options):
        self._start(options)

    def _start(self, options):
        self._child = subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=Path(__file__).parents[2],
        )
        self.pid = self._child.pid
        self.ask(options)
        ports = {f"{name}_port": self.get(f"{name}.port") for name in ("notification", "storage")}
        self._options = options | ports | {"oidc_port": self.get("oidc.port")}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def __getattr__(self, name):
        return _Remote(self, name)

    def get(self, path):
        return self.ask("get", path)

    def set(self, path, value):
        self.ask("set", path, value)

    def freeze(self):
        self._child.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._child.send_signal(signal.SIGCONT)

    def kill(self):
        with self._child:
            self._child.kill()

    def restart(self):
        """Come back on the same ports, with nothing stored."""
        self.kill()
        self._start(self._options)

    def ask(self, *question):
        pickle.dump(question, self._child.stdin)
        self._child.stdin.flush()
        answer = pickle.load(self._child.stdout)
        if isinstance(answer, Exception):
            raise answer
        return answer


def _obey(peers, verb, path, *arguments):
    *owners, name = path.split(".")
    owner = functools.reduce(getattr, owners, peers)
    if verb == "set":
        return setattr(owner, name, *arguments)
    found = getattr(owner, name)
    return found(*arguments[0], **arguments[1]) if verb == "call" else found


def main():
    questions, answers = sys.stdin.buffer, sys.stdout.buffer
    with Peers(**pickle.load(questions)[0]) as peers:
        answer = None
        while True:
            pickle.dump(answer, answers)
            answers.flush()
            if not questions.peek(1):
                return
            try:
                answer = _obey(peers, *pickle.load(questions))
            except Exception as error:
                answer = error


if __name__ == "__main__":
    main()
