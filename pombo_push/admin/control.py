"""How commands ask a running relay: the admin routes on a unix socket in a private folder."""

from pathlib import Path
from typing import Any

from pombo_push.files import socket_address
from pombo_push.settings import Settings

_TIMEOUT_SECONDS = 5


def control_socket(settings: Settings) -> Path:
    return settings.data_dir / "control" / "admin.sock"


async def ask_relay(settings: Settings, route: str) -> Any:
    """The JSON answer to `GET route`, or None if no relay runs on this `DATA_DIR`."""
    path = control_socket(settings)
    if not path.exists():
        return None
    import aiohttp

    timeout = aiohttp.ClientTimeout(total=_TIMEOUT_SECONDS)
    try:
        with socket_address(path) as address:
            async with (
                aiohttp.ClientSession(connector=aiohttp.UnixConnector(address), timeout=timeout) as session,
                session.get(f"http://relay{route}") as response,
            ):
                return await response.json()
    except (aiohttp.ClientError, OSError):
        return None
