"""Push-stream messages, made as an app makes them."""

import itertools
import json
import os
import time

from coincurve import PrivateKey
from cryptography.hazmat.primitives.asymmetric import ec

from pombo_push.protocol.envelope import Envelope, seal
from pombo_push.protocol.proof import epoch_at, find_nonce, proof_of
from pombo_push.protocol.subscription import base64url
from pombo_push.providers.credentials import public_point

TAG = "0x3f"
_serial = itertools.count()


def now_ms():
    return int(time.time() * 1000)


def wake(tag=TAG, channel_type="public", *, difficulty=1, at=None, **changes):
    """Nonces count from 0, as in the web app, so wakes share a proof. No two are the same bytes."""
    epoch = epoch_at(at or now_ms())
    nonce = find_nonce(tag, epoch, range(2**32), difficulty)
    fields = {
        "type": "notification",
        "tag": tag,
        "pow": proof_of(tag, epoch, nonce),
        "nonce": nonce,
        "epoch": epoch,
    }
    return json.dumps(
        {**fields, "channelType": channel_type, "timestamp": now_ms() + next(_serial), **changes}
    ).encode()


def sealed(relay_key, subscription, tag=TAG, *, kind="registration", at=None):
    """`subscription` is an emulated device, or the object that an app would send."""
    subscription = getattr(subscription, "subscription", subscription)
    plaintext = {
        "type": kind,
        "tag": tag,
        "subscription": json.dumps(subscription),
        "timestamp": at or now_ms(),
    }
    return seal(json.dumps(plaintext).encode(), relay_key, PrivateKey()).encode()


def browser_subscription(endpoint=None):
    """Never to be woken: the host is real."""
    point = public_point(ec.generate_private_key(ec.SECP256R1()).public_key())
    return {
        "endpoint": endpoint or f"https://fcm.googleapis.com/fcm/send/{base64url(os.urandom(114))}",
        "expirationTime": None,
        "keys": {"p256dh": base64url(point), "auth": base64url(os.urandom(16))},
    }


def judge(admission, data, at):
    message = admission.read(data, at)
    return admission.open(message, at) if isinstance(message, Envelope) else message
