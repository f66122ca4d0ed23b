"""What the running relay says of itself, and what would keep a stopped one from starting."""

import asyncio
import socket
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Any

from pombo_push.admin.control import ask_relay, control_socket
from pombo_push.cli.doctor.clock import CLOCK, SET_THE_CLOCK
from pombo_push.cli.doctor.findings import Check, Finding, counted
from pombo_push.files import socket_address
from pombo_push.identity import Identity
from pombo_push.protocol.refusal import Reason
from pombo_push.settings import Settings

RELAY, TRAFFIC = Check("relay"), Check("traffic")
Report = dict[str, Any]

_MINUTES = 15
_JOIN_SECONDS = 15
_LEAST_REFUSALS = 3
_SILENCE_SECONDS = 3600
_BACKLOG_SECONDS = 120
_RESTART = "Restart the relay."

# Anyone can publish junk, so refusals count only where they outnumber what is accepted of their kind.
_REFUSALS = (
    (Reason.WRONG_EPOCH, "wake", CLOCK, "for their time", SET_THE_CLOCK),
    (Reason.BAD_PROOF, "wake", TRAFFIC, "for their proof", "Set POW_DIFFICULTY to what the senders prove."),
    (
        Reason.CANNOT_OPEN,
        "registration",
        TRAFFIC,
        "as sealed to another key",
        "Set RELAY_PRIVATE_KEY to the key that the apps have. During a changeover, set RELAY_PREVIOUS_KEY.",
    ),
    (
        Reason.ENDPOINT_NOT_ALLOWED,
        "registration",
        TRAFFIC,
        "for their push service",
        "Add the service's host to WEBPUSH_HOSTS.",
    ),
)


async def ask(settings: Settings) -> Report | None:
    """The running relay's report. One that has only just started is given time to join its stream."""
    for _ in range(_JOIN_SECONDS):
        status: Report | None = await ask_relay(settings, f"/admin/status?minutes={_MINUTES}")
        if (
            status is None
            or status["streamr"]["joined"]
            or status["time"] - status["started"] > _JOIN_SECONDS
        ):
            break
        await asyncio.sleep(1)
    return status


async def inspect(settings: Settings, identity: Identity, status: Report | None) -> AsyncIterator[Finding]:
    if status is None:
        findings = [*_stopped(settings, identity)]
    else:
        findings = [*_state(identity, status), *_traffic(status), *_services(status)]
    for finding in findings:
        yield finding


def _stopped(settings: Settings, identity: Identity) -> Iterator[Finding]:
    if _accepts_connections(settings):
        yield RELAY.fail("The relay is running, but is frozen: it does not answer.", _RESTART)
        return
    yield RELAY.fail(
        f"No relay is running in {settings.data_dir.absolute()}.",
        "Start it with `pombo-push run`, or `systemctl start pombo-push`.",
    )
    admin = (settings.admin_host, settings.admin_port) if settings.admin_port else None
    for name, address in (("ADMIN_HOST and ADMIN_PORT", admin), ("STREAMR_LISTEN", identity.peer.listen)):
        if address and (cause := _cannot_listen(*address)):
            yield RELAY.fail(
                f"The relay could not listen on {address[0]}:{address[1]}: {cause}.",
                f"Stop what holds the port, such as the Node relay, or change {name}.",
            )


def _accepts_connections(settings: Settings) -> bool:
    with suppress(OSError), socket.socket(socket.AF_UNIX) as client:
        client.setblocking(False)
        with socket_address(control_socket(settings)) as address:
            client.connect(address)
        return True
    return False


def _cannot_listen(host: str, port: int) -> str | None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        return str(error.strerror).partition(" (")[0].lower()
    return None


def _state(identity: Identity, status: Report) -> Iterator[Finding]:
    if status["stuck"]:
        yield RELAY.fail("The relay answers, but its loops are stuck.", _RESTART)
    elif status["notReady"]:
        yield RELAY.fail(
            f"The relay is running, but not ready: {status['notReady']}.",
            "Mend what the redis and streamr checks name. The relay then recovers by itself.",
        )
    else:
        yield RELAY.ok(f"Version {status['version']} is running and ready.")
    ours = (identity.address, identity.stream_id, identity.vapid.public_text)
    if (status["relayAddress"], status["stream"], status["vapidPublicKey"]) != ours:
        yield RELAY.fail(
            "The running relay has other keys, or another stream, than these settings.",
            "Restart the relay if the settings are new. Else run `doctor` with the relay's environment.",
        )
    if status["store"] and status["store"]["age"] > _BACKLOG_SECONDS:
        yield RELAY.warn(
            f"A wake has waited {status['store']['age']:.0f} s for its fan-out.",
            "Lower WAKE_RATE_PER_MINUTE if the CPU is full, or add a relay on the same Redis.",
        )


def _traffic(status: Report) -> Iterator[Finding]:
    messages = Counter[str](status["history"]["sum"]["messages"])
    for reason, kind, check, why, fix in _REFUSALS:
        if messages[reason] >= _LEAST_REFUSALS and messages[reason] > messages[kind]:
            yield check.fail(
                f"In {_MINUTES} minutes {counted(messages[reason], kind)} were refused {why} ({reason}), "
                f"and {messages[kind]:,} accepted.",
                fix,
            )
    silence = status["time"] - (status["lastMessage"] or status["started"])
    if silence > _SILENCE_SECONDS:
        yield TRAFFIC.warn(
            f"No message has come for {silence / 60:,.0f} minutes.",
            "If the apps are in use, check that PUSH_STREAM_ID is the stream that they were built with.",
        )
    else:
        wakes, registrations = (counted(messages[kind], kind) for kind in ("wake", "registration"))
        yield TRAFFIC.ok(f"{wakes} and {registrations} were accepted in {_MINUTES} minutes.")


def _services(status: Report) -> Iterator[Finding]:
    for service in status["services"]:
        check, text = Check(service["service"]), f"Pushes to {service['name']} fail: {service['reason']}."
        # The store's check tells of devices that have no provider, also when the relay is stopped.
        if service["state"] == "failing" and service["reason"] != "not_configured":
            yield check.fail(text, service["fix"])
        elif service["state"] in ("paused", "retrying"):
            yield check.warn(text, service["fix"])
