"""The question that a node puts to an entry point, and the answer: where am I, and is my port open?"""

import asyncio
from contextlib import suppress
from ipaddress import IPv4Address

from pombo_push.errors import Unavailable
from pombo_push.net.guard import Guard
from pombo_push.streamr import schema
from pombo_push.streamr.config import Address
from pombo_push.streamr.rpc import opening_frame
from pombo_push.streamr.schema import Message
from pombo_push.streamr.websocket import Dialler

PROBE_SECONDS = 1.0  # As official nodes allow.
ASK = "connectivityRequest"
MOST_MISSES = 2  # One may be a call that is still on its way.


class Door:
    """Whether our advertised address leads to us, which only a call from outside can show.

    What counts is that a websocket arrives, not the entry point's verdict: that fails a distant node for
    taking over a second, and passes an address at which some other server answers.
    """

    def __init__(self, dialler: Dialler, guard: Guard, timeout: float) -> None:
        self._dialler, self._guard, self._timeout = dialler, guard, timeout
        self._knocked = False
        self._misses = 0

    @property
    def blocked(self) -> bool:
        return self._misses >= MOST_MISSES

    def knock(self) -> None:
        self._knocked, self._misses = True, 0

    async def test(self, ours: Address, entry_point: Address) -> None:
        """Have the entry point call us, unless someone has since the last test."""
        if self._knocked:
            self._knocked = False
        elif await self._ask(ours, entry_point) and not self._knocked:
            self._misses += 1

    async def _ask(self, ours: Address, entry_point: Address) -> bool:
        """False if the entry point did not answer, which says nothing about us."""
        check = schema.Check(host=ours.host, port=ours.port, tls=ours.tls)
        with suppress(Unavailable, ConnectionError, TimeoutError):
            async with asyncio.timeout(self._timeout):
                websocket = await self._dialler.dial(entry_point, self._guard, f"action={ASK}")
                try:
                    await websocket.send(opening_frame(schema.CONNECTIVITY_CHECKER, check=check))
                    return await websocket.receive() is not None
                finally:
                    await websocket.close()
        return False


async def answer_check(check: Message, ip: str, dialler: Dialler, guard: Guard) -> bytes:
    address = Address(check.host or ip, check.port, check.tls)
    answer = schema.Checked(host=address.host, nat="unknown", version=schema.VERSION)
    with suppress(ValueError):
        answer.ip = int(IPv4Address(ip))
    if address.well_formed:
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(PROBE_SECONDS):
                # Nothing is sent over it, so a certificate that is still provisional does no harm.
                probe = await dialler.dial(
                    address, guard, "action=connectivityProbe", verify=not check.self_signed
                )
            answer.nat = "open_internet"
            answer.websocket.CopyFrom(schema.Server(host=address.host, port=address.port, tls=address.tls))
            await probe.close()
    return opening_frame(schema.CONNECTIVITY_CHECKER, checked=answer)
