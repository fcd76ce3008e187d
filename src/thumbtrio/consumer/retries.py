"""Spaces the attempts at failed work, since a broker redelivers a nacked message at once.

Rules only: the caller supplies the time. This state outlasts a session.
"""

import math
from collections.abc import Hashable

import attrs

MEMORY = 3600.0
# In an outage a retry is postponed for as long as the outage has lasted, between these many delays.
MIN_POSTPONEMENT, MAX_POSTPONEMENT = 2, 15
MAX_PROMPT_NACKS = 20


@attrs.define
class Retry:
    """When the next attempt at one key may start."""

    due: float = -math.inf
    latest: float = -math.inf  # Not even an outage postpones it beyond this.
    failures: int = 0
    early_redeliveries: int = 0  # Since the last failure.
    last_seen: float = -math.inf


@attrs.define
class Retries:
    delay: float
    failing_since: float | None = None  # The first failure since the last success.
    _prompt_nacks: int = 0  # Since the last success.
    _by_key: dict[Hashable, Retry] = attrs.field(factory=dict)

    def find(self, key: Hashable, now: float) -> Retry | None:
        """None if a delivery with this key is a first attempt."""
        if retry := self._by_key.get(key):
            retry.last_seen = now
        return retry

    def failed(self, key: Hashable, now: float) -> Retry:
        if self.failing_since is None:
            self.failing_since = now
        shortest, longest = MIN_POSTPONEMENT * self.delay, MAX_POSTPONEMENT * self.delay
        postponement = min(max(now - self.failing_since, shortest), longest)
        due, failures = now + self.delay, self._by_key.get(key, Retry()).failures + 1
        self._by_key[key] = retry = Retry(due, due + postponement, failures, last_seen=now)
        return retry

    def finished(self, key: Hashable, *, succeeded: bool) -> None:
        self._by_key.pop(key, None)
        if succeeded:
            self.failing_since, self._prompt_nacks = None, 0

    def allow_prompt_nack(self, retry: Retry) -> bool:
        """Whether a failure may be nacked before it is due. Counts it, if so.

        Another consumer may get it and try it at once. So it is allowed once for each key, and
        only a few times in a row while nothing succeeds.
        """
        if retry.failures > 1:
            return False
        self._prompt_nacks += 1
        return self._prompt_nacks <= MAX_PROMPT_NACKS

    def forget_idle(self, now: float) -> None:
        self._by_key = {
            key: retry for key, retry in self._by_key.items() if now - retry.last_seen < MEMORY
        }
