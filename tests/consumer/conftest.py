import logging

import pytest

from tests.consumer.script import Script


@pytest.fixture
async def script(nursery, caplog):
    caplog.set_level(logging.INFO, "thumbtrio")
    return Script(nursery)
