"""A page of pushes on its way through the pool, and the outcomes that it gathers."""

from abc import abstractmethod
from collections.abc import Callable, Iterable

from pombo_push.net.batch import Batch, Fault, Header
from pombo_push.net.web import Reply
from pombo_push.providers.outcome import ACCEPTED, Outcome, Verdict

Progress = Callable[[int], None]

_CANNOT_CONNECT = (Fault.DNS, Fault.CONNECT, Fault.PROXY, Fault.TLS)
_FAULTS = {
    **{fault: Outcome(Verdict.RETRY, fault.value, whole_service=fault in _CANNOT_CONNECT) for fault in Fault},
    Fault.FORBIDDEN: Outcome(Verdict.SUSPECT, Fault.FORBIDDEN.value),
    Fault.NO_HTTP2: Outcome(Verdict.CONFIG, Fault.NO_HTTP2.value, whole_service=True),
}


def post_to(authority: str) -> tuple[Header, ...]:
    """The pseudo-headers that come before `:path`."""
    return (b":method", b"POST"), (b":scheme", b"https"), (b":authority", authority.encode())


def alike(outcome: Outcome, count: int, progress: Progress) -> list[Outcome]:
    """One outcome for a whole page that was never sent."""
    progress(count)
    return [outcome] * count


class Page(Batch):
    def __init__(self, size: int, progress: Progress) -> None:
        super().__init__(size, progress)
        # The pool tells of a success only by count, and ends a page only when every push has settled.
        self.outcomes = [ACCEPTED] * size

    @abstractmethod
    def read(self, index: int, reply: Reply) -> Outcome: ...

    def spoils_connection(self, reply: Reply, outcome: Outcome) -> bool:
        return False

    def answer(self, index: int, reply: Reply) -> bool:
        if self.on_reply:
            self.on_reply(reply)
        outcome = self.outcomes[index] = self.read(index, reply)
        return not self.spoils_connection(reply, outcome)

    def record(self, indices: Iterable[int], fault: Fault) -> None:
        for index in indices:
            self.outcomes[index] = _FAULTS[fault]
