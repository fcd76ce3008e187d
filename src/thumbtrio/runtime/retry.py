"""Trying a call again, with growing pauses."""

import math
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

import attrs
import trio

from thumbtrio.core.errors import ServiceError

T = TypeVar("T")


@attrs.frozen
class Backoff:
    """Pauses that double from `first` to `longest`. Jitter keeps replicas from retrying in step."""

    first: float
    longest: float
    doublings: int = 16
    jitter: bool = True

    def after(self, failures: int) -> float:
        interval: float = min(self.first * 2 ** min(failures - 1, self.doublings), self.longest)
        return random.uniform(interval / 2, interval) if self.jitter else interval


async def retry(
    call: Callable[[], Awaitable[T]],
    backoff: Backoff,
    *,
    attempts: float = math.inf,
    on: Callable[[ServiceError], bool] = lambda error: error.retryable,
    before_pause: Callable[[ServiceError], object] = lambda error: None,
    made_progress: Callable[[], bool] = lambda: False,
) -> T:
    """Call until it returns. Raises the error that `on` refuses, or that of the last attempt.

    An attempt that `made_progress` before it failed, as a long stream does, restarts the count.
    """
    failures = 0
    while True:
        try:
            return await call()
        except ServiceError as error:
            failures = 1 if made_progress() else failures + 1
            if failures >= attempts or not on(error):
                raise
            before_pause(error)
        await trio.sleep(backoff.after(failures))
