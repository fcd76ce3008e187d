"""Render processes whose decoder misbehaves on request.

A source that starts with `RUN ` is Python, which the process runs in its decoder's place before it
decodes a small picture. After `PART`, it has the open `file`, and may set `picture`.
`install` puts this file where the process imports it as it starts.
"""

import os
import shutil
from pathlib import Path

GIF = b"GIF89a\1\0\1\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\1\0\1\0\0\2\2D\1\0;"


def running(code):
    return b"RUN " + code.encode()


HANGS = running("import time; time.sleep(3600)")


def install(folder, monkeypatch):
    shutil.copy(__file__, folder / "sitecustomize.py")
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


def proc(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_text()
    except OSError:
        return ""


def render_processes(parent=None):
    parent = parent or os.getpid()
    children = proc(parent, f"task/{parent}/children")
    return [int(pid) for pid in children.split() if "child.py" in proc(pid, "cmdline")]


def _misbehave():
    import socket  # noqa: F401

    from thumbtrio.rendering.formats import SourceFormat
    from thumbtrio.rendering.imaging import conversion

    real, real_identify = conversion.open_decoder, conversion.identify
    in_part = SourceFormat("GIF", "video", "", None, "gif", in_part=True)

    def identify(head, extension):
        format = real_identify(GIF if head.startswith((b"RUN ", b"PART")) else head, extension)
        return in_part if head.startswith(b"PART") else format

    def open_decoder(format, source):
        if format.in_part and format.name == "GIF":
            names = {"os": os, "file": source, "picture": GIF}
            exec(source.read(1000)[4:].rstrip(b"\0"), names)
            source = names["picture"]
        elif not format.in_part and source.startswith(b"RUN "):
            exec(source[4:], {"os": os})
            source = GIF
        return real(format, source)

    conversion.open_decoder, conversion.identify = open_decoder, identify


if __name__ == "sitecustomize":
    _misbehave()
