"""A TLS listener on loopback, for a proxy that is reached over https and for servers that misbehave."""

import asyncio
import tempfile
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

from pombo_client.testing.emulators.tls import Authority


@asynccontextmanager
async def tls_listener(emulators, serve, alpn):
    """Runs `serve(reader, writer)` for each connection. `emulators.ca_file` gains its authority."""
    tasks = []

    async def run(reader, writer):
        with closing(writer), suppress(OSError, EOFError):
            await serve(reader, writer)

    with tempfile.TemporaryDirectory() as folder:
        authority = Authority(Path(folder))
        emulators.ca_file.write_text(emulators.ca_file.read_text() + authority.file.read_text())
        context = authority.server_context("127.0.0.1", [alpn])
    server = await asyncio.start_server(
        lambda *streams: tasks.append(asyncio.create_task(run(*streams))), "127.0.0.1", 0, ssl=context
    )
    try:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def over_tls(emulators, proxy):
    """Puts TLS in front of the emulators' proxy."""

    async def pipe(reader, writer):
        with closing(writer), suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)

    async def serve(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(proxy.url.rpartition(":")[2]))
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    return tls_listener(emulators, serve, "http/1.1")
