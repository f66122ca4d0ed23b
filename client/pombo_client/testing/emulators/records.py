"""What the emulators keep of connections, requests and pushes."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False)
class Connection:
    number: int
    protocol: str
    """`h2` or `http/1.1`."""
    open: bool = True
    peak_streams: int = 0
    overruns: int = 0
    """Streams opened beyond a limit that the sender had acknowledged. Each was refused."""
    pings: int = 0
    faults: list[str] = field(default_factory=list)
    """Breaches of HTTP itself."""


@dataclass(eq=False)
class Request:
    method: str
    authority: str
    path: str
    header_list: list[tuple[str, str]]
    connection: Connection
    body: bytes = b""
    stream_id: int = 0
    at: float = 0
    """The service's clock when the request was complete."""
    status: int | None = None
    """None while it is unanswered."""
    rejection: str | None = None
    """Why it was not accepted, in a sentence."""

    def __post_init__(self) -> None:
        self.headers = dict(self.header_list)


@dataclass(frozen=True)
class Response:
    status: int
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes = b""

    @classmethod
    def of_json(cls, status: int, value: object, headers: Mapping[str, str] | None = None) -> "Response":
        return cls(
            status, {"content-type": "application/json", **(headers or {})}, json.dumps(value).encode()
        )


@dataclass(frozen=True)
class Push:
    data: bytes
    """What the app is handed: Web Push's plaintext, FCM's `data` as JSON, or APNs's body."""
    request: Request = field(repr=False)

    @property
    def payload(self) -> Any:
        return json.loads(self.data)


class Rejected(Exception):
    """A request breaks the service's rules."""

    def __init__(self, status: int, reason: str | int | None, message: str) -> None:
        super().__init__(message)
        self.status, self.reason, self.message = status, reason, message


def json_object(data: bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
