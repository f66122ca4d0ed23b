"""The client against a real relay."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from coincurve import PrivateKey

from pombo_client import BlockingClient, Channel, Client, ConfigError, Unavailable
from pombo_client.testing import colliding_channel
from pombo_push.protocol.ethereum import address_of, public_key_hex
from tests.support import eventually, free_port

GARDEN = Channel("example.eth/garden-1")
KEY = PrivateKey().public_key


def nowhere():
    return f"{'ab' * 20}@ws://127.0.0.1:{free_port()}"


async def test_registrations_are_refreshed_until_they_are_unregistered(pombo):
    kept, dropped, ahead = pombo.device(), pombo.device(), 0
    async with Client(**pombo.client_options, refresh_every=0.2, now=lambda: start + ahead) as client:
        start = time.time()
        await client.register(kept.subscription, GARDEN)
        await client.register(dropped.subscription, GARDEN)
        assert await client.unregister(dropped.subscription, GARDEN)
        for registrations in (2, 3, 4):
            await eventually(lambda: pombo.counts().messages["registration"] == registrations)  # noqa: B023
            ahead += 1
    await pombo.wake(GARDEN)
    await kept.next_push()
    await dropped.assert_no_push()


async def test_leaving_one_channel_keeps_another_under_the_same_tag(pombo):
    device, twin = pombo.device(), colliding_channel(GARDEN)
    async with Client(**pombo.client_options) as client:
        await client.register(device.subscription, GARDEN)
        await client.register(device.subscription, twin)
        assert not await client.unregister(device.subscription, GARDEN)
        await client.wake(twin)
    await device.next_push()


def test_the_blocking_twin_serves_several_threads_and_needs_no_key_to_wake(pombo):
    options = pombo.client_options | {"relay_key": None}
    with BlockingClient(**options) as client, ThreadPoolExecutor(4) as pool:
        assert len({wake.pow for wake in pool.map(client.wake, [GARDEN] * 8)}) == 8
        with pytest.raises(ConfigError, match=r"^relay key"):
            client.register({"fcmToken": "a"}, GARDEN)
    pombo.run(eventually(lambda: pombo.counts().messages == {"wake": 8}))
    with pytest.raises(ConfigError, match="not open"):
        client.wake(GARDEN)


async def test_a_call_with_no_neighbour_raises_and_names_the_cause(pombo):
    async with Client("example.eth/push", entry_points=nowhere(), timeout=0.3) as client:
        with pytest.raises(Unavailable, match="entry point"):
            await client.wake(GARDEN)
    async with Client(**pombo.client_options | {"push_stream": "example.eth/other", "timeout": 1}) as client:
        with pytest.raises(Unavailable, match=r"example\.eth/other"):
            await client.wake(GARDEN)
    assert not pombo.counts().messages


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"push_stream": None}, "push stream"),
        ({"push_stream": "push"}, "push stream"),
        ({"entry_points": ["ws://127.0.0.1:1"]}, "entry point"),
        ({"entry_points": ""}, "entry point"),
        ({"relay_key": "0x" + "ab" * 32}, "relay key"),
        ({"relay_key": "0x02" + "00" * 32}, "relay key"),
        ({"relay_key": public_key_hex(KEY), "relay_address": "0x" + "11" * 20}, "relay key"),
        ({"relay_address": "0x12"}, "relay address"),
        ({"difficulty": 64}, "difficulty"),
        ({"timeout": float("nan")}, "timeout"),
    ],
)
def test_a_wrong_argument_is_named_before_anything_is_dialled(options, named):
    with pytest.raises(ConfigError, match=f"^{named}") as error:
        Client(**{"push_stream": "example.eth/push"} | options)
    assert "abab" not in str(error.value)


def test_the_push_stream_defaults_to_the_relays_own():
    assert Client(relay_key=public_key_hex(KEY)).push_stream == f"{address_of(KEY)}/push"
