"""Helpers that tests of several packages share."""

import asyncio
import inspect
import json
import socket
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def vectors(name):
    """Messages made by Pombo's real clients. They live beside the checkout, not in it."""
    path = ROOT.parent / "shared" / "vectors" / name
    if not path.exists():
        pytest.skip(f"the real clients' vectors are absent: ../shared/vectors/{name}")
    return json.loads(path.read_text())


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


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
