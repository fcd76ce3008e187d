"""Put a thumbnail beside each uploaded image: python thumbnail_service.py HOST:PORT FOLDER"""

import sys

import trio

import thumbtrio
from thumbtrio import Delivery, FilterGroup, Specification


async def main(endpoint: str, folder: str) -> None:
    async def make_thumbnails(delivery: Delivery) -> None:
        for event in delivery.events:
            image = trio.Path(folder, trio.Path(str(event.message.get("file_path"))).name)
            try:
                source, boxes = await image.read_bytes(), [Specification(256, 256)]
                [thumbnail] = await trio.to_thread.run_sync(thumbtrio.render, source, boxes)
            except (FileNotFoundError, thumbtrio.RenderError) as error:  # A retry cannot help.
                print(f"skipped {image.name!r}: {error}", file=sys.stderr)
            else:
                await trio.Path(f"{image}.webp").write_bytes(thumbnail.data)

    uploads = [FilterGroup.below("storage.file.created", "/images/")]
    async with thumbtrio.connect(endpoint) as client:
        await thumbtrio.consume(client, "thumbnails", uploads, make_thumbnails)


trio.run(main, *sys.argv[1:])
