"""Writes every registration, in clear, to a file that `import` restores under any relay key."""

from pathlib import Path

import msgspec

from pombo_push.errors import ConfigError
from pombo_push.files import secret_file
from pombo_push.protocol.subscription import subscription_json
from pombo_push.store.records import DAY_SECONDS, Device, Shelf
from pombo_push.store.store import Store
from pombo_push.transfer.sources import EXPORT_FORMAT


async def export_file(store: Store, path: Path, exported_at: str, *, replace: bool) -> int:
    """Returns the number of registrations written."""
    count = 0
    try:
        with secret_file(path, replace=replace) as file:
            file.write(
                b'{"format":%d,"exportedAt":"%b","data":{"registrations":[\n'
                % (EXPORT_FORMAT, exported_at.encode())
            )
            async for shelf, devices in store.registry.walk():
                if devices:
                    file.write(b",\n" * bool(count) + b",\n".join(_line(shelf, device) for device in devices))
                    count += len(devices)
            # The Node relay's export also had its events. We keep none on disk.
            file.write(b'\n],"stats":[]},"summary":{"registrations":%d,"recentEvents":0}}\n' % count)
    except FileExistsError:
        raise ConfigError(f"{path} exists; name another file, or add --force to replace it") from None
    return count


def _line(shelf: Shelf, device: Device) -> bytes:
    history = device.history
    return msgspec.json.encode(
        {
            "tag": shelf.tag,
            "push_token": subscription_json(device.subscription),
            "created_at": history.created * DAY_SECONDS,
            "updated_at": history.refreshed * DAY_SECONDS,
            "accepted_at": history.accepted * DAY_SECONDS or None,
        }
    )
