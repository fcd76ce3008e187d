"""The pytest plugin. Every run loads it, so each fixture imports what it needs when it is used."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Any

import pytest

import thumbtrio
from thumbtrio import testing

if TYPE_CHECKING:
    from thumbtrio.brokers import MeteredBroker
    from thumbtrio.brokers.policy import QueuePolicy

pytest.register_assert_rewrite("thumbtrio.testing.conformance")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "queue_policy(**bounds): the bounds of thumbtrio's fake_broker and real_broker"
    )


def _trio_fixture(function: Callable[..., Any]) -> Any:
    """Without pytest-trio, only a test that asks for the fixture fails."""
    try:
        from pytest_trio import trio_fixture  # type: ignore[import-untyped]
    except ImportError:

        def unusable() -> None:
            pytest.fail(f"{function.__name__} needs pytest-trio: install thumbtrio[testing]")

        return pytest.fixture(unusable, name=function.__name__)
    return trio_fixture(function)


@pytest.fixture
def queue_policy(request: pytest.FixtureRequest) -> QueuePolicy:
    """The bounds of `thumbtrio broker`, changed by the test's `queue_policy` mark."""
    from thumbtrio.brokers.policy import QueuePolicy

    mark = request.node.get_closest_marker("queue_policy")
    return QueuePolicy(**mark.kwargs) if mark else QueuePolicy()


@pytest.fixture
def faults() -> testing.Faults:
    """Fails or delays the calls of `fake_client`, of `real_broker`'s store, and of all it wraps."""
    return testing.Faults()


@pytest.fixture
def fake_storage() -> testing.MemoryStorage:
    """thumbtrio's Storage, in a dictionary."""
    return testing.MemoryStorage()


@pytest.fixture
def fake_renderer() -> testing.FakeRenderer:
    """thumbtrio's Renderer, with no pictures and no processes."""
    return testing.FakeRenderer()


@pytest.fixture
def virtual_time(request: pytest.FixtureRequest) -> None:
    """Like `autojump_clock`, which has no effect when only another fixture asks for it."""
    import trio.testing

    def run(test: Any, *, clock: trio.abc.Clock | None, **options: Any) -> object:
        return trio.run(
            test, clock=clock or trio.testing.MockClock(autojump_threshold=0), **options
        )

    if request.node.get_closest_marker("trio"):
        request.node.add_marker(pytest.mark.trio(run=run), append=False)


@_trio_fixture
async def fake_broker(
    queue_policy: QueuePolicy, virtual_time: None
) -> AsyncIterator[MeteredBroker]:
    """A broker in memory. It puts the test on virtual time."""
    async with testing.open_fake_broker(queue_policy) as broker:
        yield broker


@_trio_fixture
def fake_client(fake_broker: MeteredBroker, faults: testing.Faults) -> thumbtrio.Client:
    """A thumbtrio.Client of `fake_broker`. It refuses and delivers as `real_client` does."""
    return testing.FakeClient(faults.wrap(fake_broker))


@_trio_fixture
async def real_broker(
    queue_policy: QueuePolicy, faults: testing.Faults
) -> AsyncIterator[testing.RealBroker]:
    """The Notification API on free ports: see its `grpc` and `http`."""
    async with testing.open_real_broker(queue_policy, faults) as broker:
        yield broker


@_trio_fixture
async def real_client(real_broker: testing.RealBroker) -> AsyncIterator[thumbtrio.Client]:
    """A thumbtrio.Client of `real_broker`, over gRPC."""
    async with thumbtrio.connect(real_broker.grpc) as client:
        yield client
