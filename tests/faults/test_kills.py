"""SIGKILL at random moments. CI kills each of the four commands 25 times; `KILLS` sets that."""

import itertools
import os
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import grpc
import psutil
import pytest
from PIL import Image

from tests.broker.command import BrokerProcess, command, name_in
from tests.mirror.library import photo
from tests.peers.together import Peers
from tests.service.running import ROOT, Deployment, thumbnail_of
from tests.support import BLUE, GREEN, RED, colour_of, eventually, picture

KILLS = int(os.environ.get("KILLS", 25 if os.environ.get("CI") else 4))
PICTURES = {colour: picture(colour) for colour in (RED, GREEN, BLUE)}

pytestmark = pytest.mark.timeout(1200)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kill_at_random(process, dice, progress):
    """During start-up, or some way into the work. Returns how many children died with it."""
    if dice.random() < 0.3:
        time.sleep(dice.random())
    else:
        enough = progress() + dice.randint(1, 20)
        eventually(lambda: progress() >= enough or process.poll() is not None)
        time.sleep(dice.random() / 100)
    process.send_signal(signal.SIGSTOP)  # So that it starts no child that we do not see.
    children = psutil.Process(process.pid).children() if process.returncode is None else []
    process.kill()
    process.wait()
    eventually(lambda: not any(map(is_alive, children)))
    return len(children)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sync", "watch"])
def test_a_killed_run_leaves_whole_thumbnails_and_the_next_finishes(library, name):
    dice, truth, children = random.Random(name), {}, 0

    def written_since(began):
        times = []
        for path in library.out.glob("256x256/*/*"):
            with suppress(FileNotFoundError):
                times.append(path.stat().st_mtime)
        return sum(moment >= began for moment in times)

    for _ in range(KILLS):
        for number in dice.sample(range(60), 35):
            truth[source := f"{number % 3}/{number}.jpg"] = dice.choice([*PICTURES])
            library.add(source, photo(truth[source]))
        for source in dice.sample(sorted(truth), 5):
            del truth[source]
            (library.source / source).unlink()
        progress = partial(written_since, time.time())
        children += kill_at_random(library.start(name), dice, progress)
        for path in library.out.glob("*x*/*/*"):
            with Image.open(path) as image:
                image.load()
    assert children
    library.sync()
    assert library.thumbnails("512x512") == truth.keys()
    assert {
        source: colour_of(library.thumbnail(source)) for source in library.thumbnails()
    } == truth
    assert list((library.out / ".thumbtrio-tmp").iterdir()) == []
    assert library.sync() == {"unchanged": len(truth)}


@pytest.mark.slow
def test_a_killed_worker_loses_no_job():
    dice, truth = random.Random(1), {}
    with Peers() as peers, Deployment(peers) as deployment:
        peers.notification.delivery_limit = 10 * KILLS
        _, worker = deployment.both()
        for _ in range(KILLS):
            for number in dice.sample(range(30), 15):
                colour = dice.choice([*PICTURES])
                truth[f"{number}.jpg"] = peers.storage.put(f"{ROOT}{number}.jpg", PICTURES[colour])
            kill_at_random(worker.process, dice, lambda: peers.storage.count("Write"))
            worker = deployment.worker()
        for name, identity in truth.items():
            deployment.wait_thumbnails(name, identity)
        deployment.wait_idle()
        thumbnails = {thumbnail_of(name, side) for name in truth for side in (256, 512)}
        assert set(peers.storage.addresses()) == thumbnails | {ROOT + name for name in truth}


@pytest.mark.slow
def test_a_killed_broker_loses_no_confirmed_event(tmp_path):
    def publish(server):
        with suppress(grpc.RpcError):
            while True:
                batch = [next(numbers) for _ in range(10)]
                server.publish(queue, *batch)
                confirmed.extend(batch)

    def consume(server, until=None):
        with server.with_acks(queue) as stream:
            for response in stream:
                if name_in(response) == until:
                    return
                received.add(name_in(response))
                stream.send(ack_delivery_tags=[response.delivery_tag])

    store, dice = tmp_path / "db", random.Random(2)
    numbers, confirmed, received = itertools.count(), [], set()
    with BrokerProcess(store) as server:
        queue = server.queue()
    for _ in range(KILLS):
        with subprocess.Popen(command(store), stderr=subprocess.DEVNULL) as starting:
            time.sleep(dice.random())
            starting.kill()
        with ThreadPoolExecutor(4) as pool, BrokerProcess(store, "--delivery-limit=off") as server:
            publishers = [pool.submit(publish, server) for _ in range(3)]
            pool.submit(consume, server)
            kill_at_random(server.process, dice, lambda: len(confirmed) // 20)
            for publisher in publishers:
                publisher.result()
    with BrokerProcess(store) as server:
        server.publish(queue, "end")
        consume(server, until="end")
    assert confirmed
    assert received >= set(confirmed)


@pytest.mark.slow
@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_lost_render_process_costs_no_thumbnail(library, fate):
    for number in range(200):
        library.add(f"{number}.jpg")
    process = library.start("sync", "--jobs", "1", "--render-timeout", "5")
    eventually(library.thumbnails)
    [renderer] = psutil.Process(process.pid).children()
    renderer.send_signal(fate)
    assert process.wait() == 0
    assert library.log.read_text().startswith("200 generated")
    assert not is_alive(renderer)
