import asyncio
import gc
import logging

import pytest

from tests.support.official import Official
from tests.support.streamr import Network


@pytest.fixture
async def network(caplog):
    """Whatever a test does to a peer, it logs nothing at any level and leaves no task behind."""
    caplog.set_level(logging.DEBUG)
    before = asyncio.all_tasks()
    async with Network() as started:
        yield started
    gc.collect()
    records = [*caplog.get_records("call"), *caplog.records]
    watched = ("pombo_push.streamr", "aiohttp", "aioice", "aiortc", "asyncio")
    assert [r.getMessage() for r in records if r.name.startswith(watched)] == []
    sources = [task.get_coro().cr_code.co_filename for task in asyncio.all_tasks() - before]
    assert [source for source in sources if "pombo_push/streamr" in source] == []


@pytest.fixture
async def official(network):
    return await network.enter_async_context(Official())
