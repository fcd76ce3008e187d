"""Makes the calls of any adapter slow, or fail."""

import inspect
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from typing import Any, TypeVar, cast

import attrs
import trio

from thumbtrio.core.errors import Code, ServiceError

T = TypeVar("T")


@attrs.define
class _Failure:
    code: Code
    times: float
    after_effect: bool


class Faults:
    """Methods are named as in the protocols: `write`, `publish`, `receive`, `settle` and so on.

    For anything more elaborate, override `around`.
    """

    def __init__(self) -> None:
        self.calls: Counter[str] = Counter()
        self._failures: dict[str, _Failure] = {}
        self._delays: dict[str, float] = {}

    def wrap(self, adapter: T) -> T:
        """The same adapter, with these faults in its calls and in those of its streams."""
        return cast(T, _Wrapped(adapter, self))

    def fail(
        self,
        method: str,
        code: Code = Code.UNAVAILABLE,
        *,
        times: float = float("inf"),
        after_effect: bool = False,
    ) -> None:
        """With `after_effect`, the call does its work and only the reply is lost."""
        self._failures[method] = _Failure(code, times, after_effect)

    def delay(self, method: str, seconds: float) -> None:
        self._delays[method] = seconds

    def heal(self) -> None:
        self._failures.clear()
        self._delays.clear()

    async def around(self, method: str, call: Callable[[], Awaitable[T]]) -> T:
        self.calls[method] += 1
        await trio.sleep(self._delays.get(method, 0))
        failure = self._failures.get(method)
        if not failure or failure.times <= 0:
            return await call()
        failure.times -= 1
        if failure.after_effect:
            await call()
        raise ServiceError(failure.code, f"injected failure of {method}")


class _Wrapped:
    def __init__(self, adapter: object, faults: Faults) -> None:
        self._adapter = adapter
        self._faults = faults

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._adapter, name)
        if inspect.iscoroutinefunction(member):
            return lambda *args, **named: self._faults.around(name, lambda: member(*args, **named))
        if inspect.isasyncgenfunction(member):
            return lambda *args, **named: self._pages(name, member(*args, **named))
        if name in ("consume", "dead_letters"):
            return lambda *args, **named: self._stream(name, member(*args, **named))
        return member

    async def _pages(self, name: str, pages: Any) -> AsyncIterator[Any]:
        async with aclosing(pages):
            while (page := await self._faults.around(name, lambda: anext(pages, None))) is not None:
                yield page

    @asynccontextmanager
    async def _stream(self, name: str, opening: AbstractAsyncContextManager[T]) -> AsyncIterator[T]:
        await self._faults.around(name, trio.lowlevel.checkpoint)
        async with opening as stream:
            yield self._faults.wrap(stream)
