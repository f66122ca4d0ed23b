import os
import sys

import pytest
from coincurve import PrivateKey
from hypothesis import settings

from pombo_client.testing.emulators import Emulators
from pombo_push.store.address import RedisAddress
from pombo_push.store.store import Store, open_redis
from tests.support.redis_servers import RedisServer
from tests.support.relays import Folder, Rig

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")


def pytest_sessionfinish(session):
    """In CI everything that a test needs is installed, so a skip hides a fault."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nTests were skipped, which CI does not allow.", red=True)
        session.exitstatus = 1


@pytest.fixture
async def emulators():
    async with Emulators() as started:
        yield started


@pytest.fixture
def redis_server(tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        yield server


@pytest.fixture
async def rig(tmp_path, redis_server, emulators):
    made = Rig(tmp_path, redis_server.url, emulators)
    yield made
    await made.close()


@pytest.fixture
async def folder(tmp_path, emulators):
    made = Folder(tmp_path / "relay", emulators.settings())
    yield made
    await made.stop()


@pytest.fixture(autouse=True)
def usual_recursion_limit():
    """Importing eth_account raises it so far that deeply nested JSON would overflow the C stack."""
    sys.setrecursionlimit(1000)


@pytest.fixture
async def store(redis_server, tmp_path):
    async with open_redis(RedisAddress.parse(redis_server.url), tmp_path) as client:
        yield Store(client, PrivateKey(b"k" * 32), 1_000_000)
