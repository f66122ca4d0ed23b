"""Tells systemd that the relay has started, how it is doing, and that its loops still go round."""

import asyncio
import os
import socket
from contextlib import suppress
from typing import Self

import structlog

from pombo_push.admin.history import verdicts_of
from pombo_push.admin.view import View
from pombo_push.providers.outcome import Verdict

_REPORT_SECONDS = 1.0


class Notifier:
    """sd_notify. With no socket to write to, it only logs changes of readiness."""

    def __init__(self, address: str | None, watchdog_seconds: float | None) -> None:
        self._address = "\0" + address[1:] if address and address.startswith("@") else address
        self._interval = min(_REPORT_SECONDS, watchdog_seconds / 4) if watchdog_seconds else _REPORT_SECONDS
        self._watched = watchdog_seconds is not None
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.setblocking(False)

    @classmethod
    def from_environment(cls) -> Self:
        microseconds = os.environ.get("WATCHDOG_USEC", "")
        ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
        return cls(
            os.environ.get("NOTIFY_SOCKET"),
            int(microseconds) / 1e6 if microseconds.isdecimal() and ours else None,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def send(self, *lines: str) -> None:
        if self._address:
            with suppress(OSError):  # The next report is a second away.
                self._socket.sendto("\n".join(lines).encode(), self._address)

    async def supervise(self, view: View) -> None:
        # Started is not ready: restarting us would mend neither Redis nor the network.
        self.send("READY=1")
        log, said = structlog.get_logger(), None
        while True:
            reason = view.why_not_ready()
            state = f"not ready: {reason}" if reason else "ready"
            if state != said:
                log.info(said := state)
            fed = ["WATCHDOG=1"] if self._watched and view.making_progress() else []
            self.send(f"STATUS={_status_line(view, state)}", *fed)
            await asyncio.sleep(self._interval)


def _status_line(view: View, state: str) -> str:
    pushes = verdicts_of(view.activity)[Verdict.OK]
    counts = (
        f"peers {view.peer.status().neighbours}, wakes {view.activity.wakes.total():,}, pushes {pushes:,}"
    )
    return "; ".join([state, counts, *view.problems()])
