"""Recursive operations: a request travels toward a key, and every node on the way reports to its origin."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from pombo_push.streamr import schema
from pombo_push.streamr.bounded import wait_for_event
from pombo_push.streamr.contact import BATCH, Contact, closest, decode_all
from pombo_push.streamr.ids import distance
from pombo_push.streamr.links import Links
from pombo_push.streamr.records import Record, merge
from pombo_push.streamr.router import Router, receipt
from pombo_push.streamr.rpc import Caller, Rpc, new_id
from pombo_push.streamr.schema import LAYER_0, REPORT, SEARCH, Message, Operation, RouteError

SEARCH_SECONDS = 3.0  # Official nodes that ask us to search for them wait 5 s.
STRAGGLER_SECONDS = 0.5  # How long the second path gets once the first has ended.


@dataclass(slots=True)
class Findings:
    key: bytes
    nearest: list[Contact] = field(default_factory=list)
    records: dict[bytes, Record] = field(default_factory=dict)
    open_paths: int = 0
    one_ended: asyncio.Event = field(default_factory=asyncio.Event)
    all_ended: asyncio.Event = field(default_factory=asyncio.Event)

    def add(self, reporter: Contact, report: Message) -> None:
        contacts = {contact.id: contact for contact in (*decode_all(report.closest), reporter, *self.nearest)}
        self.nearest = closest(contacts.values(), self.key, 2 * BATCH)
        merge(self.records, report.entries)
        if report.last:
            self.open_paths -= 1
            self.one_ended.set()
            if self.open_paths <= 0:
                self.all_ended.set()


class Searcher:
    def __init__(
        self,
        rpc: Rpc,
        links: Links,
        router: Router,
        entries: Callable[[bytes], list[Message]],
        delete: Callable[[bytes, bytes], None],
    ) -> None:
        self._rpc = rpc
        self._links = links
        self._router = router
        self._entries = entries
        self._delete = delete
        rpc.serve(LAYER_0, SEARCH, self._on_search)

    def send(self, key: bytes, operation: Operation, session: str, avoid: bytes = b"") -> int:
        """Start a search without waiting for it, and return along how many paths."""
        frame = schema.Frame(
            id=new_id(), service=LAYER_0, search={"session": session, "operation": operation}
        )
        parcel = schema.Parcel(
            id=new_id(), source=self._rpc.me.wire, target=key, frame=frame.SerializeToString()
        )
        return self._router.pass_on(SEARCH, parcel, avoid=avoid)

    async def search(
        self,
        key: bytes,
        operation: Operation,
        avoid: bytes = b"",
        progress: Callable[[Findings], None] = lambda _: None,
    ) -> Findings:
        findings, session = Findings(key), new_id()
        findings.add(self._rpc.me, self._report(key, operation))

        def on_report(caller: Caller, report: Message) -> None:
            findings.add(caller.contact, report)
            progress(findings)

        self._rpc.serve(session, REPORT, on_report, routed=True)
        try:
            findings.open_paths = self.send(key, operation, session, avoid)
            if findings.open_paths and await wait_for_event(findings.one_ended, SEARCH_SECONDS):
                await wait_for_event(findings.all_ended, STRAGGLER_SECONDS)
        finally:
            self._rpc.stop_serving(session, REPORT, routed=True)
        return findings

    def _report(self, key: bytes, operation: int) -> Message:
        nearest = closest(self._links.routable(), key)
        entries = self._entries(key) if operation == Operation.FETCH else []
        return REPORT.request(closest=[contact.wire for contact in nearest], entries=entries)

    def _on_search(self, caller: Caller, parcel: Message) -> Message:
        if not self._router.is_new(parcel):
            return receipt(parcel, RouteError.DUPLICATE)
        key, me, origin = parcel.target, self._rpc.me, Contact.decode(parcel.source)
        search = schema.Frame.FromString(parcel.frame).search
        if search.operation == Operation.DELETE:
            self._delete(key, origin.id)
        report = self._report(key, search.operation)
        report.path.extend(contact.wire for contact in decode_all(parcel.path))
        passed_on = key != me.id and self._router.pass_on(SEARCH, parcel, caller.link) > 0
        own_distance = distance(me.id, key)
        report.last = not passed_on or all(distance(c.id, key) > own_distance for c in self._links.routable())
        if self._rpc.has_room(caller.link):
            self._rpc.tell(self._router.to(origin), search.session, REPORT, report)
        return receipt(parcel, None if passed_on or key == me.id else RouteError.NO_TARGETS)
