"""The one way that an ack or a nack reaches the broker."""

import trio_util

from thumbtrio.brokers import DeliveryStream


class Settlements:
    """Belongs to one session, so a tag can never be settled in another."""

    def __init__(self, stream: DeliveryStream) -> None:
        self._stream = stream
        self._acks: list[int] = []
        self._nacks: list[int] = []
        self._unsent = trio_util.AsyncBool(False)

    def ack(self, tag: int) -> None:
        self._acks.append(tag)
        self._unsent.value = True

    def nack(self, tag: int) -> None:
        self._nacks.append(tag)
        self._unsent.value = True

    async def send_forever(self) -> None:
        """Send whatever is ready in one message. Raises ServiceError when the stream breaks."""
        while True:
            await self._unsent.wait_value(True)
            while self._acks or self._nacks:
                acks, nacks, self._acks, self._nacks = self._acks, self._nacks, [], []
                await self._stream.settle(acks, nacks)
            self._unsent.value = False

    async def wait_sent(self) -> None:
        await self._unsent.wait_value(False)
