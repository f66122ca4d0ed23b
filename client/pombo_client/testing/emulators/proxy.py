"""An HTTP CONNECT proxy that leads to the emulators and nowhere else."""

import asyncio
from collections.abc import Sequence
from contextlib import closing, suppress

from pombo_client.testing.emulators.service import LOOPBACK, Service


class Proxy:
    def __init__(self, services: Sequence[Service]) -> None:
        self._services = services
        self._tasks: set[asyncio.Task[None]] = set()
        self.tunnels: list[str] = []
        """The `host:port` of every CONNECT."""
        self.authorizations: list[str | None] = []
        """The `Proxy-Authorization` of each."""
        self.refuse_with: int | None = None
        """Answer every CONNECT with this status."""

    async def start(self) -> None:
        self._server = await asyncio.start_server(self._accept, LOOPBACK, 0)
        self.url = f"http://{LOOPBACK}:{self._server.sockets[0].getsockname()[1]}"

    async def stop(self) -> None:
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._serve(reader, writer))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, ValueError):
            line, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")
            method, target, _ = line.split(" ")
            headers = {name.lower(): value for name, _, value in (text.partition(": ") for text in lines)}
            self.tunnels.append(target)
            self.authorizations.append(headers.get("proxy-authorization"))
            port = {service.authority: service.port for service in self._services}.get(target)
            if self.refuse_with or method != "CONNECT" or port is None:
                writer.write(b"HTTP/1.1 %d No\r\ncontent-length: 0\r\n\r\n" % (self.refuse_with or 502))
                return
            far_reader, far_writer = await asyncio.open_connection(LOOPBACK, port)
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await asyncio.gather(_pipe(reader, far_writer), _pipe(far_reader, writer))


async def _pipe(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()
