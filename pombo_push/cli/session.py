"""What the commands that touch the store share. They work whether or not the relay runs."""

import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import uvloop

from pombo_push.identity import Identity, load_identity
from pombo_push.settings import Settings, load_settings
from pombo_push.store.store import Store, open_redis

T = TypeVar("T")


@dataclass(frozen=True)
class Session:
    settings: Settings
    identity: Identity
    store: Store


@asynccontextmanager
async def open_session(settings: Settings, identity: Identity) -> AsyncIterator[Session]:
    async with open_redis(settings.redis_url, settings.data_dir) as client:
        yield Session(settings, identity, Store(client, identity.relay_key, settings.max_registrations))


def with_store(
    work: Callable[[Session], Coroutine[Any, Any, T]], *, create: bool = False, check_key: bool = True
) -> T:
    async def run() -> T:
        settings = load_settings()
        async with open_session(settings, load_identity(settings, create=create)) as session:
            if check_key:
                await session.store.check()
            return await work(session)

    return uvloop.run(run())


@contextmanager
def progress(label: str) -> Iterator[Callable[[float], None]]:
    """Shows a share from 0 to 1 on standard error: in place on a terminal, else a line for each tenth."""
    terminal, shown = sys.stderr.isatty(), 0

    def show(share: float) -> None:
        nonlocal shown
        percent = int(share * 100) if terminal else int(share * 10) * 10
        if percent > shown:
            shown = percent
            print(f"{label}: {percent}%", end="\r" if terminal else "\n", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if terminal and shown:
            print("\033[K", end="", file=sys.stderr)
