"""A render process. It is run as a script, so that it imports neither its package nor Trio.

It reads one pickled job at a time from the socket that is its standard input, and answers there
with a length and a pickle. The source waits in the file whose descriptor is the first argument.
"""

import os
import pickle
import signal
import sys


def main() -> None:
    # A service manager signals every process; the parent still needs us while it drains.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    from thumbtrio.imaging import render
    from thumbtrio.renderer import RenderError

    # From here on, only C libraries would write there, about files that they do not name.
    os.dup2(sys.stdout.fileno(), sys.stderr.fileno())
    source_file = int(sys.argv[1])
    with open(0, "rb") as jobs, open(0, "wb", closefd=False) as replies:

        def reply(value: object) -> None:
            data = pickle.dumps(value)
            replies.write(len(data).to_bytes(8) + data)
            replies.flush()

        reply("ready")
        while jobs.peek(1):
            length, specifications, limits, _ = pickle.load(jobs)
            try:
                reply(render(os.pread(source_file, length, 0), specifications, limits=limits))
            except RenderError as error:
                reply([error] * len(specifications))


if __name__ == "__main__":
    main()
