"""Notices the exceptions of handlers, which a consume session only logs and retries."""

from collections.abc import Awaitable, Callable

from thumbtrio.client.client import handler_wrapper
from thumbtrio.consumer.subscription import Handler, Outcome
from thumbtrio.core.events import Delivery, Event

ExceptionTypes = type[Exception] | tuple[type[Exception], ...]


class HandlerErrors:
    """`stop` is called at a failed assert, which no retry makes up for."""

    def __init__(self, expected: ExceptionTypes, stop: Callable[[], None]) -> None:
        self._expected = expected
        self._stop = stop
        self._failed_assert: Exception | None = None
        self._unrecovered: list[tuple[tuple[Handler, tuple[Event, ...]], Exception]] = []

    async def watch(self, service: Callable[..., Awaitable[object]], *args: object) -> None:
        """Run the service as a task of its own, watching each handler that it starts."""
        handler_wrapper.set(self._wrap)
        await service(*args)

    def raise_first(self) -> None:
        if self._failed_assert:
            raise self._failed_assert
        for _, error in self._unrecovered:
            error.add_note(
                "A handler raised this, and no retry succeeded. "
                "If the test intends that, pass its type to run_until_idle as expected=."
            )
            raise error

    def _wrap(self, handler: Handler) -> Handler:
        async def watched(delivery: Delivery) -> Outcome | None:
            job = handler, delivery.events
            try:
                outcome = await handler(delivery)
            except Exception as error:
                _, unexpected = ExceptionGroup("", [error]).split(self._expected)
                if unexpected and unexpected.subgroup(AssertionError):
                    self._failed_assert = self._failed_assert or error
                    self._stop()
                elif unexpected:
                    self._unrecovered.append((job, error))
                raise
            if outcome is not Outcome.RETRY:
                self._unrecovered = [entry for entry in self._unrecovered if entry[0] != job]
            return outcome

        return watched
