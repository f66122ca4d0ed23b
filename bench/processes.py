"""Starts, pins and meters the processes under test. Linux only."""

import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import psutil

T = TypeVar("T")

ALL_CORES = frozenset(os.sched_getaffinity(0))
SENDER_CORE = frozenset({max(ALL_CORES)})
"""Every sender gets this one core; the relay shares it with its Redis."""
OTHER_CORES = ALL_CORES - SENDER_CORE or SENDER_CORE
"""For the sink and this program."""

_QUIET_WINDOW = 0.02
_QUIET_SHARE = 0.05
_QUIET_PATIENCE = 2.0


class BenchError(Exception):
    """The measurement is void."""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def wait_for(condition: Callable[[], T | None], what: str, timeout: float = 120) -> T:
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise BenchError(f"waited {timeout:g} s for {what}")
        time.sleep(0.005)
    return result


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(
    command: Sequence[str | Path], cores: frozenset[int], settings: Mapping[str, str] = {}, **options: Any
) -> Iterator[subprocess.Popen[str]]:
    """The process sees none of the caller's settings, so no real credential or proxy can reach it."""
    environment = {"PATH": os.environ["PATH"], **settings}
    pinned = ["taskset", "--cpu-list", ",".join(map(str, cores)), *command]
    with subprocess.Popen(pinned, env=environment, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()


class Meter:
    """The CPU time, user and system, of all threads of some processes and of their present children."""

    def __init__(self, *pids: int) -> None:
        roots = [psutil.Process(pid) for pid in pids]
        self._family = [member for root in roots for member in (root, *root.children(recursive=True))]
        self._start = self._total()

    def _total(self) -> float:
        total = 0.0
        for member in self._family:
            with suppress(psutil.NoSuchProcess, OSError):  # Its time has passed to its parent.
                ended = member.cpu_times()
                # clock_getcpuclockid(3), which Python lacks. /proc counts only in hundredths of a second.
                total += time.clock_gettime(~member.pid << 3 | 2)
                total += ended.children_user + ended.children_system
        return total

    def when_quiet(self) -> float:
        """Seconds used since the meter was made, with the bookkeeping that follows the last reply."""
        deadline = time.monotonic() + _QUIET_PATIENCE
        before = self._total()
        while True:
            time.sleep(_QUIET_WINDOW)
            now = self._total()
            if now - before < _QUIET_WINDOW * _QUIET_SHARE or time.monotonic() > deadline:
                return now - self._start
            before = now


def memory_mb(pid: int, field: str = "VmRSS") -> float:
    """Resident memory now, or with `VmHWM` at its peak, in millions of bytes."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6
