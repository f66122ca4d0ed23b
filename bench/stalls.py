"""Event-loop stalls, seen from outside: no stall is longer than the slowest `/healthz` plus the pause."""

import multiprocessing
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bench.processes import BenchError
from bench.relay import Relay

PAUSE_SECONDS = 0.01


@contextmanager
def watching_health(relay: Relay) -> Iterator[Callable[[], float]]:
    """Gives a function that tells the longest wait so far. A thread would also wait for our own GIL."""
    forking = multiprocessing.get_context("fork")
    longest = forking.RawValue("d")

    def probe() -> None:
        connection = relay.connect()
        while True:
            start = time.monotonic()
            connection.request("GET", "/healthz")
            connection.getresponse().read()
            longest.value = max(longest.value, time.monotonic() - start)
            time.sleep(PAUSE_SECONDS)

    def longest_wait() -> float:
        if not prober.is_alive():
            raise BenchError("/healthz stopped answering")
        return float(longest.value)

    prober = forking.Process(target=probe, daemon=True)
    prober.start()
    try:
        yield longest_wait
    finally:
        prober.kill()
        prober.join()
