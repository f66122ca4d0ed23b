"""One origin's HTTP/2 connections under faults, driven through the providers."""

import asyncio
import logging
import random
from dataclasses import replace

import h2.config
import h2.connection
import h2.events
import pytest
from hyperframe.frame import PingFrame

from pombo_client.testing.emulators import ALWAYS, Delay, Freeze, GoAway, Refuse, Reset, Stall
from pombo_push.net import origin
from pombo_push.protocol.subscription import ApnsToken
from pombo_push.providers.outcome import ACCEPTED
from tests.support import eventually
from tests.support.providers import HASTY, PATIENT, delivered, providers_for, push, reasons, recovers
from tests.support.proxy import tls_listener


def devices_of(service, count):
    return [service.device() for _ in range(count)]


async def test_limits_that_change_and_a_goaway_lose_and_repeat_nothing(emulators, providers):
    fcm = emulators.fcm
    devices = devices_of(fcm, 600)
    fcm.limit_streams(1)
    fcm.script(Delay(0.005), times=400)
    fcm.script(GoAway())
    sending = asyncio.gather(delivered(providers, *devices[:500]), delivered(providers, *devices[500:]))
    for count, limit in ((5, 100), (150, 10)):
        await eventually(lambda count=count: len(fcm.requests) >= count)
        fcm.limit_streams(limit)
    await sending
    assert {len(device.pushes) for device in devices} == {1}
    assert "scripted GoAway" in fcm.rejections
    assert sum(connection.overruns for connection in fcm.connections) == 0
    assert len(fcm.connections) <= 7


async def test_connections_are_added_under_load_and_spare_ones_closed_when_idle(emulators):
    fcm = emulators.fcm
    devices = devices_of(fcm, 301)
    async with providers_for(emulators) as providers:
        await delivered(providers, devices[0])
        fcm.script(Stall(), times=ALWAYS)
        sending = asyncio.create_task(delivered(providers, *devices[1:]))
        await eventually(lambda: len(fcm.requests) == 301)
        assert [connection.peak_streams for connection in fcm.connections] == [100] * 3
        fcm.heal()
        await sending
        pool = providers._pool
        object.__setattr__(pool.limits, "spare_idle", 0)
        await eventually(lambda: [connection.open for connection in fcm.connections] == [True, False, False])
        object.__setattr__(pool.limits, "last_idle", 0)
        await eventually(lambda: not fcm.connections[0].open)
        await eventually(lambda: not any(share.origins or share.batches for share in pool._shares.values()))
        await delivered(providers, devices[0])


async def test_a_refused_stream_is_resent_but_not_for_ever(emulators, providers):
    once, always, reset = devices = devices_of(emulators.fcm, 3)
    once.script(Refuse())
    always.script(Refuse(), times=ALWAYS)
    reset.script(Refuse(error_code=2))
    assert [o.reason for o in await push(providers, *devices)] == ["accepted", "stream_reset", "stream_reset"]
    assert [len(device.requests) for device in devices] == [2, 1 + origin.MAX_RESENDS, 1]
    assert len(emulators.fcm.connections) == 1


async def test_streams_before_a_goaway_finish_while_new_ones_go_elsewhere(emulators, providers):
    slow, quick = devices_of(emulators.fcm, 2)
    slow.script(Stall())
    sending = asyncio.create_task(delivered(providers, slow))
    await eventually(lambda: slow.requests)
    emulators.fcm.go_away()
    await delivered(providers, quick)
    slow.heal()
    await sending
    assert [request.connection.number for request in slow.requests + quick.requests] == [1, 2]


async def test_a_connection_is_replaced_before_its_stream_ids_run_out(emulators):
    devices = devices_of(emulators.fcm, 10)
    async with providers_for(emulators, limits=replace(PATIENT, last_stream_id=30)) as providers:
        for _ in range(4):
            await delivered(providers, *devices)
    assert max(request.stream_id for request in emulators.fcm.requests) == 39
    assert len(emulators.fcm.connections) == 2


async def test_a_reset_with_streams_open_settles_them_all_and_logs_nothing(emulators, providers, caplog):
    caplog.set_level(logging.INFO)
    devices = devices_of(emulators.apns, 15)
    await delivered(providers, *devices)
    emulators.apns.script(Stall(), times=14)
    emulators.apns.script(Reset())
    outcomes = await push(providers, *devices)
    assert reasons(outcomes) == {"retry connection_lost"}
    assert not any(outcome.whole_service or outcome.retry_after for outcome in outcomes)
    await delivered(providers, *devices)
    assert caplog.records == []


@pytest.mark.parametrize("step", [Freeze(), Stall()], ids=["dead socket", "answers only pings"])
async def test_a_connection_that_answers_nothing_is_replaced(emulators, step):
    devices = devices_of(emulators.apns, 15)
    async with providers_for(emulators, limits=HASTY) as providers:
        await recovers(providers, *devices)
        emulators.apns.script(step, times=ALWAYS)
        assert reasons(await push(providers, *devices)) <= {"retry timeout", "retry stalled"}
        silent = emulators.apns.requests[-1].connection
        emulators.apns.heal()
        await recovers(providers, *devices)
        await eventually(lambda: not silent.open)


async def test_one_slow_push_times_out_alone(emulators):
    slow, quick = devices_of(emulators.webpush, 2)
    slow.script(Stall())
    async with providers_for(emulators, limits=replace(PATIENT, timeout=3)) as providers:
        assert [outcome.reason for outcome in await push(providers, slow, quick)] == ["timeout", "accepted"]
        await delivered(providers, quick)
    assert emulators.webpush.connections[0].pings > 0


async def test_pings_find_a_dead_idle_socket_before_a_push_does(emulators):
    service, device = emulators.webpush, emulators.device()
    async with providers_for(emulators, limits=replace(HASTY, idle_ping=0.05)) as providers:
        await recovers(providers, device)
        await eventually(lambda: not service.connections[-1].open or service.connections[-1].pings)
        service.freeze_connections()
        await eventually(lambda: not any(connection.open for connection in service.connections))
    assert service.connections[-1].pings


async def test_a_server_that_allows_no_stream_is_left(emulators):
    emulators.webpush.limit_streams(0)
    async with providers_for(emulators, limits=HASTY) as providers:
        assert {outcome.verdict for outcome in await push(providers, emulators.device())} == {"retry"}
        emulators.webpush.max_streams = 100
        await recovers(providers, emulators.device())


@pytest.mark.parametrize("seed", range(4))
async def test_under_random_faults_every_accepted_push_has_arrived(emulators, providers, seed):
    chance, fcm = random.Random(seed), emulators.fcm
    devices = devices_of(fcm, 400)
    for _ in range(8):
        step = chance.choice([GoAway(), GoAway(2), Refuse(), Refuse(8), Reset(), Delay(0.02)])
        fcm.script(step, after=chance.randrange(60))
    pages = await asyncio.gather(*(push(providers, *devices[start::4]) for start in range(4)))
    for start, outcomes in enumerate(pages):
        for device, outcome in zip(devices[start::4], outcomes, strict=True):
            assert len(device.pushes) == 1 if outcome is ACCEPTED else outcome.verdict == "retry"
            assert len(device.pushes) <= 1
    assert len(fcm.pushes) > 0


def misbehaving(act):
    """An HTTP/2 server that answers a request with what `act(connection, stream_id)` queues or returns."""

    async def serve(reader, writer):
        connection = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        connection.initiate_connection()
        writer.write(connection.data_to_send())
        while data := await reader.read(65536):
            for event in connection.receive_data(data):
                if isinstance(event, h2.events.StreamEnded):
                    raw = act(connection, event.stream_id)
                    writer.write(connection.data_to_send() + (raw or b""))
            writer.write(connection.data_to_send())

    return serve


def answer(status, *headers, end=True):
    return lambda connection, stream: connection.send_headers(stream, [(":status", status), *headers], end)


@pytest.mark.parametrize(
    ("act", "expected"),
    [
        (lambda *_: b"HTTP/1.1 200 OK\r\n\r\n" * 10, "connection_lost"),
        (lambda *_: PingFrame(0, b"12345678", flags=["ACK"]).serialize() * 10_000, "connection_lost"),
        (answer("200", ("x-long", "x" * 20_000)), "connection_lost"),
        (answer("2x0"), "stream_reset"),
        (answer("200", ("x-latin", b"\xff")), "accepted"),
        (answer("999"), "server_error"),
    ],
    ids=["not HTTP/2", "endless frames", "huge header", "bad status", "odd header", "odd status"],
)
async def test_a_broken_server_settles_the_push(emulators, act, expected):
    async with (
        tls_listener(emulators, misbehaving(act), "h2") as authority,
        providers_for(emulators, apns_url=f"https://{authority}") as providers,
    ):
        for _ in range(2):
            assert [outcome.reason for outcome in await push(providers, ApnsToken("ab" * 32))] == [expected]


async def test_a_status_stands_although_its_body_never_ends(emulators):
    async with (
        tls_listener(emulators, misbehaving(answer("200", end=False)), "h2") as authority,
        providers_for(emulators, apns_url=f"https://{authority}", limits=HASTY) as providers,
    ):
        await recovers(providers, ApnsToken("ab" * 32))


async def test_a_server_that_never_greets_cannot_be_connected_to(emulators):
    async with (
        tls_listener(emulators, lambda reader, _: reader.read(), "h2") as authority,
        providers_for(emulators, apns_url=f"https://{authority}", limits=HASTY) as providers,
    ):
        assert reasons(await push(providers, ApnsToken("ab" * 32))) == {"retry cannot_connect"}
