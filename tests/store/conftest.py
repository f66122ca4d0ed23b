import pytest
from coincurve import PrivateKey

from pombo_push.store.address import RedisAddress
from pombo_push.store.store import Store, open_redis


@pytest.fixture
async def store(redis_server, tmp_path):
    async with open_redis(RedisAddress.parse(redis_server.url), tmp_path) as client:
        yield Store(client, PrivateKey(b"k" * 32), 1_000_000)
