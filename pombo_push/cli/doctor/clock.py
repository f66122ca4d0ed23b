"""Whether this machine's clock is right. A proof names its ten seconds, so a wrong clock refuses wakes."""

import asyncio
import ctypes
import sys
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

from pombo_push.chain.rpc import host_of
from pombo_push.cli.doctor.findings import Check, Finding
from pombo_push.cli.doctor.network import uses_chain
from pombo_push.errors import PomboError
from pombo_push.identity import Identity
from pombo_push.net.web import fetch
from pombo_push.settings import Settings

CLOCK = Check("clock")
SET_THE_CLOCK = (
    "Turn on time synchronisation, as with `timedatectl set-ntp true` (for a container, on its host)."
)

_WARN_SECONDS = 3
_FAIL_SECONDS = 10
"""One epoch. Past it some wakes are refused, and past two, all."""
_ASK_SECONDS = 5
_TIME_ERROR = 5
_TIMEX_BYTES = 512


async def inspect(settings: Settings, identity: Identity) -> AsyncIterator[Finding]:
    rpcs = settings.polygon_rpc_urls if uses_chain(settings, identity) else ()
    google = (settings.fcm_url,) if settings.fcm_service_account else ()
    witnessed = list(filter(None, await asyncio.gather(_by_date(settings, rpcs), _by_date(settings, google))))
    for finding in witnessed:
        yield finding
    match kernel_is_synchronised():
        case True:
            yield CLOCK.ok("The kernel says that the clock is synchronised.")
        case False:
            yield CLOCK.warn("The kernel says that nothing keeps the clock right.", SET_THE_CLOCK)
        case None if not witnessed:
            yield CLOCK.skip("The kernel does not say whether the clock is synchronised.")


def compare(witness: str, theirs: float, asked: float, answered: float, precision: float = 0) -> Finding:
    """`theirs` was read between `asked` and `answered`. Only what that leaves no doubt of counts as skew."""
    ahead, behind = asked - theirs - precision, theirs - answered
    skew = max(ahead, behind, 0)
    if skew < _WARN_SECONDS:
        return CLOCK.ok(f"The clock agrees with {witness}.")
    text = f"The clock is {skew:.0f} s {'ahead of' if ahead > 0 else 'behind'} {witness}"
    if skew < _FAIL_SECONDS:
        return CLOCK.warn(f"{text}.", SET_THE_CLOCK)
    return CLOCK.fail(f"{text}. If ours is the wrong one, wakes are refused as wrong_epoch.", SET_THE_CLOCK)


async def _by_date(settings: Settings, urls: Sequence[str]) -> Finding | None:
    """By the `Date` of the first server that gives one. Other checks report those that do not answer."""
    for url in urls:
        asked = time.time()
        with suppress(PomboError, ValueError, OverflowError):
            # Caches do not answer a POST with an old reply.
            reply = await fetch(settings.egress, "POST", url, timeout=_ASK_SECONDS)
            if date := parsedate_tz(reply.headers.get("date", "")):
                return compare(host_of(url), mktime_tz(date), asked, time.time(), precision=1)
    return None


def kernel_is_synchronised() -> bool | None:
    """None where the kernel does not say."""
    if sys.platform != "linux":
        return None
    # A zeroed `struct timex` asks without setting anything.
    state = ctypes.CDLL(None).adjtimex(ctypes.create_string_buffer(_TIMEX_BYTES))
    return None if state < 0 else bool(state != _TIME_ERROR)
