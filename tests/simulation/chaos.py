"""What can befall one process at any call: delay, failure, refusal, a hang, a shutdown or death."""

from contextlib import asynccontextmanager

import trio

from tests.simulation.places import Omniverse
from thumbtrio import Code, ConsumeSettings, ServiceError
from thumbtrio.testing.faults import Faults


class ExpiringToken:
    def __init__(self, world):
        self._world = world
        lifetimes = [5, 200, 10**6] if world.kind is Omniverse and world.stormy else [10**6]
        self._expires_at = trio.current_time() + world.random.choice(lifetimes)

    @property
    def expired(self):
        return trio.current_time() > self._expires_at

    async def wait_ready(self):
        pass

    def near_expiry(self):
        return trio.current_time() > self._expires_at - 120

    async def refresh(self):
        if self._world.stormy and self._world.random.random() < 0.3:
            raise ServiceError(Code.UNAVAILABLE, "the identity provider is down")
        self._expires_at = trio.current_time() + (200 if self._world.stormy else 10**6)


class Process(Faults):
    def __init__(self, world, number):
        super().__init__()
        self.life, self.shutdown = trio.CancelScope(), trio.Event()
        self._world, self._number, self.token = world, number, ExpiringToken(world)
        self.settings = ConsumeSettings(
            nack_delay=world.random.choice([1, 60]),
            max_held_nacks=world.random.choice([1, 10]),
            cleanup_timeout=world.random.choice([0.5, 30]),
        )

    def wrap(self, adapter):
        is_broker = adapter is self._world.broker
        return super().wrap(_Audited(adapter, self._world.violations) if is_broker else adapter)

    async def around(self, method, call):
        world = self._world
        world.history.append((trio.current_time(), self._number, method))
        if method == "receive":  # Must lose nothing when cancelled.
            await self._tempt_fate(method)
            return await call()
        await self._travel(method)
        if self.token.expired:
            raise ServiceError(Code.UNAUTHENTICATED, "the token has expired")
        result = await call()
        await self._travel(method)
        return result

    async def _travel(self, method):
        """The way of a request, or of its reply. Now and then it is slow enough to be overtaken."""
        random = self._world.random
        longest = (3 if random.random() < 0.1 else 0.05) if self._world.slow else 0.002
        await trio.sleep(random.random() * longest)
        await self._tempt_fate(method)

    async def _tempt_fate(self, method):
        world = self._world
        if world.stormy and world.random.random() < world.trouble:
            match world.random.choice(["fail", "fail", "hang", "die", "stop", "deny"]):
                case "deny" if world.lossy:
                    raise ServiceError(Code.PERMISSION_DENIED, f"{method} was denied")
                case "die":
                    self.life.cancel()
                case "stop":
                    self.shutdown.set()
                case "hang":
                    await trio.sleep(30)
                    raise ServiceError(Code.DEADLINE_EXCEEDED, f"{method} hung")
                case "fail":
                    raise ServiceError(Code.UNAVAILABLE, f"{method} failed")
        if self.life.cancel_called:
            # The dead do no clean-up, however well it is shielded.
            await trio.lowlevel.checkpoint()
            raise ServiceError(Code.UNAVAILABLE, "this process is dead")


class _Audited:
    """A broker whose streams notice a tag that is settled twice, or that they never delivered."""

    def __init__(self, broker, violations):
        self._broker, self._violations = broker, violations
        self._streams = 0

    def __getattr__(self, name):
        return getattr(self._broker, name)

    @asynccontextmanager
    async def consume(self, queue_id, prefetch=None):
        self._streams += 1
        async with self._broker.consume(queue_id, prefetch=prefetch) as stream:
            yield _AuditedStream(stream, self._streams * 10**6, self._violations)


class _AuditedStream:
    def __init__(self, stream, offset, violations):
        self._stream, self._offset, self._violations = stream, offset, violations
        self._unsettled = set()

    async def receive(self):
        delivery = await self._stream.receive()
        self._unsettled.add(tag := delivery.tag + self._offset)
        return type(delivery)(tag, delivery.events)

    async def settle(self, acks, nacks):
        for tag in [*acks, *nacks]:
            if tag not in self._unsettled:
                self._violations.append(f"tag {tag} was settled twice, or on the wrong stream")
            self._unsettled.discard(tag)
        await self._stream.settle(*([tag - self._offset for tag in tags] for tags in (acks, nacks)))
