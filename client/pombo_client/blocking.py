"""The same client and receiver for code without an event loop. Each runs its async twin in a thread."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from pombo_client.channel import Channel
from pombo_client.client import Client
from pombo_client.payload import PushData
from pombo_client.receiver import Receiver
from pombo_client.storage import News
from pombo_push.errors import ConfigError
from pombo_push.protocol.messages import Wake
from pombo_push.protocol.pasted import SubscriptionLike

T = TypeVar("T")
P = ParamSpec("P")


class LoopThread:
    """Holds an async context manager open, within one task, on an event loop of its own."""

    def __init__(self, resource: AbstractAsyncContextManager[object]) -> None:
        self._resource = resource
        self._loop: asyncio.AbstractEventLoop | None = None

    def __enter__(self) -> Self:
        self._entered: Future[None] = Future()
        self._left: Future[None] = Future()
        self._thread = threading.Thread(target=self._main, name="pombo", daemon=True)
        self._thread.start()
        self._entered.result()
        return self

    def __exit__(self, *exception: object) -> None:
        loop, self._loop = self._loop, None
        if loop:
            with suppress(RuntimeError):  # The resource failed, and its loop has closed.
                loop.call_soon_threadsafe(self._leave.set)
        self._thread.join()
        self._left.result()

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        if self._loop is None:
            coroutine.close()
            raise ConfigError("it is not open: use it in a `with` block")
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C.

    def _main(self) -> None:
        try:
            asyncio.run(self._hold())
        except BaseException as error:  # noqa: BLE001  The caller's thread raises it.
            (self._left if self._entered.done() else self._entered).set_exception(error)
        else:
            self._left.set_result(None)

    async def _hold(self) -> None:
        self._leave = asyncio.Event()
        async with self._resource:
            self._loop = asyncio.get_running_loop()
            self._entered.set_result(None)
            await self._leave.wait()


class Twin(Generic[T]):
    """A blocking wrapper around `twin`, which is open during its `with` block."""

    def _wrap(self, twin: T, resource: AbstractAsyncContextManager[object]) -> None:
        self.twin = twin
        self._thread = LoopThread(resource)

    def __enter__(self) -> Self:
        self._thread.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._thread.__exit__()


def arguments_of(
    twin: Callable[P, object],
) -> Callable[[Callable[..., None]], Callable[Concatenate[Any, P], None]]:
    """Tells type checkers that an `__init__` takes what `twin` takes."""
    return lambda init: init


class BlockingClient(Twin[Client]):
    """`Client`, with its arguments, for use in `with`. Any thread may call it."""

    @arguments_of(Client)
    def __init__(self, *arguments: Any, **options: Any) -> None:
        client = Client(*arguments, **options)
        self._wrap(client, client)
        self.push_stream = client.push_stream

    def relay_key(self) -> str:
        return self._thread.run(self.twin.relay_key())

    def connected(self) -> None:
        self._thread.run(self.twin.connected())

    def register(self, subscription: SubscriptionLike, channel: Channel | str) -> None:
        self._thread.run(self.twin.register(subscription, channel))

    def unregister(self, subscription: SubscriptionLike, channel: Channel | str) -> bool:
        return self._thread.run(self.twin.unregister(subscription, channel))

    def wake(self, channel: Channel | str, *, keys: bool = False) -> Wake:
        return self._thread.run(self.twin.wake(channel, keys=keys))


class BlockingReceiver(Twin[Receiver]):
    """`Receiver`, with its arguments, for use in `with`."""

    @arguments_of(Receiver)
    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._wrap(Receiver(*arguments, **options), nullcontext())

    def follow(
        self, channel: Channel | str, *, since: int | None = None, storage_urls: Sequence[str] = ()
    ) -> None:
        self.twin.follow(channel, since=since, storage_urls=storage_urls)

    def unfollow(self, channel: Channel | str) -> None:
        self.twin.unfollow(channel)

    @property
    def watermarks(self) -> dict[Channel, int]:
        return self.twin.watermarks

    def receive(self, push: PushData) -> list[News]:
        return self._thread.run(self.twin.receive(push))

    def check(self, channel: Channel | str) -> News | None:
        return self._thread.run(self.twin.check(channel))
