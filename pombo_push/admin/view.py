"""A running relay, as the routes and the watchdog see it."""

import time
from dataclasses import dataclass, field

from pombo_push.identity import Identity
from pombo_push.relay.activity import Activity
from pombo_push.relay.dispatcher import Dispatcher
from pombo_push.relay.intake import Intake
from pombo_push.relay.writer import Writer
from pombo_push.settings import Settings
from pombo_push.store.store import Store
from pombo_push.streamr.peer import Peer

UNREACHABLE = "the entry points cannot connect to STREAMR_PUBLIC_URL"
_STUCK_SECONDS = 30
"""Several times the deadlines within which each loop goes round, also while Redis is away."""


@dataclass
class View:
    settings: Settings
    identity: Identity
    store: Store
    activity: Activity
    intake: Intake
    writer: Writer
    dispatcher: Dispatcher
    peer: Peer
    stream_problems: list[str] = field(default_factory=list)
    """What the last look at the chain found."""
    importing: bool = False

    def making_progress(self) -> bool:
        rounds = [self.dispatcher.last_round] + ([] if self.importing else [self.writer.last_round])
        return time.monotonic() - min(rounds) < _STUCK_SECONDS

    def why_not_ready(self) -> str | None:
        if self.importing:
            return self.writer.problem or "importing the Node relay's tokens.db"
        status = self.peer.status()
        return self.writer.problem or (None if status.ready else status.reason)

    def problems(self) -> list[str]:
        """The operator's faults. They leave the relay ready, since it still serves what it can."""
        services = [f"{service}: {reason}" for service, reason in self.activity.problems().items()]
        door = [UNREACHABLE] if self.peer.status().unreachable else []
        return self.stream_problems + door + services
