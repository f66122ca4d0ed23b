"""The four questions that nodes ask about each other, which are the same in both layers."""

from collections.abc import Callable

from pombo_push.streamr import schema
from pombo_push.streamr.contact import Contact, checked_id, closest, ring_sides
from pombo_push.streamr.rpc import Caller, Rpc
from pombo_push.streamr.schema import Message


def serve_contacts(
    rpc: Rpc,
    service: str,
    known: Callable[[], list[Contact]],
    *,
    met: Callable[[Caller], None],
    left: Callable[[Caller], None],
    routed: bool,
) -> None:
    def others(caller: Caller) -> list[Contact]:
        met(caller)
        return [contact for contact in known() if contact.id != caller.contact.id]

    def on_ping(caller: Caller, request: Message) -> Message:
        met(caller)
        return schema.PING.response(id=request.id)

    def on_closest(caller: Caller, request: Message) -> Message:
        nearest = closest(others(caller), checked_id(request.target))
        return schema.CLOSEST.response(id=request.id, peers=[contact.wire for contact in nearest])

    def on_ring(caller: Caller, request: Message) -> Message:
        before, after = ring_sides(others(caller), request.target)
        return schema.RING.response(
            id=request.id, left=[c.wire for c in before], right=[c.wire for c in after]
        )

    rpc.serve(service, schema.PING, on_ping, routed=routed)
    rpc.serve(service, schema.CLOSEST, on_closest, routed=routed)
    rpc.serve(service, schema.RING, on_ring, routed=routed)
    rpc.serve(service, schema.LEAVE, lambda caller, _: left(caller), routed=routed)
