"""The bearer token that all pushes to FCM, or to APNs, share."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from pombo_push.net.batch import Header
from pombo_push.providers.outcome import Outcome, Verdict
from pombo_push.providers.page import Page, Progress

Clock = Callable[[], float]

FAILURE_HOLD_SECONDS = 1.0
"""After a failed renewal, pushes share its outcome for this long in place of asking again."""
REPLACEMENT_FLOOR_SECONDS = 60.0
"""A token that is turned down as soon as its predecessor was is not replaced again before this."""


@dataclass(eq=False)
class Token:
    header: Header = field(repr=False)
    issued_at: float
    renew_at: float
    expires_at: float
    on_trial: bool = False
    """It replaces one that was turned down, and has not worked yet."""


class TokenKeeper:
    """Renews on use, not by a timer, which a sleeping machine or an idle relay would upset."""

    def __init__(self, obtain: Callable[[], Awaitable[Token | Outcome]], now: Clock) -> None:
        self.token: Token | None = None
        self._obtain, self._now = obtain, now
        self._renewal: asyncio.Task[Token | Outcome] | None = None
        self._failed_at = 0.0
        self._turned_down = False

    async def get(self) -> Token | Outcome:
        """A usable token, or why there is none. An ageing one serves while its successor is fetched."""
        token, now = self.token, self._now()
        if token and token.issued_at <= now < token.expires_at:
            if now >= token.renew_at:
                self._renew()
            return token
        # Shielded, because other pages wait for the same renewal.
        return await asyncio.shield(self._renew())

    def turn_down(self, token: Token) -> bool:
        """The service called this token stale. False if a new one would fare no better."""
        if token is self.token:
            if token.on_trial and self._now() - token.issued_at < REPLACEMENT_FLOOR_SECONDS:
                return False
            self.token, self._turned_down = None, True
            self._renew()
        return True

    async def close(self) -> None:
        if self._renewal:
            self._renewal.cancel()
            await asyncio.gather(self._renewal, return_exceptions=True)

    def _renew(self) -> asyncio.Task[Token | Outcome]:
        held = asyncio.get_running_loop().time() < self._failed_at + FAILURE_HOLD_SECONDS
        if self._renewal is None or (self._renewal.done() and not held):
            self._renewal = asyncio.create_task(self._fetch())
        return self._renewal

    async def _fetch(self) -> Token | Outcome:
        result = await self._obtain()
        if isinstance(result, Token):
            result.on_trial, self._turned_down = self._turned_down, False
            self.token = result
        else:
            self._failed_at = asyncio.get_running_loop().time()
        return result


class TokenPage(Page):
    """Remembers which token each push carried, so that a burst of refusals causes one renewal."""

    def __init__(self, size: int, progress: Progress, keeper: TokenKeeper, token: Token) -> None:
        super().__init__(size, progress)
        self._keeper, self._token = keeper, token
        self._carried = [token] * size

    @property
    def token(self) -> Token:
        """The newest: it may have been renewed while the page waited."""
        return self._keeper.token or self._token

    def authorization(self, indices: range) -> Header:
        self._token = self.token
        self._carried[indices.start : indices.stop] = [self._token] * len(indices)
        return self._token.header

    def accept(self, count: int) -> None:
        self._token.on_trial = False
        super().accept(count)

    def after_renewal(self, index: int, outcome: Outcome) -> Outcome:
        """Act on a REAUTH, which becomes CONFIG if renewing has just failed to help."""
        if outcome.verdict is Verdict.REAUTH and not self._keeper.turn_down(self._carried[index]):
            return replace(outcome, verdict=Verdict.CONFIG)
        return outcome
