"""An entry point's answer to an official node's first question: where am I, and is my port open?"""

import asyncio
from contextlib import suppress
from ipaddress import IPv4Address

from pombo_push.errors import Unavailable
from pombo_push.net.guard import Guard
from pombo_push.streamr import schema
from pombo_push.streamr.config import Address
from pombo_push.streamr.rpc import new_id
from pombo_push.streamr.schema import Message
from pombo_push.streamr.websocket import Dialler

PROBE_SECONDS = 1.0  # As official nodes allow.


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
    frame: bytes = schema.Frame(
        id=new_id(), service=schema.CONNECTIVITY_CHECKER, checked=answer
    ).SerializeToString()
    return frame
