"""How long a good delivery waits behind ones that always ask for a retry, on each broker."""

import argparse
import logging
import tempfile
from pathlib import Path
from typing import Any

import trio

from benchmarks.harness import report
from tests.consumer.brokers import PROMISED, open_broker
from tests.consumer.workload import names, open_workload
from tests.fleet import servers

PAUSE = 0.25


async def measure(kind: str, folder: Path, rabbitmq: Any, seconds: float) -> None:
    count, limit = PROMISED[kind]
    async with open_broker(kind, folder, rabbitmq) as broker, open_workload(broker) as workload:
        await workload.publish(*names("bad", count), "good")
        began = trio.current_time()
        await workload.start()
        await workload.wait_finished("good")
        cold = trio.current_time() - began
        later: list[float] = []
        while not later or trio.current_time() < began + seconds:
            await trio.sleep(PAUSE)
            later.append(await workload.seconds_for(f"good {len(later)}"))
    report(f"{kind}, behind {count}: at a cold start", cold, "s", at_most=limit)
    report(f"{kind}, behind {count}: longest of {len(later)} later", max(later), "s", at_most=limit)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--seconds", type=float, default=65, help="for each broker; the retries come due at 60"
    )
    seconds = parser.parse_args().seconds
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder, servers.run_rabbitmq(Path(folder)) as rabbitmq:
        for kind in PROMISED:
            trio.run(measure, kind, Path(folder), rabbitmq, seconds)


if __name__ == "__main__":
    main()
