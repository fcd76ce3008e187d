"""What a consumer has done and is doing, for logs, probes and metrics."""

from collections import Counter

import attrs


@attrs.define
class Totals:
    """Counts since the consumer began. Times are on Trio's clock."""

    deliveries: int = 0
    skipped: int = 0
    last_delivery_at: float | None = None
    failed_connections: int = 0  # In a row, since the last healthy session.
    last_problem: str = ""
    nacks: Counter[str] = attrs.field(factory=Counter)  # retryable_failure, early_redelivery
    session_ends: Counter[str] = attrs.field(factory=Counter)  # by the value of their Reason


@attrs.frozen
class Statistics:
    totals: Totals
    capacity: int
    connected_at: float | None = None  # None while no stream is open.
    handling: int = 0
    waiting: int = 0  # Have failed before, and wait for their retry without a permit.
    held_nacks: int = 0
    set_aside: int = 0  # Held, waiting or being retried.
    blocked: bool = False  # So many are set aside that no new delivery can arrive.

    @property
    def unacknowledged(self) -> int:
        return self.handling + self.waiting + self.held_nacks

    def describe(self, now: float) -> str:
        def age(moment: float | None) -> str:
            return "never" if moment is None else f"{now - moment:.0f}s"

        return (
            f"total={self.totals.deliveries} filtered={self.totals.skipped} "
            f"permits={self.handling}/{self.capacity} pending={self.waiting} "
            f"stream_age={age(self.connected_at)} unacknowledged={self.unacknowledged} "
            f"deferred={self.held_nacks} since_last_delivery={age(self.totals.last_delivery_at)}"
        )
