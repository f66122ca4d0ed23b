"""Wires the parts of a relay together, and owns their tasks."""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable, Coroutine, Iterable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, Self

from pombo_push.admin.server import serve
from pombo_push.admin.view import View
from pombo_push.chain import Chain, stream_problems
from pombo_push.errors import PomboError, Unavailable
from pombo_push.identity import Network, load_identity, provider_config
from pombo_push.net.guard import Resolver, system_resolver
from pombo_push.protocol.messages import MAX_MESSAGE_BYTES
from pombo_push.providers.credentials import contact_problem
from pombo_push.providers.sending import Providers
from pombo_push.relay.activity import Activity
from pombo_push.relay.admission import Admission
from pombo_push.relay.delivery import Wiring
from pombo_push.relay.dispatcher import Dispatcher
from pombo_push.relay.expiry import expire_registrations
from pombo_push.relay.held import Tally
from pombo_push.relay.intake import Intake
from pombo_push.relay.writer import Writer
from pombo_push.settings import Settings
from pombo_push.store.database import Client
from pombo_push.store.store import DEFAULT_PREFIX, Store, open_redis
from pombo_push.streamr.config import EntryPoint
from pombo_push.streamr.peer import Peer
from pombo_push.transfer.importing import import_once

# With the private Redis's own stop, these keep a stop under ten seconds.
_FLUSH_SECONDS = 1.5
_DRAIN_SECONDS = 3.0
_LEAVE_SECONDS = 1.0
_CANCEL_AGAIN_SECONDS = 0.05

_STALL_SAMPLE_SECONDS = 0.05
_STALL_MEMORY_SECONDS = 60
_CHAIN_CHECK_SECONDS = 3600
_SETTLE_POLL_SECONDS = 0.005
_IMPORT_RETRY_SECONDS = 1

log = logging.getLogger(__name__)


class Relay:
    """A running relay, for as long as `async with` holds it. Several can run in one process.

    `redis` replaces `REDIS_URL`, and `admin_port` replaces `ADMIN_PORT`, with 0 for any free port.
    `now` and `pace` let tests move the delivery clock and shorten the waits between retries.
    `resolver` finds push services' addresses.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        redis: Client | None = None,
        redis_prefix: str = DEFAULT_PREFIX,
        admin_port: int | None = None,
        now: Callable[[], float] = time.time,
        pace: float = 1,
        resolver: Resolver = system_resolver,
    ) -> None:
        self.settings = settings
        self.identity = load_identity(settings)
        self.admin_url: str | None = None
        self.activity = Activity()
        self._redis = redis
        self._redis_prefix = redis_prefix
        self._admin_port = (settings.admin_port or None) if admin_port is None else admin_port
        self._now = now
        self._pace = pace
        self._resolver = resolver
        self._name = secrets.token_hex(8)
        self._stack = AsyncExitStack()
        self._tasks: list[asyncio.Task[None]] = []

    @property
    def entry_point(self) -> EntryPoint | None:
        return self.view.peer.entry_point

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            await self._start(stack)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def ingest(self, messages: Iterable[bytes]) -> Tally:
        """Feed push-stream messages to the intake. Returns the number with each outcome."""
        return await self.view.intake.ingest(messages)

    async def settled(self) -> None:
        """Wait until every wake has been pushed or is owed a retry. The caller sets the deadline."""
        while True:
            idle = self.view.intake.idle
            backlog = await self.store.schedule.backlog()
            if idle and self.view.dispatcher.idle and not (backlog.pending or backlog.running):
                return
            await asyncio.sleep(_SETTLE_POLL_SECONDS)

    async def failure(self) -> None:
        """Wait until one of the relay's tasks fails, and raise its error."""
        done, _ = await asyncio.wait(self._tasks, return_when=asyncio.FIRST_EXCEPTION)
        for task in done:
            task.result()

    def start_task(self, work: Coroutine[Any, Any, None]) -> None:
        """Run `work` until the relay stops."""
        self._tasks.append(asyncio.create_task(work))

    async def _start(self, stack: AsyncExitStack) -> None:
        settings, identity = self.settings, self.identity
        client = self._redis or await stack.enter_async_context(
            open_redis(settings.redis_url, settings.data_dir)
        )
        self.store = Store(client, identity.relay_key, settings.max_registrations, self._redis_prefix)
        providers = await stack.enter_async_context(
            Providers(provider_config(settings, identity), now=self._now, resolver=self._resolver)
        )
        interval = 60 / settings.wake_rate_per_minute
        wiring = Wiring(self._name, self.store, providers, self.activity, interval, self._now, self._pace)
        dispatcher = Dispatcher(wiring)
        keys = tuple(filter(None, (identity.relay_key, identity.previous_key)))
        admission = Admission(keys, settings.pow_difficulty, settings.webpush_hosts)
        writer = Writer(self._name, self.store, self.activity, dispatcher.on_woken)
        intake = Intake(admission, self.store, writer, self.activity)
        # A wrong key or password stops us here. A Redis that is merely away does not.
        with suppress(Unavailable):
            await writer.flush()

        peer = Peer(identity.peer, intake.receive, intake.dropped, max_content_bytes=MAX_MESSAGE_BYTES)
        self.view = View(settings, identity, self.store, self.activity, intake, writer, dispatcher, peer)
        stack.push_async_callback(self._stop)
        await stack.enter_async_context(peer)
        self.admin_url = await stack.enter_async_context(serve(self.view, self._admin_port))

        self.view.importing = self._node_database() is not None
        for work in (intake.run(), self._run_writer(), dispatcher.run(), self._watch_stalls()):
            self.start_task(work)
        if settings.registration_ttl_days:
            self.start_task(expire_registrations(wiring, settings.registration_ttl_days))
        if identity.network is Network.PUBLIC:
            self.start_task(self._watch_chain())
        if problem := contact_problem(settings.vapid_email):
            log.warning(problem)

    async def _stop(self) -> None:
        """Nothing new arrives by now: store what is held, finish what we can, and hand back the rest."""
        view = self.view
        await _try_for(_FLUSH_SECONDS, view.intake.flush())
        if not view.intake.idle:
            log.error("stopping with messages that could not be stored in time; they are lost")
        await _try_for(_DRAIN_SECONDS, view.dispatcher.drain())
        # A library that waits with `asyncio.wait_for` can swallow a cancellation on Python 3.11.
        while running := [task for task in self._tasks if task.cancel()]:
            await asyncio.wait(running, timeout=_CANCEL_AGAIN_SECONDS)
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await _try_for(_LEAVE_SECONDS, self.store.schedule.leave(self._name))

    def _node_database(self) -> Path | None:
        if self._redis_prefix != DEFAULT_PREFIX:
            return None  # A scratch store, as in a test, must not take in real devices.
        places = (self.settings.data_dir / "tokens.db", Path("data/tokens.db"))
        return next((path for path in places if path.is_file()), None)

    async def _run_writer(self) -> None:
        """Messages are held while a Node relay's devices come in, so that every wake finds them."""
        while self.view.importing and (path := self._node_database()):
            try:
                await self._import(path)
                break
            except Unavailable:
                await asyncio.sleep(_IMPORT_RETRY_SECONDS)
        self.view.importing = False
        await self.view.writer.run()

    async def _import(self, path: Path) -> None:
        if report := await import_once(self.store, path, self.settings.webpush_hosts, lambda _: None):
            skipped = {str(reason): count for reason, count in report.skipped.items()}
            fields = {"file": str(path), "added": report.added, "skipped": skipped}
            log.info("imported the Node relay's devices", extra={"fields": fields})

    async def _watch_stalls(self) -> None:
        while True:
            longest, end = 0.0, time.monotonic() + _STALL_MEMORY_SECONDS
            while (before := time.monotonic()) < end:
                await asyncio.sleep(_STALL_SAMPLE_SECONDS)
                longest = max(longest, time.monotonic() - before - _STALL_SAMPLE_SECONDS)
                self.activity.longest_stall = max(self.activity.longest_stall, longest)
            self.activity.longest_stall = longest

    async def _watch_chain(self) -> None:
        settings, identity = self.settings, self.identity
        chain = Chain(settings.polygon_rpc_urls, egress=settings.egress)
        while True:
            try:
                self.view.stream_problems = await stream_problems(
                    chain, identity.stream_id, identity.relay_key.public_key, settings.graph_api_key
                )
            except PomboError as error:
                log.warning(f"could not check the stream on chain, and delivery goes on: {error}")
            for problem in self.view.stream_problems:
                log.error(problem)
            await asyncio.sleep(_CHAIN_CHECK_SECONDS)


async def _try_for(seconds: float, work: Coroutine[Any, Any, None]) -> None:
    with suppress(TimeoutError, PomboError):
        async with asyncio.timeout(seconds):
            await work
