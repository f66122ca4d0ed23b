"""The test kit, as its users meet it."""

import asyncio
import inspect
import subprocess
import threading

import pytest
import redis

from pombo_client import BlockingClient, BlockingReceiver, Channel, Client, ConfigError, Receiver, WebPushKeys
from pombo_client.testing import (
    ALWAYS,
    BlockingDevice,
    BlockingKit,
    FakeDevice,
    Kit,
    NoPush,
    Stall,
    colliding_channel,
)
from tests.support import eventually, free_port

GARDEN = Channel("example.eth/garden-1")
VAULT = Channel("example.eth/vault-1", gated=True)


async def test_every_kind_of_device_gets_the_wake_and_the_news(pombo):
    devices = [pombo.device(kind) for kind in pombo.services]
    await asyncio.gather(*(device.register(GARDEN) for device in devices))
    await pombo.post(GARDEN, {"text": "hello"})
    for device in devices:
        assert [news.content for news in await device.next_news()] == [{"text": "hello"}]
        assert device.pushes[0].payload["tag"] == GARDEN.tag
    assert len(devices) == 8
    assert not any(service.rejections for service in pombo.emulators.services)


def test_gated_channels_inboxes_and_key_requests(pombo):
    phone = pombo.device("apns")
    for channel, channel_type in ((VAULT, "private"), (phone.inbox, "public")):
        phone.register(channel)
        pombo.post(channel, "secret")
        assert [news.channel for news in phone.next_news()] == [channel]
        assert phone.pushes[-1].payload["channelType"] == channel_type
    pombo.wake(VAULT, keys=True)
    assert phone.next_news() == []
    assert phone.pushes[-1].payload["channelType"] == "keys"


def test_a_tag_is_unregistered_with_its_last_channel(pombo):
    browser, twin = pombo.device(), colliding_channel(GARDEN)
    browser.register(GARDEN)
    browser.register(twin)
    browser.unregister(GARDEN)
    pombo.wake(twin)
    browser.next_push()
    browser.unregister(twin)
    pombo.wake(twin)
    browser.assert_no_push()
    browser.register(twin)
    pombo.wake(twin)
    with pytest.raises(AssertionError, match=f"expected no push, but got .*{GARDEN.tag}"):
        browser.assert_no_push(within=0)


async def test_a_failed_wait_says_where_the_message_stopped(pombo):
    async def stopped(place):
        with pytest.raises(NoPush, match=place):
            await phone.next_push(0)

    phone = pombo.device("mozilla")
    await stopped("no registration reached it")
    await phone.register(GARDEN)
    await stopped("no new wake reached it")
    await pombo.wake(VAULT)
    await stopped(f"the wake was for {VAULT.tag}, and this device is registered for {GARDEN.tag}")
    async with Client(**pombo.client_options, now=lambda: 1000) as slow_clock:
        await slow_clock.wake(GARDEN)
    await eventually(lambda: pombo.counts().refusals)
    await stopped("at the relay, which refused 1 wrong_epoch")
    phone.script(Stall())
    await pombo.wake(GARDEN)
    await eventually(lambda: phone.requests)
    await stopped("has not answered")
    phone.uninstall()
    phone.heal()
    await pombo.settled()
    await stopped(r"(?s)answered 410: push subscription has unsubscribed.*devices: 1 gone")


@pytest.mark.pombo(settings={"MAX_REGISTRATIONS": 1, "wake_rate_per_minute": 0.1})
def test_the_relays_settings_apply_and_show_in_failures(pombo):
    browser = pombo.device()
    browser.register(GARDEN)
    pombo.wake(GARDEN)
    browser.next_push()
    pombo.settled()
    with pytest.raises(NoPush, match="refused 1 full"):
        pombo.device().register(GARDEN)
    browser.assert_no_push()
    pombo.wake(GARDEN)
    with pytest.raises(NoPush, match="holding the wake"):
        browser.next_push(0.05)


async def test_a_real_browsers_endpoint_is_never_looked_up(pombo, monkeypatch):
    looked_up = []

    def look_up(host, *_, **__):
        looked_up.append(host)
        raise OSError

    async with Client(**pombo.client_options) as client:
        await client.connected()
        monkeypatch.setattr("socket.getaddrinfo", look_up)
        await client.register(WebPushKeys().subscription("https://web.push.apple.com/made-up"), GARDEN)
        await client.wake(GARDEN)
    assert "accepted" not in str(await eventually(lambda: pombo.counts().pushes))
    assert looked_up == []


@pytest.mark.pombo(relays=2)
def test_two_relays_both_hear_and_push_once(pombo):
    browser = pombo.device()
    browser.register(GARDEN)
    for _ in range(5):
        pombo.wake(GARDEN)
        browser.next_push()
    pombo.run(eventually(lambda: pombo.counts().messages["duplicate"] == 6))
    browser.assert_no_push()


async def test_kits_share_a_given_redis_and_leave_nothing_in_it(tmp_path):
    port = free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as server:
        try:
            next(line for line in server.stdout if b"Ready to accept" in line)
            database = redis.Redis("127.0.0.1", port)
            database.set("pombo:someone-elses", 1)
            url = f"redis://127.0.0.1:{port}"
            async with Kit(redis_url=url) as ours, Kit(redis_url=url) as theirs:
                browser = ours.device()
                await browser.register(GARDEN)
                await theirs.wake(GARDEN)
                await browser.assert_no_push()
                await ours.wake(GARDEN)
                await browser.next_push()
                assert database.dbsize() > 1
            assert database.keys() == [b"pombo:someone-elses"]
        finally:
            server.kill()


async def test_a_kit_ignores_the_environment_prints_nothing_and_leaves_no_task(monkeypatch, capfd):
    monkeypatch.setenv("POW_DIFFICULTY", "junk")
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:1")
    before = asyncio.all_tasks()
    async with Kit() as pombo:
        browser = pombo.device()
        await browser.register(GARDEN)
        browser.fail(500)
        browser.script(Stall(), times=ALWAYS)
        await pombo.wake(GARDEN)
        await eventually(lambda: len(browser.requests) == 2)
    await eventually(lambda: asyncio.all_tasks() == before)
    assert capfd.readouterr() == ("", "")


def test_a_wrong_option_is_named_and_leaves_no_thread():
    for options, named in (
        ({"settings": {"POW_DIFICULTY": 4}}, "POW_DIFICULTY"),
        ({"settings": {"POW_DIFFICULTY": "hard"}}, "POW_DIFFICULTY"),
        ({"relays": 0}, "relays"),
    ):
        with pytest.raises(ConfigError, match=named), BlockingKit(**options):
            pass
    assert "pombo" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize(
    ("twin", "blocking"),
    [
        (Client, BlockingClient),
        (Receiver, BlockingReceiver),
        (Kit, BlockingKit),
        (FakeDevice, BlockingDevice),
    ],
)
def test_every_coroutine_has_a_blocking_twin(twin, blocking):
    for name, method in inspect.getmembers(twin, inspect.iscoroutinefunction):
        if not name.startswith("_"):
            assert str(inspect.signature(getattr(blocking, name))) == str(inspect.signature(method))
