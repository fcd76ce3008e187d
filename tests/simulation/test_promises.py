"""The promises hold at rest, whatever happened on the way.

`SEEDS=1234` replays one history, and `SEEDS=0:10000` runs a range.
"""

import logging
import os

import pytest

from tests.simulation.world import BYSTANDER, SOURCES, SPECIFICATIONS, simulate
from thumbtrio.consumer.settlements import Settlements
from thumbtrio.core.addresses import Resource
from thumbtrio.pipeline.layout import Layout
from thumbtrio.pipeline.orchestrator import Orchestrator
from thumbtrio.pipeline.visit import Visit
from thumbtrio.testing.rendering import FakeRenderer

first, _, last = os.environ.get("SEEDS", "0:300").partition(":")
SEEDS = range(int(first), int(last or int(first) + 1))


@pytest.fixture(autouse=True)
def _only_crashes_are_logged(caplog):
    caplog.set_level(logging.ERROR, "thumbtrio")


def check(world):
    assert world.violations == []
    stored = dict(world.storage.objects)
    for address, data in world.truth.items():
        assert address in stored, "we deleted what we did not make"
        assert stored[address].data == data
    for source in SOURCES:
        check_source(world, source, stored)
    assert stored.keys() == world.truth.keys(), "we left something behind"


def check_source(world, source, stored):
    data = world.truth.get(source)
    renders = data is not None and data != b"corrupt"
    expected = []
    for specification in SPECIFICATIONS:
        destination = world.layout.template.render(Resource(source), specification)
        thumbnail = stored.pop(destination, None)
        if renders:
            assert thumbnail, f"{destination} is missing"
            assert thumbnail.data == FakeRenderer.thumbnail_of(data, specification)
            expected.append((destination, thumbnail.identity, stored[source].identity))
        elif thumbnail:
            # Its job was lost between writing and recording, so nothing proves that it is ours.
            unprovable = world.worker_queue_was_deleted and data is None
            assert unprovable, f"{destination} outlived its source"
    entries = [e for e in world.entries[source] if data is None or e.thumbnail.address != BYSTANDER]
    found = [(e.thumbnail.address, e.thumbnail.identity, e.target.identity) for e in entries]
    assert sorted(found) == expected
    if world.place != "omniverse":
        verdicts = [(f.source.identity, f.reason) for f in world.failures[source]]
        refused = (
            [(stored[source].identity, "the picture is corrupt")] * 2 if data == b"corrupt" else []
        )
        assert verdicts == refused


@pytest.mark.parametrize("seed", SEEDS)
def test_promises_hold(seed, caplog):
    check(simulate(seed))
    assert [record.exc_info[1] for record in caplog.records if record.exc_info] == []


@pytest.mark.parametrize("seed", range(12))
def test_a_seed_replays_exactly(seed):
    assert simulate(seed).history == simulate(seed).history


def without_the_second_look(monkeypatch):
    look = Visit._look_and_act

    async def look_once(visit):
        await look(visit)
        visit._changed = False

    monkeypatch.setattr(Visit, "_look_and_act", look_once)


def believing_delete_events(monkeypatch):
    async def absent(orchestrator, address):
        return None

    monkeypatch.setattr(Orchestrator, "_stat", absent)


def trusting_what_entries_claim(monkeypatch):
    monkeypatch.setattr(Layout, "owns", lambda layout, source, entry: entry.claims_generated)


def settling_twice(monkeypatch):
    nack = Settlements.nack
    monkeypatch.setattr(Settlements, "nack", lambda s, tag: (nack(s, tag), nack(s, tag)))


@pytest.mark.parametrize(
    "sabotage",
    [without_the_second_look, believing_delete_events, trusting_what_entries_claim, settling_twice],
)
def test_a_missing_guard_is_caught(sabotage, monkeypatch):
    sabotage(monkeypatch)
    with pytest.raises(AssertionError):  # noqa: PT012
        for seed in range(300):
            check(simulate(seed))
