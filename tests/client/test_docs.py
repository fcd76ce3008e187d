"""Runs every example in three pages of the manual, and the one in examples/."""

import json
import os
import re
import subprocess
import sys

import pytest
import trio
from PIL import Image

from tests.client.conftest import make_dead_letters, make_dead_letters_at
from tests.manual.pages import PROJECT, SHELL_PATH, examples, promised_output
from tests.support import PATIENCE, picture
from thumbtrio import Event, FilterGroup
from thumbtrio.testing import run_until_idle

DEFAULT_ADDRESS = "127.0.0.1:50051"


@pytest.mark.slow
@pytest.mark.queue_policy(delivery_limit=0)
@pytest.mark.parametrize("code", examples("docs/library.md", "python"), ids=lambda _: "example")
async def test_the_library_prints_what_its_comments_say(code, real_broker, real_client, tmp_path):
    (tmp_path / "photo.jpg").write_bytes(picture(size=(800, 600)))
    await real_client.create_queue("billing", [FilterGroup.below("order.placed")])
    await real_client.publish(Event("order.placed", {"order": "dead"}))
    await make_dead_letters(real_client, "billing", 1)
    command = [sys.executable, "-c", code.replace(DEFAULT_ADDRESS, real_broker.grpc)]
    done = await trio.run_process(command, cwd=tmp_path, capture_stdout=True)
    assert done.stdout.decode().splitlines() == promised_output(code)


@pytest.mark.slow
def test_the_testing_examples_pass_in_a_project_with_no_configuration(tmp_path):
    for number, code in enumerate(examples("docs/testing.md", "python")):
        (tmp_path / f"test_{number}.py").write_text(code)
    command = [sys.executable, "-m", "pytest", "--strict-markers", "-W", "error", "-rs"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert re.search(r"\d+ passed, 1 skipped in", done.stdout), done.stdout


@pytest.mark.slow
def test_the_operating_examples_work(server, nvidia, rabbitmq, library):
    ours = {
        DEFAULT_ADDRESS: server.address,
        "amqp://user:password@rabbit/": rabbitmq.url,
        "event-consumer:50052": nvidia.endpoint,
    }

    def start(code):
        targets = re.findall(r"(?:BROKER=|--broker )(\S+)", code)
        assert set(targets) <= {*ours, "photos"}, "it would reach a broker that is not the test's"
        for address, replacement in ours.items():
            code = code.replace(address, replacement)
        return subprocess.Popen(
            ["bash", "-euc", code],
            cwd=library.base,
            env=os.environ | {"PATH": SHELL_PATH, "THUMBTRIO_BROKER": server.address},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(process):
        printed, remarks = process.communicate(timeout=PATIENCE)
        assert process.returncode == 0, remarks
        return printed

    library.add("a.jpg")
    library.watch()
    make_dead_letters_at(nvidia, "q", 2)
    *alone, tailing, publishing = examples("docs/operating.md", "sh")
    printed = "".join(finish(start(code)) for code in alone)
    assert "Discarded 1 event from queue uploads." in printed
    assert len(json.loads((library.base / "letters.json").read_text())["letters"]) == 2
    tail = start(tailing)
    assert tail.stderr.readline().startswith("Listening")
    finish(start(publishing))
    tailed = [json.loads(line)["message"]["name"] for line in finish(tail).splitlines()]
    assert tailed == ["b.jpg", "c.jpg"]


async def test_the_thumbnail_service(real_broker, real_client, tmp_path):
    example = PROJECT / "examples/thumbnail_service.py"
    assert len(example.read_text().splitlines()) < 30
    (tmp_path / "a.jpg").write_bytes(picture(size=(800, 600)))
    (tmp_path / "corrupt.jpg").write_bytes(b"corrupt")
    await real_client.create_queue("thumbnails", [FilterGroup.below("storage.file.created")])
    for path in "/images/corrupt.jpg", "/images/missing.jpg", "/images/a.jpg":
        await real_client.publish(Event("storage.file.created", {"file_path": path}, path))
    command = [sys.executable, example, real_broker.grpc, tmp_path]
    await run_until_idle(real_broker, "thumbnails", trio.run_process, command)
    assert [path.name for path in tmp_path.glob("*.webp")] == ["a.jpg.webp"]
    with Image.open(tmp_path / "a.jpg.webp") as thumbnail:
        assert thumbnail.size == (256, 192)
