"""Makes the right redis-py client for an address."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

from redis.asyncio import Redis, RedisCluster, Sentinel
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ResponseError

from pombo_push.errors import ConfigError
from pombo_push.store.address import RedisAddress, Topology
from pombo_push.store.database import DEADLINE_SECONDS, FAILURES, Client, explain

_OLDEST_VERSION = (6, 2)
_MAX_CONNECTIONS = 2048
"""Far above what a relay opens: one for each service's stream, and one for each page under way."""
_SENTINEL_TIMEOUT = 1.0


def _options(address: RedisAddress) -> dict[str, Any]:
    # Callers own deadlines and retries: a hidden retry could repeat a script that has already run.
    return {
        "username": address.username,
        "password": address.password,
        "ssl": address.tls,
        "protocol": 2,
        "retry": Retry(NoBackoff(), 0),
        "socket_timeout": None,
        "socket_connect_timeout": DEADLINE_SECONDS / 2,
        "max_connections": _MAX_CONNECTIONS,
    }


def server_client(address: RedisAddress) -> Redis:
    if address.socket:
        return Redis(unix_socket_path=address.socket, db=address.db, **_options(address))
    host, port = address.hosts[0]
    return Redis(host=host, port=port, db=address.db, **_options(address))


async def inspect(address: RedisAddress) -> RedisAddress:
    """Check a single server's version, and see whether it is really a node of a cluster."""
    if address.topology is not Topology.SERVER:
        return address
    try:
        async with asyncio.timeout(DEADLINE_SECONDS), server_client(address) as client:
            server = await client.info("server")
    except FAILURES as error:
        if type(error) is ResponseError and "DB index" in str(error):
            raise ConfigError(f"REDIS_URL: this Redis has no database {address.db}") from None
        raise explain(error) from error
    if tuple(int(part) for part in str(server["redis_version"]).split(".")[:2]) < _OLDEST_VERSION:
        raise ConfigError(f"Redis {server['redis_version']} is too old; use 6.2 or newer, or Valkey")
    mode = server.get("redis_mode", server.get("server_mode"))
    if mode == "sentinel":
        raise ConfigError("REDIS_URL names a Sentinel; write it as redis+sentinel://host:port/service")
    return replace(address, topology=Topology.CLUSTER) if mode == "cluster" else address


@asynccontextmanager
async def connect(address: RedisAddress) -> AsyncIterator[Client]:
    """A client that dials on first use, and again after every failure."""
    helpers: list[Redis] = []
    client: Client
    if address.topology is Topology.SENTINEL:
        options = {**_options(address), "username": None, "password": address.sentinel_password}
        options |= {"socket_timeout": _SENTINEL_TIMEOUT, "socket_connect_timeout": _SENTINEL_TIMEOUT}
        sentinel = Sentinel(list(address.hosts), sentinel_kwargs=options)
        helpers = sentinel.sentinels
        client = sentinel.master_for(address.service, db=address.db, **_options(address))
    elif address.topology is Topology.CLUSTER:
        nodes = [ClusterNode(host, port) for host, port in address.hosts]
        client = RedisCluster(startup_nodes=nodes, require_full_coverage=False, **_options(address))
    else:
        client = server_client(address)
    try:
        yield client
    finally:
        for each in (client, *helpers):
            await each.aclose()
