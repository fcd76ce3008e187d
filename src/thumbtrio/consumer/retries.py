"""Spaces the attempts at failed work, since a broker redelivers a nacked message at once.

Rules only: the caller supplies the time. This state outlasts a session.
"""

from collections.abc import Hashable

import attrs

from thumbtrio.consumer.reconnect import backoff

MEMORY = 3600.0
FIRST_PROBE_DELAY = 0.1


@attrs.define
class _Attempt:
    due: float
    last_seen: float
    early_in_a_row: int = 0


@attrs.define
class Retries:
    delay: float
    failing: bool = False  # Some work has failed, and none has succeeded since.
    next_probe: float = 0.0
    _failed_probes: int = 0
    _attempts: dict[Hashable, _Attempt] = attrs.field(factory=dict)

    def due(self, key: Hashable) -> float:
        attempt = self._attempts.get(key)
        return attempt.due if attempt else float("-inf")

    def came_early(self, key: Hashable, now: float, limit: int) -> bool:
        """Count an early redelivery. True when it makes `limit` in a row; the count restarts."""
        attempt = self._attempts[key]
        attempt.last_seen = now
        attempt.early_in_a_row = (attempt.early_in_a_row + 1) % limit
        return attempt.early_in_a_row == 0

    def failed(self, key: Hashable, now: float, *, probe: bool) -> None:
        self._attempts[key] = _Attempt(due=now + self.delay, last_seen=now)
        self.failing = True
        if probe:
            self._failed_probes += 1
            self.next_probe = now + backoff(self._failed_probes, FIRST_PROBE_DELAY, 16, self.delay)

    def finished(self, key: Hashable, *, succeeded: bool) -> None:
        self._attempts.pop(key, None)
        if succeeded:
            self.failing, self._failed_probes, self.next_probe = False, 0, 0.0

    def forget_idle(self, now: float) -> None:
        self._attempts = {
            key: attempt
            for key, attempt in self._attempts.items()
            if now - attempt.last_seen < MEMORY
        }
