"""Where messages come in, from the stream or over HTTP. Each is judged by the time of its arrival."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress

from pombo_push.errors import Unavailable
from pombo_push.protocol.messages import Action, Wake
from pombo_push.protocol.refusal import Reason, Refused
from pombo_push.relay.activity import Activity
from pombo_push.relay.admission import Admission
from pombo_push.relay.held import WAKES_PER_LANE, HeldWake, Tally
from pombo_push.relay.inbox import Inbox, Waiting
from pombo_push.relay.writer import Writer
from pombo_push.store.records import History, day_of
from pombo_push.store.store import Store

_OPENING_SECONDS = 0.0005
"""Envelopes' share of a turn of the loop: a quarter of one connection's, so that reading comes first."""


class Intake:
    def __init__(self, admission: Admission, store: Store, writer: Writer, activity: Activity) -> None:
        self._admission = admission
        self._store = store
        self._writer = writer
        self._activity = activity
        self._inbox = Inbox()
        self._mail = asyncio.Event()

    @property
    def idle(self) -> bool:
        return not self._inbox and self._writer.idle

    def receive(self, data: bytes) -> None:
        """Take one message from the stream. Never raises and never waits."""
        if (waiting := self._read(data, time.time(), None)) is None:
            return
        if isinstance(waiting.message, Wake):
            if not self._inbox.holds_back(waiting):
                self._accept(waiting, None)
        elif self._inbox.add(waiting):
            self._mail.set()
        else:
            self._activity.refused(Reason.FLOODED)

    def dropped(self, reason: str) -> None:
        """Count a message that the Streamr peer refused."""
        self._activity.refused(Reason(reason))

    async def ingest(self, messages: Iterable[bytes]) -> Tally:
        """Take messages that arrived together, in order, and return their outcomes once they are stored.

        Raises `Unavailable` if Redis is away. The messages are then held like any from the stream.
        """
        tally, arrived, writer = Tally(), time.time(), self._writer
        for number, data in enumerate(messages, 1):
            if waiting := self._read(data, arrived, tally):
                self._accept(waiting, tally)
            if number % WAKES_PER_LANE == 0:
                with suppress(Unavailable):
                    await (asyncio.sleep(0) if writer.problem or writer.idle else writer.flush())
        await writer.flush()
        return tally

    async def run(self) -> None:
        while await self._mail.wait():
            await self._empty_inbox()
            self._mail.clear()

    async def flush(self) -> None:
        """Store everything that has arrived, wakes first. Raises `Unavailable`."""
        await self._writer.flush()
        await self._empty_inbox()
        await self._writer.flush()

    async def _empty_inbox(self) -> None:
        while self._inbox:
            turn_ends = time.monotonic() + _OPENING_SECONDS
            while time.monotonic() < turn_ends and (waiting := self._inbox.pop()):
                self._accept(waiting, None)
            await asyncio.sleep(0)

    def _read(self, data: bytes, now: float, tally: Tally | None) -> Waiting | None:
        self._activity.last_message = now
        try:
            return Waiting(
                self._admission.read(data, int(now * 1000)), self._store.keyring.fingerprint(data), now
            )
        except Refused as refusal:
            self._writer.refuse(tally, refusal.reason, str(refusal))
            return None

    def _accept(self, waiting: Waiting, tally: Tally | None) -> None:
        message, fingerprint, arrived, overtook_at = waiting
        if isinstance(message, Wake):
            self._writer.add_wake(
                message.tag, HeldWake(fingerprint, message.channel_type, tally, overtook_at is not None)
            )
            return
        try:
            request = self._admission.open(message, int(arrived * 1000))
        except Refused as refusal:
            self._writer.refuse(tally, refusal.reason, str(refusal))
            return
        history = History(day_of(arrived), day_of(arrived)) if request.action is Action.REGISTER else None
        row = self._store.registry.row(
            request.tag, request.subscription, history, fingerprint, request.timestamp
        )
        self._inbox.note_registration(request.tag)
        self._writer.add_row(row, tally)
