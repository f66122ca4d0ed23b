"""The kit for plain synchronous tests."""

from collections.abc import Coroutine
from typing import Any, TypeVar

from pombo_client.blocking import LoopThread, Twin, arguments_of
from pombo_client.channel import Channel
from pombo_client.storage import News
from pombo_client.testing.device import QUIET_SECONDS, FakeDevice
from pombo_client.testing.emulators import Push
from pombo_client.testing.kit import Kit
from pombo_push.protocol.messages import Wake

T = TypeVar("T")

__tracebackhide__ = True


def _run(thread: LoopThread, coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        return thread.run(coroutine)
    except AssertionError as failure:
        # The failure is the test's: pytest should show its line, not our frames.
        raise failure.with_traceback(None) from None


class BlockingDevice:
    """`FakeDevice`, without `await`."""

    def __init__(self, twin: FakeDevice, thread: LoopThread) -> None:
        self.twin = twin
        self._thread = thread

    def __getattr__(self, name: str) -> Any:
        return getattr(self.twin, name)

    def register(self, channel: Channel | str) -> None:
        _run(self._thread, self.twin.register(channel))

    def unregister(self, channel: Channel | str) -> None:
        _run(self._thread, self.twin.unregister(channel))

    def next_push(self, timeout: float | None = None) -> Push:
        return _run(self._thread, self.twin.next_push(timeout))

    def next_news(self, timeout: float | None = None) -> list[News]:
        return _run(self._thread, self.twin.next_news(timeout))

    def assert_no_push(self, within: float = QUIET_SECONDS) -> None:
        _run(self._thread, self.twin.assert_no_push(within))


class BlockingKit(Twin[Kit]):
    """`Kit`, with its arguments and attributes, for use in `with` and without `await`."""

    @arguments_of(Kit)
    def __init__(self, *arguments: Any, **options: Any) -> None:
        kit = Kit(*arguments, **options)
        self._wrap(kit, kit)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.twin, name)

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return _run(self._thread, coroutine)

    def device(self, kind: str = "webpush") -> BlockingDevice:
        return BlockingDevice(self.twin.device(kind), self._thread)

    def wake(self, channel: Channel | str, *, keys: bool = False) -> Wake:
        return self.run(self.twin.wake(channel, keys=keys))

    def post(self, channel: Channel | str, content: object) -> Wake:
        return self.run(self.twin.post(channel, content))

    def settled(self) -> None:
        self.run(self.twin.settled())
