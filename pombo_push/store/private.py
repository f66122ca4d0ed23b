"""The private Redis: a child process on a unix socket, with an append-only file under `DATA_DIR`.

Whoever needs the store and finds no server starts one, relay or command. A file lock, held by the server
itself, keeps two servers from ever sharing the file.
"""

import asyncio
import fcntl
import logging
import os
import shutil
import subprocess
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from pombo_push.errors import ConfigError, PomboError
from pombo_push.files import make_private_folder, refuse_as_root, socket_address
from pombo_push.store.address import RedisAddress
from pombo_push.store.connection import server_client
from pombo_push.store.database import FAILURES

_SOCKET = "redis.sock"
_LOG = "redis.log"
_START_SECONDS = 120
"""Loading two million registrations from a slow disk."""
_STOP_SECONDS = 3
_WATCH_SECONDS = 0.25
_REWRITE_SECONDS = 3600
_LEAST_ZERO_TAIL = 16

_OPTIONS = {
    "port": "0",
    "unixsocket": _SOCKET,
    "unixsocketperm": "600",
    "appendonly": "yes",
    "appendfsync": "everysec",
    "aof-load-truncated": "yes",
    "save": "",
    "maxmemory-policy": "noeviction",
    "slowlog-log-slower-than": "-1",
    "loglevel": "warning",
}
# The shell becomes the server. Its background half waits on our pipe, which the kernel closes however we
# end, so the server never outlives us.
_LIFELINE = 'umask 077; exec 9<&0; (read -r _ <&9; kill $$) & exec "$@" 9<&-'

log = logging.getLogger(__name__)


def find_server() -> str:
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if program is None:
        raise ConfigError("neither redis-server nor valkey-server is on PATH; install one, or set REDIS_URL")
    return program


@asynccontextmanager
async def private_redis(data_dir: Path) -> AsyncIterator[RedisAddress]:
    """Keep a server answering at the address for as long as the block runs."""
    folder = data_dir / "redis"
    make_private_folder(data_dir)
    make_private_folder(folder)
    refuse_as_root(folder)
    with socket_address(folder / _SOCKET) as path:
        server = _Server(folder, RedisAddress(socket=path))
        try:
            await server.ensure()
            watcher = asyncio.create_task(server.watch())
            try:
                yield server.address
            finally:
                watcher.cancel()
                await asyncio.wait([watcher])
        finally:
            await server.stop()


class _Server:
    def __init__(self, folder: Path, address: RedisAddress) -> None:
        self.address = address
        self._folder = folder
        self._child: subprocess.Popen[bytes] | None = None

    async def ensure(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not await self._command("PING"):
            if self._child is None:
                self._start_unless_locked()
            elif self._child.poll() is not None:
                await self.stop()
                raise ConfigError(f"the private Redis did not start; see {self._folder / _LOG}")
            if time.monotonic() > deadline:
                raise ConfigError(f"the private Redis in {self._folder} does not answer")
            await asyncio.sleep(0.01)

    async def watch(self) -> None:
        rewritten = time.monotonic()
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            if self._child is not None and self._child.poll() is not None:
                log.warning("the private Redis ended; starting it again")
                await self.stop()
            if self._child is None:
                try:
                    await self.ensure()
                except PomboError as error:
                    log.error(str(error))
                    await asyncio.sleep(10 * _WATCH_SECONDS)
            elif time.monotonic() - rewritten > _REWRITE_SECONDS:
                # Until it is rewritten, the file is a history of which tag was woken when.
                rewritten = time.monotonic()
                await self._command("BGREWRITEAOF")

    async def stop(self) -> None:
        child, self._child = self._child, None
        if child is None or child.stdin is None:
            return
        child.stdin.close()
        try:
            await asyncio.to_thread(child.wait, _STOP_SECONDS)
        except subprocess.TimeoutExpired:
            child.kill()
            await asyncio.to_thread(child.wait)

    async def _command(self, name: str) -> bool:
        with suppress(*FAILURES):
            async with asyncio.timeout(1), server_client(self.address) as client:
                return bool(await client.execute_command(name))  # type: ignore[no-untyped-call]
        return False

    def _start_unless_locked(self) -> None:
        options = [word for name, value in _OPTIONS.items() for word in (f"--{name}", value)]
        try:
            with (self._folder / _LOG).open("ab") as output:
                try:
                    # The server inherits the lock with its standard output.
                    fcntl.flock(output, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    return
                output.truncate(0)
                _trim_zero_tails(self._folder)
                self._child = subprocess.Popen(
                    ["/bin/sh", "-c", _LIFELINE, "sh", find_server(), *options],
                    cwd=self._folder,
                    env={},
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    # Ctrl-C goes to the whole group, and we need Redis while we finish our work.
                    start_new_session=True,
                )
        except OSError as error:
            raise ConfigError(f"DATA_DIR: cannot use {self._folder}: {error.strerror}") from None


def _trim_zero_tails(folder: Path) -> None:
    """After a power cut a file can end in zeros. Redis forgives a short file, but not that."""
    for path in folder.rglob("*.aof"):
        with path.open("r+b") as file:
            size = end = file.seek(0, os.SEEK_END)
            while end:
                start = file.seek(max(0, end - 65536))
                end = start + len(file.read(end - start).rstrip(b"\0"))
                if end > start:
                    break
            if size - end >= _LEAST_ZERO_TAIL:
                file.truncate(end)
