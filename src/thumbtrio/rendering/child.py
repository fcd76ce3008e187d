"""A render process. It is run as a script, so that it imports neither its package nor Trio.

It reads one pickled job at a time from the socket that is its standard input. The source waits in
the file whose descriptor is the first argument. Each answer is a length and that many bytes: none
once it has started, and for each job none as it begins, then the reply. Before that, it may
ask for blocks of the source, and is sent their length once they are in the file.
"""

import gc
import os
import pickle
import signal
import sys


def main() -> None:
    # A service manager signals every process; the parent still needs us while it drains.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with open(0, "rb") as jobs, open(0, "wb", closefd=False) as answers:

        def answer(data: bytes = b"") -> None:
            answers.writelines((len(data).to_bytes(8), data))
            answers.flush()

        def ask(request: bytes) -> int:
            answer(request)
            length: int = pickle.load(jobs)
            return length

        gc.disable()  # Imports make no garbage worth the time to look for it.
        try:
            from thumbtrio.rendering import work
            from thumbtrio.rendering.sandbox import confine

            work.compile_decoders()
            # From here on, only C libraries would write there, about files that they do not name.
            os.dup2(sys.stdout.fileno(), sys.stderr.fileno())
            confine()
        except Exception as error:
            answer(repr(error).encode(errors="replace"))
            return
        gc.freeze()
        gc.enable()

        answer()
        while jobs.peek(1):
            job = pickle.load(jobs)
            answer()
            answer(work.run(job, int(sys.argv[1]), ask))


if __name__ == "__main__":
    main()
