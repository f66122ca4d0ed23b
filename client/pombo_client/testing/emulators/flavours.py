"""Where the Web Push services differ: their limits, their paths and how they word an error."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from http.client import responses

from pombo_client.testing.emulators.records import Response

Answer = tuple[int, str | int | None]

APPLE_REASONS = {
    403: "InvalidProviderToken",
    404: "BadPath",
    405: "MethodNotAllowed",
    410: "Unregistered",
    413: "PayloadTooLarge",
    429: "TooManyRequests",
    500: "InternalServerError",
    503: "ServiceUnavailable",
}
_STANDARD_ANSWERS: Mapping[str, Answer] = {
    "no_vapid": (401, None),
    "vapid": (403, None),
    "vapid_key": (403, None),
    "mismatch": (403, None),
    "ttl": (400, None),
    "urgency": (400, None),
    "topic": (400, None),
    "encryption": (400, None),
}


def _plain(status: int, reason: str | int | None, message: str) -> Response:
    text = message or str(reason or responses.get(status, "Error"))
    return Response(status, {"content-type": "text/plain; charset=utf-8"}, f"{text}\n".encode())


def _mozilla(status: int, reason: str | int | None, message: str) -> Response:
    errno = reason or {400: 110, 401: 109, 404: 102, 410: 106, 413: 104, 503: 201}.get(status, 999)
    return Response.of_json(
        status, {"code": status, "errno": errno, "error": responses.get(status, ""), "message": message}
    )


def _apple(status: int, reason: str | int | None, message: str) -> Response:
    usual = {**APPLE_REASONS, 403: "BadJwtToken"}
    return Response.of_json(status, {"reason": reason or usual.get(status, "BadWebPushRequest")})


def _wns(status: int, reason: str | int | None, message: str) -> Response:
    state = "channelthrottled" if status == 406 else "dropped"
    description = message or str(reason or responses.get(status, "Error"))
    return Response(status, {"x-wns-status": state, "x-wns-error-description": description})


def _ntfy(status: int, reason: str | int | None, message: str) -> Response:
    return Response.of_json(status, {"code": reason or status * 100 + 1, "http": status, "error": message})


@dataclass(frozen=True)
class Flavour:
    path: str = "/push/{}"
    error: Callable[[int, str | int | None, str], Response] = _plain
    accepted: Response = field(default_factory=lambda: Response(201, {"location": "/message"}))
    answers: Mapping[str, Answer] = field(default_factory=dict)
    """The status and reason for each kind of fault, where they are not the RFC's."""
    mismatch: str = "the VAPID key is not the one that the subscription was made with"
    http2: bool = True
    max_body: int = 4096
    least_ttl: int = 0
    checks_headers: bool = True
    checks_subject: bool = False
    decodes_topic: bool = False

    def answer(self, fault: str) -> Answer:
        return self.answers.get(fault, _STANDARD_ANSWERS[fault])


FLAVOURS: Mapping[str, Flavour] = {
    "standard": Flavour(),
    "chrome": Flavour(
        "/fcm/send/{}",
        mismatch="the VAPID credentials in the authorization header do not correspond to the credentials "
        "used to create the subscriptions.",
    ),
    "mozilla": Flavour(
        "/wpush/v2/{}",
        _mozilla,
        answers={
            **dict.fromkeys(("no_vapid", "vapid", "vapid_key", "mismatch"), (401, 109)),
            "ttl": (400, 111),
            "topic": (400, 113),
        },
        mismatch="VAPID public key mismatch",
        max_body=2744,  # What a phone behind Mozilla's bridge can take.
    ),
    "apple": Flavour(
        "/{}",
        _apple,
        Response(201),
        {
            "no_vapid": (403, "BadAuthorizationHeader"),
            "vapid_key": (400, "BadVapidPublicKey"),
            "mismatch": (400, "VapidPkHashMismatch"),
            "ttl": (400, "BadTtl"),
            "urgency": (400, "BadUrgency"),
            "topic": (400, "BadWebPushTopic"),
        },
        least_ttl=1,
        checks_subject=True,
        decodes_topic=True,
    ),
    "wns": Flavour(
        "/w/?token={}%2BAb%2F%3D",
        _wns,
        Response(201, {"x-wns-status": "received"}),
        {"vapid": (401, None), "vapid_key": (401, None)},
        http2=False,
        max_body=5000,
        least_ttl=1,
    ),
    "ntfy": Flavour("/up{}?up=1", _ntfy, Response.of_json(200, {"event": "message"}), checks_headers=False),
}
