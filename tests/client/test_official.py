"""What the client publishes, as Streamr's own SDK and an opener in JavaScript see it."""

import json

from coincurve import PrivateKey

from pombo_client import Channel, Client, WebPushKeys
from pombo_push.protocol.ethereum import public_key_hex
from tests.support import eventually, free_port
from tests.support.official import JS, Official, Script, descriptor

GARDEN = Channel("example.eth/garden-1")
VAULT = Channel("example.eth/vault-1", gated=True)
INBOX = Channel.inbox("0x" + "12" * 20)
SUBSCRIPTIONS = [
    WebPushKeys().subscription("https://push.example/a") | {"expirationTime": None},
    {"fcmToken": "a:b"},
    {"apnsToken": "ab" * 32},
]


async def test_an_official_subscriber_accepts_every_message_under_a_new_publisher():
    key = PrivateKey()
    async with Official() as official, Script("node", "--no-warnings", JS / "open-messages.js") as opener:
        entry = await official.entry_point()
        client = Client(entry_points=str(entry), relay_key=public_key_hex(key.public_key), timeout=60)
        await opener.command(
            "subscribe", streamId=client.push_stream, entryPoints=[descriptor(entry)], port=free_port()
        )
        async with client:
            for subscription in SUBSCRIPTIONS:
                await client.register(subscription, GARDEN)
            await client.unregister(SUBSCRIPTIONS[1], GARDEN)
            for channel, keys in ((GARDEN, False), (INBOX, False), (VAULT, False), (VAULT, True)):
                await client.wake(channel, keys=keys)

        async def all_arrived():
            return await opener.command("count") == 8

        await eventually(all_arrived)
        messages = await opener.command("read", relayKey="0x" + key.to_hex())

    assert all(message["valid"] for message in messages)
    assert len({message["publisher"] for message in messages}) == 8
    sealed = sorted((m for m in messages if "subscription" in m), key=lambda m: m["timestamp"])
    assert [(m["type"], m["tag"], json.loads(m["subscription"])) for m in sealed] == [
        *(("registration", GARDEN.tag, subscription) for subscription in SUBSCRIPTIONS),
        ("unregistration", GARDEN.tag, SUBSCRIPTIONS[1]),
    ]
    assert {(m["tag"], m["channelType"]) for m in messages if m["type"] == "notification"} == {
        (GARDEN.tag, "public"),
        (INBOX.tag, "public"),
        (VAULT.tag, "private"),
        (VAULT.tag, "keys"),
    }
