"""The promises hold at rest, whatever happened on the way.

`SEEDS=1234` replays one history, and `SEEDS=0:10000` runs a range.
"""

import logging
import os

import pytest

from tests.simulation.clips import picture_of
from tests.simulation.places import OUT, VARIANTS, Folder, Omniverse
from tests.simulation.world import BYSTANDERS, SOURCES, simulate
from thumbtrio.consumer.settlements import Settlements
from thumbtrio.consumer.streams import Streams
from thumbtrio.pipeline.destinations import Destinations
from thumbtrio.pipeline.layout import Layout
from thumbtrio.pipeline.orchestrator import Orchestrator
from thumbtrio.pipeline.reading import Parts
from thumbtrio.pipeline.visit import Visit
from thumbtrio.testing.rendering import FakeRenderer

first, _, last = os.environ.get("SEEDS", "0:300").partition(":")
SEEDS = range(int(first), int(last or int(first) + 1))
QUICK = 10
REASONS = {b"corrupt": "the picture is corrupt", b"crash": "the render process died"}


@pytest.fixture(autouse=True)
def _only_crashes_are_logged(caplog):
    caplog.set_level(logging.ERROR, "thumbtrio")


def check(world):
    assert world.violations == []
    assert world.healthy_wait < world.kind.longest_wait
    stored = {a: o for a, o in world.stored.items() if not a.startswith(OUT + ".thumbtrio")}
    for address, data in world.truth.items():
        assert address in stored, "we deleted what we did not make"
        assert stored[address].data == data
    failing = [source for source in SOURCES if not check_source(world, source, stored)]
    assert stored.keys() == world.truth.keys(), "we left something behind"
    if world.kind is not Omniverse:
        status = world.status
        assert (status.failed, status.pending, status.outdated) == (len(failing), 0, 0)


def check_source(world, source, stored):
    """Takes its thumbnails out of `stored`. Returns False if it should be reported as failed."""
    data, record = picture_of(world.truth.get(source)), world.records[source]
    renders = data is not None and data not in REASONS
    expected, is_hand_made = [], False
    for variant, destination in zip(VARIANTS, world.destinations(source), strict=True):
        if destination in world.truth:
            is_hand_made = True
        elif renders:
            thumbnail = stored.pop(destination, None)
            assert thumbnail, f"{destination} is missing"
            assert thumbnail.data == FakeRenderer.thumbnail_of(data, variant.specification)
            expected.append((destination, thumbnail.identity, stored[source].identity))
        elif stored.pop(destination, None):
            # Its job was lost between writing and recording, and Omniverse has no --prune.
            excused = world.kind is Omniverse and world.lost_jobs and data is None
            assert excused, f"{destination} outlived its source"
    entries = [e for e in record.entries if e.thumbnail.address not in BYSTANDERS]
    found = [(e.thumbnail.address, e.thumbnail.identity, e.source_identity) for e in entries]
    assert sorted(found) == expected
    fails = data in REASONS or (renders and is_hand_made)
    if world.kind is not Omniverse:
        assert bool(record.failures) == fails
        for failure in record.failures:
            is_blocked = "is in the way" in failure.reason and is_hand_made
            assert is_blocked or (failure.refused_by and REASONS[data] in failure.reason)
    if world.kind is Folder and expected:
        told = [{t["version"] for t in event["data"]["thumbnails"]} for event in world.place.told]
        assert {entry.version for entry in entries} in told, "the application was never told"
    return not fails


def mostly_slow(seeds, quick):
    return [pytest.param(s, marks=[pytest.mark.slow] * (s - seeds[0] >= quick)) for s in seeds]


@pytest.mark.parametrize("seed", SEEDS if "SEEDS" in os.environ else mostly_slow(SEEDS, QUICK))
def test_promises_hold(seed, caplog):
    check(simulate(seed))
    assert [record.exc_info[1] for record in caplog.records if record.exc_info] == []


@pytest.mark.parametrize("seed", mostly_slow(range(12), 1))
def test_a_seed_replays_exactly(seed):
    assert simulate(seed).history == simulate(seed).history


def without_the_second_look(monkeypatch):
    look = Visit._look_and_act

    async def look_once(visit):
        await look(visit)
        return False

    monkeypatch.setattr(Visit, "_look_and_act", look_once)


def believing_delete_events(monkeypatch):
    async def absent(orchestrator, address):
        return None

    monkeypatch.setattr(Orchestrator, "_stat", absent)


def trusting_what_entries_claim(monkeypatch):
    monkeypatch.setattr(Layout, "owns", lambda layout, source, entry: entry.generated)


def replacing_any_file(monkeypatch):
    async def ours(destinations, job, record, blob):
        return True

    monkeypatch.setattr(Destinations, "is_ours", ours)


def judging_a_video_by_its_ends(monkeypatch):
    async def has(parts, sample):
        return True

    monkeypatch.setattr(Parts, "has", has)


def with_one_window(monkeypatch):
    monkeypatch.setattr(Streams, "make_room", lambda streams, total: None)
    monkeypatch.setattr(Streams, "review", lambda streams: None)


def settling_twice(monkeypatch):
    nack = Settlements.nack
    monkeypatch.setattr(Settlements, "nack", lambda s, tag: (nack(s, tag), nack(s, tag)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "sabotage",
    [
        without_the_second_look,
        believing_delete_events,
        trusting_what_entries_claim,
        replacing_any_file,
        judging_a_video_by_its_ends,
        with_one_window,
        settling_twice,
    ],
)
def test_a_missing_guard_is_caught(sabotage, monkeypatch):
    sabotage(monkeypatch)
    with pytest.raises(AssertionError):  # noqa: PT012
        for seed in range(300):
            check(simulate(seed))
