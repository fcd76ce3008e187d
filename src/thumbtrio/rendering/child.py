"""A render process. It is run as a script, so that it imports neither its package nor Trio.

It reads one pickled job at a time from the socket that is its standard input, and answers there
with a length and a pickle. The source waits in the file whose descriptor is the first argument.
"""

import gc
import os
import pickle
import signal
import sys
from typing import Any


def main() -> None:
    # A service manager signals every process; the parent still needs us while it drains.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    gc.disable()  # Imports make no garbage worth the time to look for it.
    from PIL import Image

    from thumbtrio.core.specification import MAX_SIDE
    from thumbtrio.rendering.imaging import Conversion
    from thumbtrio.rendering.protocol import Rendered, RenderError

    gc.freeze()
    gc.enable()
    # From here on, only C libraries would write there, about files that they do not name.
    os.dup2(sys.stdout.fileno(), sys.stderr.fileno())
    source_file = int(sys.argv[1])

    def convert(length: int, specifications: Any, limits: Any, facts: bool, memory: int) -> object:
        # Pillow's own check guards the few allocations that come before ours.
        Image.MAX_IMAGE_PIXELS = max(limits.pixels, MAX_SIDE**2)
        try:
            source = os.pread(source_file, length, 0)
            conversion = Conversion(source, specifications, limits, with_facts=facts)
            return conversion.run() if conversion.memory <= memory else conversion.memory
        except RenderError as error:
            return Rendered.failed(error, len(specifications))

    with open(0, "rb") as jobs, open(0, "wb", closefd=False) as replies:

        def reply(value: object) -> None:
            data = pickle.dumps(value)
            replies.write(len(data).to_bytes(8) + data)
            replies.flush()

        reply("ready")
        while jobs.peek(1):
            reply(convert(*pickle.load(jobs)))


if __name__ == "__main__":
    main()
