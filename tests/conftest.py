"""Two tiers: `pytest` leaves out the tests marked `slow`, and `pytest --all` runs everything."""

import pytest

SERVER_FIXTURES = {"rabbitmq", "seaweedfs", "moto"}


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests marked slow")


def pytest_itemcollected(item):
    if SERVER_FIXTURES.intersection(item.fixturenames):
        item.add_marker(pytest.mark.slow)


def pytest_collection_modifyitems(config, items):
    chosen_by_name = any("::" in argument for argument in config.args)
    if config.getoption("--all") or config.getoption("markexpr") or chosen_by_name:
        return
    config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("slow")])
    items[:] = [item for item in items if not item.get_closest_marker("slow")]
