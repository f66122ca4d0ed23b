"""Queues, deadlines and the isolation of origins, on both versions of HTTP."""

import asyncio
import time
from dataclasses import replace

import pytest

from pombo_client.testing.emulators import ALWAYS, Delay, Reset, Stall
from pombo_push.net import guard, origin
from pombo_push.net.web import Egress
from pombo_push.protocol.subscription import parse_subscription
from pombo_push.providers import webpush
from pombo_push.providers.hosts import WebPushHosts
from tests.support import eventually
from tests.support.providers import HASTY, PATIENT, PAYLOAD, delivered, providers_for, push, reasons, recovers


@pytest.fixture(params=[True, False], ids=["h2", "http1"])
async def service(emulators, request):
    return await emulators.add_webpush(http2=request.param)


@pytest.fixture
def loopback_is_public(monkeypatch):
    """Lets a wildcard admit the emulators."""
    monkeypatch.setattr(guard.Guard, "allows", lambda self, ip: ip == "127.0.0.1")


async def test_a_stalled_origin_fails_its_queue_and_recovers(emulators, service):
    devices = [service.device() for _ in range(250)]
    async with providers_for(emulators, limits=HASTY) as providers:
        await recovers(providers, service.device())
        service.script(Stall(), times=ALWAYS)
        outcomes = await push(providers, *devices * 10)
        assert {outcome.verdict for outcome in outcomes} == {"retry"}
        assert "retry stalled" in reasons(outcomes)
        service.heal()
        await recovers(providers, devices[0])


async def test_a_stalled_origin_delays_no_other(emulators, service):
    service.script(Stall(), times=ALWAYS)
    async with providers_for(emulators) as providers:
        devices = [service.device() for _ in range(120)]
        stalled = asyncio.create_task(delivered(providers, *devices))
        await eventually(lambda: service.requests)
        await delivered(providers, *(emulators.device(kind) for kind in ("webpush", "fcm", "apns")))
        assert not stalled.done()
        service.heal()
        await stalled


async def test_slow_dns_delays_no_other_origin(emulators):
    slow, answered = await emulators.add_webpush(host="slow.example.org"), asyncio.Event()

    async def resolver(host, port):
        await answered.wait()
        return ["127.0.0.1"]

    async with providers_for(emulators, resolver=resolver) as providers:
        waiting = asyncio.create_task(push(providers, slow.device()))
        await delivered(providers, emulators.device())
        answered.set()
        assert reasons(await waiting) <= {"ok accepted", "retry dns_failure"}


async def test_the_deadline_starts_when_a_push_is_written(emulators):
    service = emulators.webpush
    service.limit_streams(1)
    service.script(Delay(0.1), times=ALWAYS)
    async with providers_for(emulators, limits=replace(PATIENT, timeout=3)) as providers:
        await delivered(providers, *(service.device() for _ in range(33)))


async def test_a_server_that_trickles_cannot_hold_a_page_for_ever(emulators, monkeypatch):
    monkeypatch.setattr(origin, "MAX_QUEUE_TIMEOUTS", 0.01)
    emulators.webpush.limit_streams(1)
    emulators.webpush.script(Delay(0.1), times=ALWAYS)
    async with providers_for(emulators) as providers:
        assert "retry stalled" in reasons(await push(providers, *[emulators.device()] * 100))


async def test_progress_does_not_wait_for_the_slowest_push(emulators, service):
    devices, counts = [service.device() for _ in range(10)], []
    devices[0].script(Stall())
    async with providers_for(emulators) as providers:
        page = [parse_subscription(device.subscription) for device in devices]
        sending = asyncio.create_task(providers.send(PAYLOAD, page, [True] * 10, counts.append))
        await eventually(lambda: sum(counts) == 9 and devices[0].requests)
        devices[0].heal()
        assert reasons(await sending) == {"ok accepted"}


async def test_a_cancelled_page_is_written_no_further(emulators, service):
    service.script(Stall(), times=ALWAYS)
    full = 100 if "h2" in service.alpn else 64
    async with providers_for(emulators) as providers:
        sending = asyncio.create_task(push(providers, *[service.device()] * 500))
        await eventually(lambda: len(service.requests) == full)
        sending.cancel()
        service.heal()
        await delivered(providers, service.device())
    assert len(service.requests) == full + 1


async def test_closing_settles_what_is_open_and_what_comes_later(emulators, service):
    service.script(Stall(), times=ALWAYS)
    async with providers_for(emulators) as providers:
        sending = asyncio.create_task(push(providers, *[service.device()] * 150))
        await eventually(lambda: service.requests)
    assert reasons(await sending + await push(providers, service.device())) == {"retry connection_lost"}
    await eventually(lambda: not any(connection.open for connection in service.connections))


async def test_a_bug_of_ours_reaches_the_caller(emulators, providers, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(webpush, "encrypt", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            await push(providers, emulators.device())
    await delivered(providers, emulators.device())


async def test_a_page_is_encrypted_in_slices_between_turns_of_the_loop(emulators, providers, monkeypatch):
    events, real = [], webpush.encrypt

    def slow(record, browsers):
        events.append(len(browsers))
        time.sleep(0.005)
        asyncio.get_running_loop().call_soon(events.append, "turn")
        return real(record, browsers)

    monkeypatch.setattr(webpush, "encrypt", slow)
    await delivered(providers, *(emulators.device() for _ in range(100)))
    assert events == [25, "turn"] * 4


async def test_a_reset_is_no_fault_of_the_whole_service_but_a_refused_connection_is(emulators, service):
    device = service.device()
    device.script(Reset())
    async with providers_for(emulators) as providers:
        [reset] = await push(providers, device)
        await service.stop()
        [refused], [again] = await push(providers, device), await push(providers, device)
        await service.start()
        await delivered(providers, device)
    assert (reset.reason, reset.whole_service) == ("connection_lost", False)
    assert (refused.reason, refused.whole_service, again) == ("cannot_connect", True, refused)


async def test_reconnecting_backs_off_until_a_push_succeeds(emulators):
    service, device = emulators.webpush, emulators.device()
    service.script(Reset(), times=5)
    async with providers_for(
        emulators, limits=replace(PATIENT, first_backoff=0.05, max_backoff=5)
    ) as providers:
        start = time.monotonic()
        for _ in range(5):
            assert reasons(await push(providers, device)) == {"retry connection_lost"}
        await delivered(providers, device)
        assert time.monotonic() - start >= (0.05 + 0.1 + 0.2 + 0.4 + 0.8) / 2
    assert len(service.connections) == 6


async def test_a_certificate_must_be_trusted_and_name_the_host(emulators):
    other = f"other.example.org:{emulators.webpush.port}"
    misnamed = parse_subscription({**emulators.device().subscription, "endpoint": f"https://{other}/"})

    async def resolver(host, port):
        return ["127.0.0.1"]

    async with providers_for(emulators, egress=Egress()) as providers:
        assert reasons(await push(providers, emulators.device())) == {"retry tls_failure"}
    async with providers_for(emulators, hosts=WebPushHosts.parse(other), resolver=resolver) as providers:
        assert reasons(await push(providers, misnamed)) == {"retry tls_failure"}
    assert emulators.webpush.requests == []


async def test_the_next_address_is_tried(emulators):
    service = await emulators.add_webpush(host="push.example.org")

    async def resolver(host, port):
        return ["::1", "127.0.0.1"]

    async with providers_for(emulators, resolver=resolver) as providers:
        await delivered(providers, service.device())


async def test_a_strangers_name_that_leads_inside_is_not_dialled(emulators):
    service = await emulators.add_webpush(host="push.example.org")
    async with providers_for(emulators, hosts=WebPushHosts.parse("*")) as providers:
        [outcome] = await push(providers, service.device())
    assert (reasons([outcome]), outcome.whole_service) == ({"suspect forbidden_address"}, False)
    assert service.connections == []


async def test_http1_checks_the_name_again_when_it_connects_again(emulators, monkeypatch):
    service = await emulators.add_webpush("wns", host="push.example.org")
    verdicts = iter([True, False])
    monkeypatch.setattr(guard.Guard, "allows", lambda self, ip: next(verdicts))
    async with providers_for(emulators) as providers:
        assert reasons(await push(providers, service.device())) == {"suspect forbidden_address"}
    assert service.requests == []


@pytest.mark.usefixtures("loopback_is_public")
async def test_strangers_origins_are_bounded_and_take_turns(emulators):
    services = [await emulators.add_webpush(host=f"{n}.example.org", http2=n % 2 == 0) for n in range(10)]
    limits = replace(PATIENT, stranger_origins=2)
    async with providers_for(emulators, hosts=WebPushHosts.parse("*"), limits=limits) as providers:
        await delivered(providers, *(service.device() for service in services for _ in range(5)))
        await eventually(lambda: sum(any(c.open for c in s.connections) for s in services) == 2)
    assert max(len(service.connections) for service in services) <= 1 + webpush.STRANGER_CONNECTIONS


@pytest.mark.usefixtures("loopback_is_public")
async def test_strangers_cannot_crowd_out_the_services(emulators):
    stranger = await emulators.add_webpush(host="push.example.org")
    hosts = WebPushHosts.parse(f"* {emulators.webpush.authority}")
    async with providers_for(emulators, hosts=hosts, limits=replace(HASTY, stranger_origins=0)) as providers:
        assert reasons(await push(providers, stranger.device())) == {"retry too_many_origins"}
        await recovers(providers, *(emulators.device(kind) for kind in ("webpush", "fcm", "apns")))
