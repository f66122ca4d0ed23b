"""The store as a whole."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from coincurve import PrivateKey

from pombo_push.errors import Unavailable
from pombo_push.store.address import RedisAddress
from pombo_push.store.connection import connect, inspect
from pombo_push.store.database import FORMAT, Client, Database
from pombo_push.store.keyring import Keyring
from pombo_push.store.private import private_redis
from pombo_push.store.registry import Registry
from pombo_push.store.schedule import Schedule

DEFAULT_PREFIX = "pombo"


class Store:
    def __init__(
        self, client: Client, relay_key: PrivateKey, capacity: int, prefix: str = DEFAULT_PREFIX
    ) -> None:
        self.keyring = Keyring(relay_key)
        self.database = Database(client, prefix, self.keyring.check)
        self.registry = Registry(self.database, self.keyring, capacity)
        self.schedule = Schedule(self.database, self.keyring)

    async def check(self) -> None:
        """Raises `ConfigError` if Redis holds a store of another key or format. Changes nothing."""
        await self.database.run("check", FORMAT)

    async def owner(self) -> str | None:
        """The check of the key that the store has, or None if Redis is empty."""
        check: bytes | None = await self.database.call("hget", self.database.meta, "key")
        return check.decode() if check else None


@asynccontextmanager
async def open_redis(address: RedisAddress | None, data_dir: Path) -> AsyncIterator[Client]:
    """A client of the Redis at `address`, or with None, of the private one."""
    async with AsyncExitStack() as stack:
        address = address or await stack.enter_async_context(private_redis(data_dir))
        # A Redis that is not up yet is no reason to give up: its first user hears of it.
        with suppress(Unavailable):
            address = await inspect(address)
        yield await stack.enter_async_context(connect(address))
