"""Which addresses a peer dials: any that its operator names, and strangers' only of its network's kind."""

import asyncio
from collections.abc import Iterable

from pombo_push.net.guard import Forbidden, Guard, Resolver, Scope, scope_of
from pombo_push.streamr.bounded import Tasks
from pombo_push.streamr.config import Address

MAX_LOOKUPS = 32


class Reach:
    def __init__(self, entry_points: Iterable[Address], resolver: Resolver, tasks: Tasks) -> None:
        self.for_operator = Guard(frozenset(Scope), resolver)
        self._entry_points = list(entry_points)
        self._resolver = resolver
        self._tasks = tasks
        self._lookups = 0
        self._guard: Guard | None = None

    async def for_strangers(self) -> Guard:
        """Public addresses, unless every entry point is private: then those of the same kind."""
        if self._guard:
            return self._guard
        scopes = set()
        for address in self._entry_points:
            try:
                ips = await self.for_operator.resolve(address.host, address.port)
            except (OSError, Forbidden):
                return Guard(resolver=self._resolve)  # Unknown counts as public, until the name resolves.
            scopes |= {scope for ip in ips if (scope := scope_of(ip))}
        self._guard = Guard(frozenset({Scope.PUBLIC} & scopes or scopes), self._resolve)
        return self._guard

    async def _resolve(self, host: str, port: int) -> list[str]:
        """A look-up holds a thread until it ends, even once we stop waiting, so it counts until then."""

        async def look_up() -> list[str]:
            try:
                return await self._resolver(host, port)
            except OSError:
                return []
            finally:
                self._lookups -= 1

        if self._lookups >= MAX_LOOKUPS:
            return []
        self._lookups += 1
        return await asyncio.shield(self._tasks.spawn(look_up()))
