"""Judges one message, by the time of its arrival."""

from dataclasses import dataclass

from coincurve import PrivateKey

from pombo_push.protocol.envelope import Envelope, unseal
from pombo_push.protocol.messages import Action, Registration, Wake, parse_message, parse_registration
from pombo_push.protocol.proof import check_proof
from pombo_push.protocol.refusal import Reason, Refused
from pombo_push.protocol.subscription import Subscription, WebPushSubscription
from pombo_push.providers.hosts import WebPushHosts

UNREGISTRATION_WINDOW_MS = 120_000
"""The store remembers the order of a device's requests for twice this long (`ORDER_SPAN`)."""


def check_host(subscription: Subscription, hosts: WebPushHosts) -> None:
    if isinstance(subscription, WebPushSubscription) and not hosts.allows(subscription.authority):
        raise Refused(
            Reason.ENDPOINT_NOT_ALLOWED, "the endpoint's host is not a known service or in WEBPUSH_HOSTS"
        )


@dataclass(frozen=True)
class Admission:
    keys: tuple[PrivateKey, ...]
    difficulty: int
    hosts: WebPushHosts

    def read(self, data: bytes, now_ms: int) -> Wake | Envelope:
        """The cheap half, which settles a wake. Raises `Refused`."""
        message = parse_message(data)
        if isinstance(message, Wake):
            check_proof(
                message.tag,
                message.epoch,
                message.nonce,
                message.pow,
                difficulty=self.difficulty,
                now_ms=now_ms,
            )
        return message

    def open(self, envelope: Envelope, arrived_ms: int) -> Registration:
        """Raises `Refused`."""
        registration = parse_registration(unseal(envelope, self.keys))
        if registration.action is Action.REGISTER:
            check_host(registration.subscription, self.hosts)
        elif abs(registration.timestamp - arrived_ms) > UNREGISTRATION_WINDOW_MS:
            raise Refused(
                Reason.STALE, "the unregistration's timestamp is not within two minutes of our clock"
            )
        return registration
