"""What a service can be told to do in place of its normal answer.

    device.fail(410)                                  # once, in the service's own error format
    service.fail(503, retry_after=2, times=ALWAYS)
    device.script(Delay(0.2), Reply(404, body=b""))   # steps run in order, on one request
    service.script(GoAway(), after=300)               # on the 301st request from now
    service.script(Stall(), times=ALWAYS)
    service.heal()                                    # forget the script, let stalled requests go on

Rules queue up and are used in turn. A service's rule comes before a device's. A request that
`Delay` or `Stall` lets go is checked and answered as usual, unless its sender has given up on it.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

ALWAYS = math.inf


@dataclass(frozen=True)
class Reply:
    """Answer with this, unchecked, and deliver nothing."""

    status: int
    reason: str | int | None = None
    """The service's own word: an Apple reason, an FCM or OAuth code, a Mozilla errno or an ntfy code.
    By default, the usual one for the status."""
    message: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = None
    """Sent as it is, in place of the service's error format."""


@dataclass(frozen=True)
class Delay:
    seconds: float


@dataclass(frozen=True)
class Stall:
    """Hold the request until `heal()`. The connection stays alive."""


@dataclass(frozen=True)
class Freeze:
    """Keep the socket open and never answer anything on it again, not even a PING."""


@dataclass(frozen=True)
class Reset:
    """Drop the connection with a TCP reset."""


@dataclass(frozen=True)
class GoAway:
    """Finish earlier requests, leave this and later ones unprocessed, and close. HTTP/1.1 just closes."""

    error_code: int = 0
    debug_data: bytes = b""


@dataclass(frozen=True)
class Refuse:
    """Reset this stream, by default with REFUSED_STREAM. HTTP/1.1 closes the connection."""

    error_code: int = 7


Step = Reply | Delay | Stall | Freeze | Reset | GoAway | Refuse


@dataclass
class _Rule:
    steps: tuple[Step, ...]
    times: float


class Scriptable:
    """Any thread may script: a blocking test runs beside the emulators' loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._rules: deque[_Rule] = deque()
        self.healed = asyncio.Event()

    def script(self, *steps: Step, times: float = 1, after: int = 0) -> None:
        """Leave `after` requests alone, then run `steps` on each of the next `times`."""
        self._rules.extend(rule for rule in (_Rule((), after), _Rule(steps, times)) if rule.times > 0)

    def fail(
        self,
        status: int,
        reason: str | int | None = None,
        *,
        message: str = "",
        retry_after: int | str | None = None,
        times: float = 1,
        after: int = 0,
    ) -> None:
        """Answer with an error in the service's own format. See `Reply`."""
        headers = {} if retry_after is None else {"retry-after": str(retry_after)}
        self.script(Reply(status, reason, message, headers), times=times, after=after)

    def heal(self) -> None:
        """Forget the script, and let the requests that it stalled go on."""
        self._rules = deque()
        healed, self.healed = self.healed, asyncio.Event()
        self._on_loop(healed.set)

    def next_steps(self) -> tuple[Step, ...]:
        if not (rules := self._rules):
            return ()
        rule = rules[0]
        rule.times -= 1
        if rule.times <= 0:
            rules.popleft()
        return rule.steps

    def _on_loop(self, act: Callable[[], None]) -> None:
        if is_current(self.loop):
            act()
        else:
            self.loop.call_soon_threadsafe(act)


def is_current(loop: asyncio.AbstractEventLoop) -> bool:
    try:
        return asyncio.get_running_loop() is loop
    except RuntimeError:
        return False
