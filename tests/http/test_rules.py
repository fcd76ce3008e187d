"""The parts with no I/O."""

from collections import Counter

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.exceptions import HTTPException

from thumbtrio.core.specification import Format, Specification
from thumbtrio.core.variant import Variant
from thumbtrio.mirror.http import events
from thumbtrio.mirror.http.catalog import Catalog, Query
from thumbtrio.mirror.http.headers import best_variant, cache_control
from thumbtrio.mirror.settings import STATES

texts = st.text(st.sampled_from("aA/0\udcff\U0010ffff"), max_size=4)
names, reasons = texts.filter(bool), st.sampled_from([None, "x", "y"])
changes = st.lists(st.tuples(names, st.sampled_from([None, *STATES]), reasons), max_size=30)
queries = st.builds(
    Query,
    st.sampled_from(["", "a", "a/", "/", "\U0010ffff"]),
    st.just(frozenset(STATES)) | st.frozensets(st.sampled_from(STATES)),
    st.sampled_from(["", "a"]),
    reasons,
)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(changes, min_size=2, max_size=2), queries, texts)
def test_the_catalog_answers_as_reading_every_name_would(rounds, query, after):
    catalog, known = Catalog(), {}
    for some in rounds:
        for name, state, reason in some:
            known[name] = state, reason
            catalog.put(name, state, reason) if state else catalog.remove(name)
        wanted = sorted(
            name
            for name, (state, reason) in known.items()
            if name.startswith(query.prefix) and query.text in name.lower()
            if state in query.states and query.reason in (None, reason)
        )
        found, rests = catalog.select(query), [name[len(query.prefix) :] for name in wanted]
        assert found.count() == len(wanted)
        assert list(found.names(after)) == [name for name in wanted if name > after]
        assert list(found.files().names()) == [query.prefix + r for r in rests if "/" not in r]
        folders = Counter(f"{query.prefix}{r.partition('/')[0]}/" for r in rests if "/" in r)
        assert found.folders() == sorted(folders.items())
        assert catalog.problems == Counter(entry for entry in known.values() if all(entry))
        assert +Counter(catalog.counts) == Counter(state for state, _ in known.values() if state)


@pytest.mark.parametrize(
    ("formats", "accept", "best"),
    [
        ("jpeg webp avif", "image/avif,image/webp,image/apng,image/*,*/*;q=0.8", "avif"),
        ("avif jpeg webp", "image/webp,image/png,image/*;q=0.8,*/*;q=0.5", "webp"),
        ("avif jpeg", "image/webp,*/*", "jpeg"),
        ("avif jpeg", "", "jpeg"),
        ("avif webp", "*/*", "webp"),
        ("avif jpeg", "IMAGE/AVIF; q=0.5, image/jpeg", "jpeg"),
        ("avif jpeg", "image/avif;q=0, */*", "jpeg"),
        ("avif jpeg", "image/jpeg;q=0, */*", "avif"),
        ("avif png", "text/html;q=odd", "png"),
    ],
)
def test_accept(formats, accept, best):
    variants = [Variant(Specification(8, 8, Format(name))) for name in formats.split()]
    assert best_variant(variants, accept).specification.format is Format(best)


@pytest.mark.parametrize(
    ("asked", "configured", "shared", "header"),
    [
        (None, None, True, "public, no-cache"),
        (None, "s-maxage=9, max-age=1", True, "s-maxage=9, max-age=1"),
        (None, "Public, s-maxage=9, max-age=1", False, "private, max-age=1"),
        ("old", "max-age=1", True, "public, no-cache"),
        ("new", None, False, "private, max-age=31536000, immutable"),
    ],
)
def test_cache_control(asked, configured, shared, header):
    assert cache_control("new", asked, configured, shared) == header


async def test_a_slow_reader_is_cut_off_and_the_others_miss_nothing():
    hub = events.Events()
    with hub.subscribe() as slow, hub.subscribe() as quick:
        for number in range(events.MAX_BEHIND + 2):
            hub.publish(str(number))
            assert quick.receive_nowait() == b"data: %d\n\n" % number
        assert len([frame async for frame in slow]) == events.MAX_BEHIND


def test_streams_are_bounded(monkeypatch):
    monkeypatch.setattr(events, "MAX_STREAMS", 1)
    hub = events.Events()
    for _ in range(2):
        with hub.subscribe(), pytest.raises(HTTPException, match="503"), hub.subscribe():
            pass


async def test_a_quiet_stream_has_heartbeats_until_its_client_leaves(autojump_clock):
    sent = []

    async def send(message):
        sent.append((trio.current_time(), message.get("body")))

    async def receive():
        await trio.sleep(25)
        return {"type": "http.disconnect"}

    with events.Events().subscribe() as frames:
        await events.relay(frames, receive, send)
    assert sent == [(0, b"retry: 1000\n\n"), (10, b": ping\n\n"), (20, b": ping\n\n"), (25, None)]
