"""Moves the store to a new relay key.

The copy is built beside the original and takes its place in one step. Stopped before that step, the
store is whole under the old key; stopped after it, under the new. Running again finishes either.
"""

from collections.abc import Callable

from pombo_push.errors import ConfigError
from pombo_push.store.database import FORMAT
from pombo_push.store.store import Store


async def rekey(old: Store, new: Store, on_progress: Callable[[float], None]) -> int | None:
    """Returns the number of registrations moved, or None if the store had the new key already."""
    if old.keyring.check == new.keyring.check:
        raise ConfigError("RELAY_PREVIOUS_KEY is the same as RELAY_PRIVATE_KEY; one must be the new key")
    moved, owner = None, await old.owner()
    if owner == old.keyring.check:
        await old.check()
        await require_stopped(old)
        await new.database.run("drop")
        moved = await _copy(old, new, on_progress)
        await require_stopped(old)
        await old.database.run("hand_over", FORMAT, new.keyring.check)
    elif owner not in (None, new.keyring.check):
        raise ConfigError("the store was made with neither RELAY_PREVIOUS_KEY nor RELAY_PRIVATE_KEY")
    await old.database.run("drop")
    return moved


async def require_stopped(store: Store) -> None:
    if (await store.schedule.backlog()).relays:
        raise ConfigError("a relay is running on this store, or was in the last ten seconds; stop it first")


async def _copy(old: Store, new: Store, on_progress: Callable[[float], None]) -> int:
    total, moved = sum((await old.registry.counts()).values()), 0
    async for shelf, devices in old.registry.walk():
        rows = [new.registry.row(shelf.tag, device.subscription, device.history) for device in devices]
        await new.registry.stage(rows)
        moved += len(rows)
        on_progress(moved / total)
    return moved
