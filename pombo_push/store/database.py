"""The store's keys and scripts on one Redis client, and Redis's failures in our own words."""

import asyncio
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from typing import Any

from redis import exceptions
from redis.asyncio import Redis, RedisCluster

from pombo_push.errors import ConfigError, Unavailable

FORMAT = "1"
"""The version of the layout in Redis. Changing keys, records or scripts' data needs a migration."""

DEADLINE_SECONDS = 5.0
Client = Redis | RedisCluster
Argument = bytes | str | int

_EXPLANATIONS: tuple[tuple[type[Exception], str], ...] = (
    (exceptions.BusyLoadingError, "Redis is loading its data"),
    (exceptions.OutOfMemoryError, "Redis is full: raise its maxmemory, or lower MAX_REGISTRATIONS"),
    (exceptions.ReadOnlyError, "Redis is a read-only replica"),
    (exceptions.MovedError, "this Redis is a node of a cluster: write REDIS_URL as redis+cluster://"),
    (exceptions.ClusterDownError, "the Redis cluster is down"),
    (exceptions.ConnectionError, "Redis does not answer"),
    (exceptions.TimeoutError, "Redis does not answer"),
    (OSError, "Redis does not answer"),
)
FAILURES = (exceptions.RedisError, exceptions.RedisClusterException, OSError)


def explain(error: Exception) -> ConfigError | Unavailable:
    """Redis's own text can quote a command's arguments, so only its error code is passed on."""
    if isinstance(error, exceptions.RedisClusterException) and isinstance(error.__cause__, FAILURES):
        error = error.__cause__  # Why the last node that it tried was of no use.
    text = str(error)
    if "cluster support disabled" in text or "Cluster mode is not enabled" in text:
        return ConfigError("REDIS_URL: this Redis is no cluster; write it as redis://host:port")
    if "WRONGKEY" in text:
        return ConfigError(
            "RELAY_PRIVATE_KEY is not the key that this store was made with, and nothing was changed; "
            "restore that key, or move the store to this one with `pombo-push rekey`"
        )
    if "WRONGFORMAT" in text:
        return ConfigError(f"the store in Redis is not of format {FORMAT}; upgrade pombo-push")
    if isinstance(error, exceptions.AuthenticationError | exceptions.NoPermissionError):
        return ConfigError("REDIS_URL: Redis refused the user name or password, or that user lacks rights")
    if "-OOM " in text:  # Redis 6.2 wraps the error of a command in a script.
        error = exceptions.OutOfMemoryError()
    if "MISCONF" in text:
        return Unavailable("Redis cannot write to its disk")
    known = (explanation for kind, explanation in _EXPLANATIONS if isinstance(error, kind))
    return Unavailable(next(known, f"Redis refused a command ({type(error).__name__})"))


@contextmanager
def keeping_cancellation() -> Iterator[None]:
    """redis-py sends under `wait_for`, which on Python 3.11 can swallow a cancellation."""
    task = asyncio.current_task()
    assert task is not None
    before = task.cancelling()
    try:
        yield
    finally:
        if task.cancelling() > before:
            raise asyncio.CancelledError


class Database:
    def __init__(self, client: Client, prefix: str, key_check: str) -> None:
        self.client = client
        self.root = f"{{{prefix}}}:"
        """The braces put every key in one cluster slot."""
        self.keyed = f"{self.root}{key_check}:"
        self.meta = f"{self.root}meta"
        self._key_check = key_check
        self._scripts: dict[str, tuple[str, str]] = {}

    async def call(self, command: str, *arguments: Any, wait: float = 0, **options: Any) -> Any:
        """Run a method of the client within the deadline, plus `wait` for one that blocks."""
        try:
            async with asyncio.timeout(DEADLINE_SECONDS + wait):
                with keeping_cancellation():
                    return await getattr(self.client, command)(*arguments, **options)
        except FAILURES as error:
            raise explain(error) from error

    async def run(self, script: str, *arguments: Argument) -> Any:
        if script not in self._scripts:
            self._scripts[script] = _load(script)
        digest, source = self._scripts[script]
        try:
            return await self.call("evalsha", digest, 1, self.meta, self._key_check, *arguments)
        except Unavailable as error:
            if not isinstance(error.__cause__, exceptions.NoScriptError):
                raise
        return await self.call("eval", source, 1, self.meta, self._key_check, *arguments)


def _load(name: str) -> tuple[str, str]:
    """A script's digest and source: the prelude, the files on its `-- uses:` line, then itself."""
    folder = files(__package__) / "lua"
    body = (folder / f"{name}.lua").read_text(encoding="utf-8")
    parts = ["prelude", *body.partition("\n")[0].removeprefix("-- uses:").split()]
    source = "".join((folder / f"{part}.lua").read_text(encoding="utf-8") for part in parts) + body
    return hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest(), source
