"""`thumbtrio dlq`: dead letters."""

import json
import sys
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import Any

import attrs
import click

from thumbtrio.brokers import ActionOutcome, DeadLetter, DeathReason
from thumbtrio.cli.operating.console import (
    CarefulSettings,
    confirm,
    counted,
    remark,
    report,
    show,
)
from thumbtrio.cli.operating.notation import (
    FILTER_HELP,
    event_fields,
    event_text,
    repeatable_filter,
    time_text,
)
from thumbtrio.cli.operating.target import Target, operate
from thumbtrio.cli.options import with_settings
from thumbtrio.client.dead_letters import DeadLetters
from thumbtrio.core.filters import FilterGroup, Router, bindings
from thumbtrio.core.settings import boolean, integer, setting

_COSTLY_LOOKS = (
    "{} is not a thumbtrio broker. On NVIDIA's service each look at a dead letter spends its "
    "redelivery count, and the 21st destroys it. This looks once at each letter that it reaches."
)
_WINDOW_ONLY = (
    "Only one prefetch window (10 letters by default) can be held here, and more may be waiting "
    "behind it. Replay or discard those at the front to reach them."
)
_REASONS = {reason.name.lower(): reason for reason in DeathReason}


def _reason(text: str) -> DeathReason:
    if text.lower() not in _REASONS:
        raise ValueError(f"expected one of {', '.join(_REASONS)}, not {text!r}")
    return _REASONS[text.lower()]


@attrs.frozen(kw_only=True)
class LetterSettings:
    queue_id: str | None = setting(str, "Only the letters of this queue.", flag="--queue")
    filters: tuple[FilterGroup, ...] = setting(
        repeatable_filter,
        "Only the letters that this filter takes. Repeatable.",
        flag="--filter",
        repeated=True,
    )
    reason: DeathReason | None = setting(
        _reason, "Only those that died of delivery_limit, expired or maxlen.", flag="--reason"
    )
    limit: int | None = setting(integer(1), "At most this many.", flag="--limit")
    careful: CarefulSettings


@attrs.frozen(kw_only=True)
class ReplaySettings:
    letters: LetterSettings
    unchecked: bool = setting(
        boolean,
        "On NVIDIA's service, do not look for a letter's queue first. If it is gone, the letter "
        "is lost.",
        default="false",
        flag="--skip-queue-check",
    )


class _Selection:
    """The letters that the flags pick, a batch at a time."""

    def __init__(self, settings: LetterSettings, letters: DeadLetters, costly: bool) -> None:
        self.letters, self.costly = letters, costly
        self.count = 0
        self._settings = settings
        self._router = Router()
        self._router.bind(0, bindings(settings.filters))

    async def next_batch(self) -> list[DeadLetter]:
        limit = self._settings.limit
        while self.count != limit and (batch := await self.letters.next_batch()):
            if picked := list(filter(self._picks, batch))[: limit and limit - self.count]:
                self.count += len(picked)
                return picked
        return []

    @property
    def complete(self) -> bool:
        return self.count != self._settings.limit and not self.letters.may_be_incomplete

    def _picks(self, letter: DeadLetter) -> bool:
        wanted = self._settings
        routes = (self._router.route(one.event_type, one.resource_id) for one in letter.events)
        return (
            wanted.queue_id in (None, letter.queue_id)
            and wanted.reason in (None, letter.reason)
            and (not wanted.filters or any(routes))
        )


@asynccontextmanager
async def _select(
    settings: LetterSettings, target: Target, question: str
) -> AsyncIterator[_Selection]:
    """With `costly_looks`, `question` is asked before any letter is fetched."""
    if costly := (await target.client.manners()).costly_looks:
        remark(_COSTLY_LOOKS.format(target.name))
        await confirm(settings.careful, question)
    async with target.client.dead_letters() as letters:
        yield _Selection(settings, letters, costly)
        if letters.may_be_incomplete:
            remark(_WINDOW_ONLY if costly else "Letters that died meanwhile were left out.")


@click.group()
def dlq() -> None:
    """List, replay or discard dead letters."""


@dlq.command("list", epilog=FILTER_HELP)
@with_settings(LetterSettings)
def list_letters(settings: LetterSettings) -> None:
    """Show dead letters."""
    as_json = settings.careful.target.json

    async def work(target: Target) -> None:
        found: list[dict[str, Any]] = []
        async with _select(settings, target, "Look?") as selection:
            while batch := await selection.next_batch():
                if as_json:
                    found += map(_letter_fields, batch)
                else:
                    await show(line for letter in batch for line in _letter_lines(letter))
        if as_json:
            await show([json.dumps({"letters": found, "complete": selection.complete})])
        else:
            remark(f"Listed {counted(selection.count, 'dead letter')} at {target.name}.")

    operate(settings.careful.target, work)


@dlq.command(epilog=FILTER_HELP)
@with_settings(ReplaySettings)
def replay(settings: ReplaySettings) -> None:
    """Send dead letters back to their queues. Exits 1 if one had to be kept."""
    wanted, kept = settings.letters, Counter[tuple[str, ActionOutcome]]()

    async def work(target: Target) -> None:
        async with _select(wanted, target, "Replay?") as selection:
            while batch := await selection.next_batch():
                outcomes = await selection.letters.replay(
                    *batch, check_origin=not settings.unchecked
                )
                kept.update(
                    (letter.queue_id, outcome)
                    for letter, outcome in zip(batch, outcomes, strict=True)
                    if outcome is not ActionOutcome.REPLAYED
                )
        for (queue_id, outcome), count in kept.items():
            gone = outcome is ActionOutcome.ORIGIN_QUEUE_DELETED
            why = "is gone; create it, and replay again" if gone else "refused the replay"
            remark(f"Kept {counted(count, 'dead letter')}: queue {queue_id} {why}.")
        count = selection.count - kept.total()
        result = {"replayed": count, "kept": kept.total(), "complete": selection.complete}
        sentence = f"Replayed {counted(count, 'dead letter')} at {target.name}."
        await report(wanted.careful.target, result, sentence)

    operate(wanted.careful.target, work)
    sys.exit(1 if kept else 0)


@dlq.command(epilog=FILTER_HELP)
@with_settings(LetterSettings)
def discard(settings: LetterSettings) -> None:
    """Delete dead letters for good."""

    async def work(target: Target) -> None:
        outcomes, pending = Counter[ActionOutcome](), list[DeadLetter]()
        async with _select(settings, target, "Discard all that match, for good?") as selection:
            while batch := await selection.next_batch():
                if selection.costly or settings.careful.yes:
                    outcomes.update(await selection.letters.discard(*batch))
                else:  # Held meanwhile, so that exactly those that were counted are discarded.
                    pending += (attrs.evolve(letter, events=()) for letter in batch)
            if pending:
                number = counted(len(pending), "dead letter")
                await confirm(settings.careful, f"Discard {number} at {target.name}, for good?")
                outcomes.update(await selection.letters.discard(*pending))
        count = outcomes[ActionOutcome.DISCARDED]
        sentence = f"Discarded {counted(count, 'dead letter')} at {target.name}."
        result = {"discarded": count, "complete": selection.complete}
        await report(settings.careful.target, result, sentence)

    operate(settings.careful.target, work)


def _letter_fields(letter: DeadLetter) -> dict[str, Any]:
    return {
        "queue_id": letter.queue_id,
        "reason": letter.reason.name.lower(),
        "delivery_count": letter.delivery_count,
        "dead_lettered_at": letter.dead_lettered_at.isoformat(),
        "events": list(map(event_fields, letter.events)),
    }


def _letter_lines(letter: DeadLetter) -> Iterator[str]:
    death = f"{time_text(letter.dead_lettered_at)}  {letter.queue_id}  {letter.reason.name.lower()}"
    for text in list(map(event_text, letter.events)) or ["(unreadable)"]:
        yield f"{death}  {text}"
