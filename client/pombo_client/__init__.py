"""What a device or a sender does in Pombo's push protocol: register, wake, and read a push."""

from typing import TYPE_CHECKING

from pombo_client._lazy import lazy_exports

__all__ = [
    "BlockingClient",
    "BlockingReceiver",
    "Channel",
    "Client",
    "ConfigError",
    "News",
    "Payload",
    "PomboError",
    "Receiver",
    "Refused",
    "Unavailable",
    "WebPushKeys",
    "read_payload",
]

if TYPE_CHECKING:
    from pombo_client.blocking import BlockingClient, BlockingReceiver
    from pombo_client.channel import Channel
    from pombo_client.client import Client
    from pombo_client.payload import WebPushKeys, read_payload
    from pombo_client.receiver import Receiver
    from pombo_client.storage import News
    from pombo_push.errors import ConfigError, PomboError, Unavailable
    from pombo_push.protocol.messages import Payload
    from pombo_push.protocol.refusal import Refused
else:
    __getattr__ = lazy_exports(
        __name__,
        {
            ".blocking": "BlockingClient BlockingReceiver",
            ".channel": "Channel",
            ".client": "Client",
            ".payload": "WebPushKeys read_payload",
            ".receiver": "Receiver",
            ".storage": "News",
            "pombo_push.errors": "ConfigError PomboError Unavailable",
            "pombo_push.protocol.messages": "Payload",
            "pombo_push.protocol.refusal": "Refused",
        },
    )
