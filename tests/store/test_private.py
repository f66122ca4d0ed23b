import asyncio

import psutil
import pytest

from pombo_push.errors import ConfigError
from pombo_push.store.database import FAILURES
from pombo_push.store.store import open_redis
from tests.support import eventually


async def value(client, key):
    try:
        return await client.get(key)
    except FAILURES:
        return None


async def test_data_outlives_the_server_in_a_folder_of_any_depth(tmp_path):
    deep = tmp_path / ("deep folder " * 15)
    async with open_redis(None, deep) as client:
        await client.set("a", 1)
        server = psutil.Process((await client.info())["process_id"])
        assert server.net_connections("inet") == []
    assert not server.is_running()
    async with open_redis(None, deep) as client:
        assert await client.get("a") == b"1"
    assert all(path.stat().st_mode & 0o077 == 0 for path in deep.rglob("*") if path.name != "redis.log")


async def test_a_server_that_dies_is_started_again(tmp_path):
    async with open_redis(None, tmp_path) as client:
        await client.set("a", 1)
        first = (await client.info())["process_id"]
        psutil.Process(first).kill()
        await eventually(lambda: not psutil.pid_exists(first))
        assert await eventually(lambda: value(client, "a")) == b"1"


async def test_a_second_user_shares_the_server_and_takes_over_when_the_first_leaves(tmp_path):
    first = open_redis(None, tmp_path)
    await (await first.__aenter__()).set("a", 1)
    async with open_redis(None, tmp_path) as second:
        assert await second.get("a") == b"1"
        await first.__aexit__(None, None, None)
        assert await eventually(lambda: value(second, "a")) == b"1"


async def test_users_that_start_together_get_one_server(tmp_path):
    together = asyncio.Barrier(3)

    async def server_id():
        async with open_redis(None, tmp_path) as client:
            found = (await client.info())["process_id"]
            await together.wait()
            return found

    assert len(set(await asyncio.gather(server_id(), server_id(), server_id()))) == 1


@pytest.mark.parametrize("tail", [b"", b"\0" * 70_000], ids=["cut short", "cut short and padded with zeros"])
async def test_the_file_opens_after_a_power_cut(tmp_path, tail):
    async with open_redis(None, tmp_path) as client:
        await client.set("early", 1)
        await client.eval("redis.call('SET', 'late', 1) redis.call('SET', 'later', ARGV[1])", 0, "x" * 100)
    [file] = tmp_path.rglob("*.aof")
    file.write_bytes(file.read_bytes()[:-60] + tail)
    async with open_redis(None, tmp_path) as client:
        assert await client.mget("early", "late") == [b"1", None]


async def test_a_ruined_file_or_a_missing_program_is_named(tmp_path, monkeypatch):
    async with open_redis(None, tmp_path) as client:
        await client.set("a", 1)
    [file] = tmp_path.rglob("*.aof")
    file.write_bytes(b"ruined" * 20)
    with pytest.raises(ConfigError, match=r"redis\.log"):
        await open_redis(None, tmp_path).__aenter__()
    assert file.read_bytes() == b"ruined" * 20

    monkeypatch.setenv("PATH", "")
    with pytest.raises(ConfigError, match="install one, or set REDIS_URL"):
        await open_redis(None, tmp_path).__aenter__()
