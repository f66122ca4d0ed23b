"""HTTP/1.1 through aiohttp, for an origin whose ALPN offers nothing better."""

import asyncio
from collections.abc import Callable, Coroutine
from time import monotonic

import aiohttp

from pombo_push.net.batch import MAX_REPLY_BYTES, Batch, Fault
from pombo_push.net.channel import Channel, Owner
from pombo_push.net.dial import fault_of
from pombo_push.net.guard import Forbidden
from pombo_push.net.route import Limits, Route
from pombo_push.net.web import Egress, Reply, open_session, read_reply, request_options

# Each request is a task that may begin with a TLS handshake, so only a few start in one turn of the loop.
STARTS_PER_TURN = 4

Spawn = Callable[[Coroutine[None, None, None]], asyncio.Task[None]]


class Http1(Channel):
    """All of an origin's HTTP/1.1 connections, with one request on each at a time."""

    def __init__(self, owner: Owner, route: Route, egress: Egress, limits: Limits, spawn: Spawn) -> None:
        super().__init__(owner, monotonic())
        self.limit = route.max_http1_requests
        self._route, self._limits, self._spawn = route, limits, spawn
        self._proxy = egress.proxy_for(route.url)
        self._session = open_session(egress, None if self._proxy else route.guard, limit=self.limit)
        self._open: dict[asyncio.Task[None], tuple[Batch, int]] = {}
        self._starts = asyncio.Semaphore(STARTS_PER_TURN)
        self._ended = asyncio.Event()
        spawn(self._hold_session())

    @property
    def load(self) -> int:
        return len(self._open)

    def write(self, batch: Batch, indices: range) -> None:
        self.used_at = monotonic()
        for index, headers, body in batch.requests(indices):
            fields = {name.decode(): value.decode() for name, value in headers}
            self._open[self._spawn(self._exchange(fields, body))] = batch, index

    def tick(self, now: float) -> None:
        """Each request has a deadline of its own."""

    def close(self) -> None:
        self.retire()
        self._ended.set()
        unanswered, self._open = self._open, {}
        for task, (batch, index) in unanswered.items():
            task.cancel()
            batch.fail([index], Fault.LOST)

    async def _hold_session(self) -> None:
        async with self._session:
            await self._ended.wait()

    async def _exchange(self, fields: dict[str, str], body: bytes) -> None:
        async with self._starts:
            await asyncio.sleep(0)
        result = await self._post(fields, body)
        task = asyncio.current_task()
        if task is None or task not in self._open:
            return
        batch, index = self._open.pop(task)
        if isinstance(result, Fault):
            batch.record([index], result)
            fit = result in (Fault.TIMEOUT, Fault.LOST)  # Otherwise the origin must be dialled afresh.
        else:
            self.owner.heard(accepted=result.status < 300)
            fit = batch.answer(index, result)
        if not fit:
            self.retire(faulty=True)
        batch.settle(1)
        self.owner.wake()

    async def _post(self, fields: dict[str, str], body: bytes) -> Reply | Fault:
        url = self._route.url + fields[":path"]
        headers = {name: value for name, value in fields.items() if not name.startswith(":")}
        reply: Reply | None = None
        try:
            async with asyncio.timeout(self._limits.timeout):
                options = await request_options(url, headers, self._proxy, self._route.proxy_guard)
                async with self._session.post(data=body, **options) as response:
                    reply = await read_reply(response, 0)  # The status stands even if the body never comes.
                    return await read_reply(response, MAX_REPLY_BYTES)
        except TimeoutError:
            return reply or Fault.TIMEOUT
        except (aiohttp.ClientHttpProxyError, aiohttp.ClientProxyConnectionError):
            return Fault.PROXY
        except aiohttp.ClientConnectorError as error:
            return fault_of(error.__cause__ or error)
        except (aiohttp.ClientError, ValueError):
            return reply or Fault.LOST
        except (Forbidden, OSError) as error:
            return reply or fault_of(error)
