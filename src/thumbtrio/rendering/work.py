"""What a render process does with a job."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import attrs
from PIL import Image

from thumbtrio.core.specification import MAX_SIDE
from thumbtrio.rendering.imaging import Conversion, decoders
from thumbtrio.rendering.imaging.faults import OverAllowance
from thumbtrio.rendering.imaging.source_file import OpenedSource
from thumbtrio.rendering.memory import exhausted
from thumbtrio.rendering.messages import Job, Reply, pack
from thumbtrio.rendering.protocol import Rendered, RenderError
from thumbtrio.rendering.version import LIBRARIES


def run(job: Job, source_file: int, ask: Callable[[bytes], int]) -> bytes:
    """The packed reply. `ask` has the parent put blocks in the file, and returns their length."""

    def fetch(blocks: range) -> bytes:
        return os.pread(source_file, ask(pack(blocks)), 0)

    try:
        if job.in_part:
            return pack(_reply(job, OpenedSource(job.length, fetch, job.limits)))
        return pack(_reply(job, os.pread(source_file, job.length, 0)))
    except MemoryError:
        return pack(Rendered.failed(exhausted(), len(job.specifications)))


def _reply(job: Job, source: bytes | OpenedSource) -> Reply:
    # Pillow's own check guards the few allocations that come before ours.
    Image.MAX_IMAGE_PIXELS = max(job.limits.pixels, MAX_SIDE**2)
    # The parent keeps the time, since only it knows how long we were paused.
    limits = attrs.evolve(job.limits, seconds=sys.float_info.max)
    try:
        conversion = Conversion(
            source,
            job.specifications,
            limits,
            extension=job.extension,
            with_facts=job.with_facts,
            earlier=job.earlier,
            allowed=job.memory,
        )
        return conversion.run() if conversion.memory <= job.memory else conversion.memory
    except RenderError as error:
        if isinstance(error, OverAllowance) and job.memory < limits.memory_bytes:
            return limits.memory_bytes
        return Rendered.failed(error, len(job.specifications))


def compile_decoders() -> None:
    """After an install that left no bytecode, import once what is otherwise imported on first use.

    A confined process cannot save bytecode, so each one would compile NumPy and the like again.
    """
    if sys.dont_write_bytecode:
        return
    files = Path(decoders.__file__).parent.glob("[a-z]*.py")
    names = [*(f"{decoders.__name__}.{file.stem}" for file in files), *LIBRARIES]
    if any(map(_needs_compiling, names)):
        for name in names:
            with suppress(Exception):  # It is reported if a source needs it.
                import_module(name)


def _needs_compiling(name: str) -> bool:
    spec = find_spec(name)
    if not (spec and spec.cached) or os.path.exists(spec.cached):
        return False
    return os.access(next(filter(Path.exists, Path(spec.cached).parents)), os.W_OK)
