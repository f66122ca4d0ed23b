"""Makes the right redis-py client for an address."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, suppress
from dataclasses import replace
from typing import Any

from redis.asyncio import Redis, RedisCluster, Sentinel
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import MasterNotFoundError
from redis.backoff import NoBackoff
from redis.exceptions import AuthenticationError, ResponseError

from pombo_push.errors import ConfigError
from pombo_push.store.address import RedisAddress, Topology
from pombo_push.store.database import DEADLINE_SECONDS, FAILURES, Client, explain, keeping_cancellation

_OLDEST_VERSION = (6, 2)
_MAX_CONNECTIONS = 2048
"""Far above what a relay opens: one for each service's stream, and one for each page under way."""
_SENTINEL_TIMEOUT = 1.0
_FOLLOW_SECONDS = 0.25
_CLUSTER_TIMEOUT = 0.7 * DEADLINE_SECONDS
"""Only its own timeout makes the client look for a silent node's successor. It outlasts a blocking read."""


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


class _Sentinels(Sentinel):
    async def discover_master(self, service_name: str) -> Any:
        """The library has one error for an outage, a wrong password and a wrong name."""
        try:
            return await super().discover_master(service_name)
        except MasterNotFoundError:
            asked = (sentinel.sentinel_masters() for sentinel in self.sentinels)
            replies = await asyncio.gather(*asked, return_exceptions=True)
            if all(isinstance(reply, AuthenticationError) for reply in replies):
                raise ConfigError("REDIS_URL: the Sentinels refused us; check ?sentinel_password=") from None
            if all(isinstance(reply, dict) and service_name not in reply for reply in replies):
                raise ConfigError("REDIS_URL: no Sentinel knows a service of that name") from None
            raise


async def _follow_primary(sentinels: Sentinel, service: str, client: Redis) -> None:
    """A replaced primary can go on taking writes, all of which are thrown away when it is demoted."""
    known = None
    while True:
        with suppress(ConfigError, *FAILURES), keeping_cancellation():
            before, known = known, await sentinels.discover_master(service)
            if before not in (None, known):
                await client.connection_pool.disconnect()
        await asyncio.sleep(_FOLLOW_SECONDS)


@asynccontextmanager
async def _sentinel_client(address: RedisAddress) -> AsyncIterator[Redis]:
    options = {**_options(address), "username": None, "password": address.sentinel_password}
    options |= {"socket_timeout": _SENTINEL_TIMEOUT, "socket_connect_timeout": _SENTINEL_TIMEOUT}
    sentinels = _Sentinels(list(address.hosts), sentinel_kwargs=options)
    client = sentinels.master_for(address.service, db=address.db, **_options(address))
    follower = asyncio.create_task(_follow_primary(sentinels, address.service, client))
    try:
        yield client
    finally:
        follower.cancel()
        await asyncio.wait([follower])
        for each in (client, *sentinels.sentinels):
            await each.aclose()


def _cluster_client(address: RedisAddress) -> RedisCluster:
    nodes = [ClusterNode(host, port) for host, port in address.hosts]
    options: dict[str, Any] = _options(address) | {"socket_timeout": _CLUSTER_TIMEOUT}
    return RedisCluster(startup_nodes=nodes, require_full_coverage=False, **options)


def connect(address: RedisAddress) -> AbstractAsyncContextManager[Client]:
    """A client that dials on first use, and again after every failure."""
    if address.topology is Topology.SENTINEL:
        return _sentinel_client(address)
    make = _cluster_client if address.topology is Topology.CLUSTER else server_client
    return aclosing(make(address))
