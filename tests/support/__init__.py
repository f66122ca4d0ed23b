"""Helpers that tests of several packages share."""

import asyncio
import inspect
import itertools
import json
import os
import socket
import time
from contextlib import suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def vectors(name):
    """Messages made by Pombo's real clients. They live beside the checkout, not in it."""
    path = ROOT.parent / "shared" / "vectors" / name
    if not path.exists():
        pytest.skip(f"the real clients' vectors are absent: ../shared/vectors/{name}")
    return json.loads(path.read_text())


# Below the ports that the kernel hands out, and apart for each worker, so that none is taken before its
# server starts or while it restarts. A Redis cluster also uses the port 10,000 above.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 8
_PORTS = itertools.cycle(range(10_000 + 1200 * _WORKER, 11_200 + 1200 * _WORKER))


def free_port():
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := next(_PORTS))):
            return port


async def eventually(condition, timeout=15):
    """Poll a plain or async function until it gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while True:
        result = condition()
        if inspect.isawaitable(result):
            result = await result
        if result:
            return result
        assert time.monotonic() < deadline, f"still false after {timeout} s: {inspect.getsource(condition)}"
        await asyncio.sleep(0.02)
