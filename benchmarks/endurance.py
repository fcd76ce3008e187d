"""Whether memory and descriptors level off, over many conversions and many reconnects."""

import argparse
import functools
import io
import subprocess
import tempfile
from pathlib import Path

import psutil
import trio
from PIL import Image

import thumbtrio
from benchmarks.broker import running
from benchmarks.harness import THUMBTRIO, environment, report
from tests.support import eventually

ROUNDS = 20
FORMATS = ("jpeg", "png", "webp", "gif", "tiff")


def usage(process: psutil.Process) -> tuple[float, int]:
    """MiB and descriptors, with those of its children."""
    family = [process, *process.children()]
    return sum(p.memory_info().rss for p in family) / 2**20, sum(p.num_fds() for p in family)


def report_growth(label: str, samples: list[tuple[float, int]]) -> None:
    """Over the second half, when caches have filled."""
    (memory, descriptors), last = samples[len(samples) // 2 - 1], samples[-1]
    course = " ".join(f"{mebibytes:.0f}" for mebibytes, _ in samples[:: len(samples) // 10])
    report(f"{label}: memory gained", last[0] - memory, "MiB", at_most=5, note=course)
    report(f"{label}: descriptors gained", last[1] - descriptors, at_most=0, note=f"of {last[1]}")


def convert(folder: Path, conversions: int) -> None:
    """One `watch`, given new files in rounds."""
    pictures = {format: io.BytesIO() for format in FORMATS}
    for format, file in pictures.items():
        Image.radial_gradient("L").resize((300, 200)).convert("RGB").save(file, format)
    samples, each = [], conversions // ROUNDS
    command = (*THUMBTRIO, "watch", folder)
    with subprocess.Popen(command, env=environment(), stderr=subprocess.DEVNULL) as watch:
        for round in range(ROUNDS):
            (folder / str(round)).mkdir()
            for number in range(each):
                format = FORMATS[number % len(FORMATS)]
                name = f"{round}/{number}.{format}"  # In the bytes too, or it would be reused.
                (folder / name).write_bytes(pictures[format].getvalue() + name.encode())
            made = folder / f".thumbs/512x512/{round}"
            eventually(lambda made=made: len(list(made.glob("*"))) == each)
            samples.append(usage(psutil.Process(watch.pid)))
        watch.terminate()
    report_growth(f"watch, {conversions:,} conversions", samples)


async def reconnect(address: str, broker: psutil.Process, reconnects: int) -> None:
    """Each time the queue is deleted, the session ends and the consumer creates it again."""
    handled, receive = trio.open_memory_channel[None](1)
    groups, ours, theirs = [thumbtrio.FilterGroup("bench")], [], []
    settings = thumbtrio.ConsumeSettings(base_backoff=0.001)
    async with thumbtrio.connect(address) as client, trio.open_nursery() as nursery:
        consume = functools.partial(thumbtrio.consume, settings=settings)
        await nursery.start(consume, client, "brief", groups, lambda _: handled.send(None))
        for number in range(1, reconnects + 1):
            await client.delete_queue("brief")
            await client.create_queue("brief", groups)
            await client.publish(thumbtrio.Event("bench", {"number": number}))
            await receive.receive()
            async with thumbtrio.connect(address) as visitor:
                await visitor.create_queue("brief", groups)
            if number % (reconnects // ROUNDS) == 0:
                process = psutil.Process()
                ours.append((process.memory_info().rss / 2**20, process.num_fds()))
                theirs.append(usage(broker))
        nursery.cancel_scope.cancel()
    report_growth(f"consumer, {reconnects:,} reconnects", ours)
    report_growth(f"broker, {reconnects:,} reconnects", theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reconnects", type=int, default=1000)
    parser.add_argument("--conversions", type=int, default=20_000)
    arguments = parser.parse_args()
    with running() as server:
        trio.run(reconnect, server.address, server.process, arguments.reconnects)
    with tempfile.TemporaryDirectory() as folder:
        convert(Path(folder), arguments.conversions)


if __name__ == "__main__":
    main()
