"""What the process pool adds to `thumbtrio.render`, and whether its processes grow."""

import io
import time

import psutil
import trio
from PIL import Image

import thumbtrio
from benchmarks.harness import CORES, report
from thumbtrio.rendering import open_render_pool
from thumbtrio.runtime.tasks import gather

SPECIFICATIONS = [thumbtrio.Specification(size, size) for size in (256, 512)]
BATCH = 2000


def tiny(format: str, side: int = 16) -> bytes:
    file = io.BytesIO()
    Image.radial_gradient("L").resize((side, side)).convert("RGB").save(file, format)
    return file.getvalue()


def tree_cpu() -> float:
    children = psutil.Process().children()
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in children)


def children_mebibytes() -> float:
    return sum(child.memory_info().rss for child in psutil.Process().children()) / 2**20


async def main() -> None:
    async with open_render_pool(CORES, thumbtrio.Limits()) as pool:

        async def milliseconds_each(source: bytes, count: int = BATCH) -> float:
            async def caller(_: int) -> None:
                for _ in range(count // (2 * CORES)):
                    results = await pool.render(source, SPECIFICATIONS)
                    assert all(isinstance(result, thumbtrio.Thumbnail) for result in results)

            start = tree_cpu()
            await gather(caller, range(2 * CORES))
            return (tree_cpu() - start) * 1000 / count

        for format in ("JPEG", "PNG"):
            source = tiny(format)
            await milliseconds_each(source)
            thumbtrio.render(source, SPECIFICATIONS)
            start = time.process_time()
            for _ in range(BATCH):
                thumbtrio.render(source, SPECIFICATIONS)
            direct = (time.process_time() - start) * 1000 / BATCH
            report(f"tiny {format}: CPU in render", direct, "ms")
            report(f"tiny {format}: CPU through the pool", await milliseconds_each(source), "ms")

        sources = [tiny(format, 32) for format in ("JPEG", "PNG", "WEBP", "GIF", "TIFF")]
        for source in sources:
            await milliseconds_each(source, 100)
        before = children_mebibytes()
        for source in sources:
            await milliseconds_each(source, 20_000 // len(sources))
        report("growth over 20,000 conversions", children_mebibytes() - before, "MiB", at_most=10)


if __name__ == "__main__":
    trio.run(main)
