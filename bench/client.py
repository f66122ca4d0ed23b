"""The speed of the client and the test kit: `.venv/bin/python bench/client.py`, after one `make test`.

Each start is a new process, and each figure a median. CPU time holds also on a busy machine.
"""

import asyncio
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import patch

from pombo_client.proving import prove
from pombo_push.protocol.messages import ChannelType
from pombo_push.protocol.proof import DEFAULT_DIFFICULTY, EPOCH_MS

RUNS = 7
PROOFS = 8
TAG, EPOCH, FIRST_NONCE = "0x65", 179_890_000, 2**51
SEARCH_IN_NODE = Path(__file__).parents[1] / "tests" / "js" / "search-proofs.js"

_TIMED = """
import time
{setup}
wall, cpu = time.perf_counter(), time.process_time()
{timed}
print(time.perf_counter() - wall, time.process_time() - cpu, flush=True)
{after}
"""
_OPEN_KIT = "from pombo_client.testing import BlockingKit; kit = BlockingKit().__enter__()"
_CLOSE_KIT = "kit.__exit__()"
STARTS = {
    "import pombo_client": ("", "import pombo_client", ""),
    "from pombo_client import *": ("", "from pombo_client import *", ""),
    "fixture, first in a process": ("import pytest, pytest_asyncio", _OPEN_KIT, _CLOSE_KIT),
    "fixture, later": (f"{_OPEN_KIT}; {_CLOSE_KIT}", _OPEN_KIT, _CLOSE_KIT),
}


def start_times(setup, timed, after):
    command = [sys.executable, "-c", _TIMED.format(setup=setup, timed=timed, after=after)]
    runs = [map(float, subprocess.check_output(command).split()) for _ in range(RUNS)]
    return [statistics.median(column) for column in zip(*runs, strict=True)]


async def our_search():
    nonces = [FIRST_NONCE - 1]
    with patch("secrets.randbelow", lambda _: nonces[-1] + 1):
        before = time.process_time()
        for _ in range(PROOFS):
            wake = await prove(TAG, ChannelType.PUBLIC, DEFAULT_DIFFICULTY, lambda: EPOCH * EPOCH_MS)
            nonces.append(wake.nonce)
        return nonces[1:], time.process_time() - before


def main():
    for name, parts in STARTS.items():
        wall, cpu = start_times(*parts)
        print(f"{name:<30}{wall:7.3f} s, {cpu:.3f} s of CPU")
    nonces, ours = asyncio.run(our_search())
    arguments = map(str, (TAG, EPOCH, FIRST_NONCE, PROOFS))
    theirs = json.loads(subprocess.check_output(["node", SEARCH_IN_NODE, *arguments]))
    assert theirs["nonces"] == nonces, "the two searches found different proofs"
    hashes = nonces[-1] - FIRST_NONCE + 1
    for name, seconds in (("proof search, ours", ours), ("proof search, ethers in Node", theirs["seconds"])):
        print(f"{name:<30}{hashes / seconds:9,.0f} hashes per CPU-second")
    print(f"{'ratio':<30}{theirs['seconds'] / ours:9.1f}")


if __name__ == "__main__":
    main()
