"""Requests, replies and notifications, over a link or routed through other nodes."""

import asyncio
import os
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from google.protobuf.message import DecodeError

from pombo_push.streamr import schema
from pombo_push.streamr.bounded import Tasks
from pombo_push.streamr.contact import Contact
from pombo_push.streamr.link import Link
from pombo_push.streamr.schema import Frame, Message, Method, RpcError

CALL_SECONDS = 5.0
MAX_JOBS_PER_LINK = 128
MAX_JOBS = 1024
GUARANTEED_JOBS = 4  # Every link may have these, even when others have used up `MAX_JOBS`.

Reply = asyncio.Future[Message | None]
"""None if the call failed in any way: with strangers that is routine, and the cause changes nothing."""


class Path(Protocol):
    """A way to a node: a `Link`, or a `Route` through others."""

    @property
    def contact(self) -> Contact: ...

    def send(self, frame: bytes) -> bool: ...


class Caller(NamedTuple):
    contact: Contact
    link: Link
    """Where the call came in, which pays for the work. Another node's, if the call was routed."""


Handler = Callable[[Caller, Message], Message | Coroutine[Any, Any, Message] | None]


@dataclass(slots=True)
class _Pending:
    reply: Reply
    path: Path
    method: Method
    deadline: asyncio.TimerHandle


def new_id() -> str:
    return os.urandom(16).hex()


def opening_frame(service: str, **body: Message) -> bytes:
    """For a connection that is not a link yet, and so names no source or target."""
    frame: bytes = Frame(id=new_id(), service=service, **body).SerializeToString()
    return frame


def headers(method: Method) -> list[Message]:
    kinds = ["request"] if method.response else ["request", "notification"]
    return [schema.Header(key="method", value=method.name), *(schema.Header(key=k, value=k) for k in kinds)]


class Rpc:
    def __init__(self, me: Contact, tasks: Tasks) -> None:
        self.me = me
        self._tasks = tasks
        self._handlers: dict[tuple[str, str, bool], tuple[Method, Handler]] = {}
        self._pending: dict[str, _Pending] = {}
        self._jobs = 0

    def serve(self, service: str, method: Method, handler: Handler, *, routed: bool = False) -> None:
        """A method is served either direct or routed: anyone can name any sender in a routed call."""
        self._handlers[service, method.name, routed] = (method, handler)

    def stop_serving(self, service: str, method: Method, *, routed: bool = False) -> None:
        del self._handlers[service, method.name, routed]

    def notify(self, path: Path, service: str, method: Method, /, **fields: Any) -> None:
        self.tell(path, service, method, method.request(**fields))

    def tell(self, path: Path, service: str, method: Method, notification: Message) -> None:
        self._request(path, service, method, notification, new_id())

    def call(
        self, path: Path, service: str, method: Method, request: Message, timeout: float = CALL_SECONDS
    ) -> Reply:
        """The request is sent at once, whether or not anyone awaits the reply."""
        loop, call_id = asyncio.get_running_loop(), new_id()
        reply: Reply = loop.create_future()
        self._pending[call_id] = _Pending(
            reply, path, method, loop.call_later(timeout, self._settle, call_id)
        )
        if not self._request(path, service, method, request, call_id):
            self._settle(call_id)
        return reply

    def fail_calls(self, link: Link | None = None) -> None:
        """End the wait for replies over one link, or for all."""
        for call_id in [i for i, pending in self._pending.items() if link in (None, pending.path)]:
            self._settle(call_id)

    def has_room(self, link: Link) -> bool:
        return link.jobs < (MAX_JOBS_PER_LINK if self._jobs < MAX_JOBS else GUARANTEED_JOBS)

    def charge(self, link: Link, job: asyncio.Future[Any]) -> None:
        """Count work against the link that asked for it, until it is done."""

        def count(change: int) -> None:
            link.jobs += change
            self._jobs += change

        count(1)
        job.add_done_callback(lambda _: count(-1))

    def handle(self, frame: Message, path: Path, link: Link) -> None:
        """Act on a frame that came in on `link`, answering along `path`. Raises `DecodeError`."""
        rpc = frame.rpc
        header = {entry.key: entry.value for entry in rpc.headers[:8]}
        if header.get("response"):
            self._on_reply(rpc, path)
        elif header.get("request"):
            name = header.get("method", "")
            # Official nodes send this key with an empty value in ordinary requests.
            answer = None if header.get("notification") else _Answer(self, path, frame.service, name, rpc.id)
            served = self._handlers.get((frame.service, name, path is not link))
            if served:
                self._run(*served, Caller(path.contact, link), rpc.body.value, answer)
            elif answer:
                answer.send(RpcError.UNKNOWN_METHOD)

    def _run(
        self, method: Method, handler: Handler, caller: Caller, body: bytes, answer: "_Answer | None"
    ) -> None:
        result = handler(caller, method.request.FromString(body))
        if asyncio.iscoroutine(result):
            if self.has_room(caller.link):
                job = self._tasks.spawn(result)
                self.charge(caller.link, job)
                if answer:
                    job.add_done_callback(answer.send_result)
                return
            result.close()
            result = None
        if answer:
            answer.send(result)

    def _on_reply(self, rpc: Message, path: Path) -> None:
        pending = self._pending.get(rpc.id)
        if pending and pending.path.contact.id == path.contact.id:
            response = None
            if not rpc.HasField("error"):
                with suppress(DecodeError):
                    response = pending.method.response.FromString(rpc.body.value)
            self._settle(rpc.id, response)

    def _settle(self, call_id: str, response: Message | None = None) -> None:
        if pending := self._pending.pop(call_id, None):
            pending.deadline.cancel()
            if not pending.reply.done():
                pending.reply.set_result(response)

    def _request(self, path: Path, service: str, method: Method, request: Message, call_id: str) -> bool:
        return self.send(
            path, service, schema.Rpc(headers=headers(method), body=schema.pack(request), id=call_id)
        )

    def send(self, path: Path, service: str, rpc: Message) -> bool:
        frame = Frame(id=new_id(), source=self.me.wire, target=path.contact.wire, service=service, rpc=rpc)
        return path.send(frame.SerializeToString())


class _Answer(NamedTuple):
    """Where the reply to one request goes."""

    rpc: Rpc
    path: Path
    service: str
    method: str
    call_id: str

    def send(self, result: Message | RpcError | None) -> None:
        reply = schema.Rpc(id=self.call_id)
        reply.headers.add(key="response", value="response")
        reply.headers.add(key="method", value=self.method)
        if result is None or isinstance(result, RpcError):
            reply.error = result or RpcError.SERVER
        else:
            reply.body.CopyFrom(schema.pack(result))
        self.rpc.send(self.path, self.service, reply)

    def send_result(self, job: asyncio.Future[Message]) -> None:
        self.send(None if job.cancelled() or job.exception() else job.result())
