"""What a scripted fault looks like on the wire, to a bare HTTP/2 client."""

import asyncio

import h2.connection
import httpx
import jwt
import pytest
from h2 import events
from h2.errors import ErrorCodes

from pombo_client.testing.emulators import ALWAYS, Delay, Freeze, GoAway, Refuse, Reply, Reset, Stall
from tests.support import eventually


class BareClient:
    def __init__(self, emulators, service):
        self.service, self.context = service, emulators.ssl_context()
        self.http = h2.connection.H2Connection()
        self.events = []

    async def __aenter__(self):
        self.context.set_alpn_protocols(["h2"])
        self.reader, self.writer = await asyncio.open_connection(
            "127.0.0.1", self.service.port, ssl=self.context
        )
        self.http.initiate_connection()
        await self.next(events.RemoteSettingsChanged)
        return self

    async def __aexit__(self, *_):
        self.writer.transport.abort()

    def post(self, path="/", *headers, count=1):
        for _ in range(count):
            stream = self.http.get_next_available_stream_id()
            target = [(":scheme", "https"), (":authority", self.service.authority), (":path", path)]
            self.http.send_headers(stream, [(":method", "POST"), *target, *headers], end_stream=True)
        self.writer.write(self.http.data_to_send())
        return stream

    async def next(self, kind):
        while not (found := [event for event in self.events if isinstance(event, kind)]):
            data = await asyncio.wait_for(self.reader.read(65536), 15)
            assert data, "the connection was closed"
            self.events += self.http.receive_data(data)
            self.writer.write(self.http.data_to_send())
        self.events.remove(found[0])
        return found[0]

    async def status(self):
        return int(dict((await self.next(events.ResponseReceived)).headers)[b":status"])


@pytest.fixture
async def bare(emulators):
    async with BareClient(emulators, emulators.webpush) as client:
        yield client


async def test_rules_run_in_turn_and_a_services_come_first(emulators, bare):
    device = emulators.device()
    device.fail(429, times=2)
    device.fail(500, after=1, times=ALWAYS)
    emulators.webpush.fail(503)
    statuses = []
    for _ in range(6):
        bare.post(device.token)
        statuses.append(await bare.status())
    device.heal()
    bare.post(device.token)
    assert [*statuses, await bare.status()] == [503, 429, 429, 401, 500, 500, 401]
    assert [request.status for request in device.requests][:6] == statuses


async def test_a_stalled_request_goes_on_when_healed_unless_it_was_given_up(emulators, bare):
    service = emulators.webpush
    service.script(Stall(), Delay(0.01), Reply(418), times=ALWAYS)
    second = bare.post(count=2)
    await eventually(lambda: len(service.requests) == 2)
    bare.http.reset_stream(second)
    bare.http.ping(bytes(8))
    bare.writer.write(bare.http.data_to_send())
    await bare.next(events.PingAckReceived)
    assert [request.status for request in service.requests] == [None, None]
    await asyncio.to_thread(service.heal)
    assert await bare.status() == 418
    assert [request.status for request in service.requests] == [418, None]


async def test_goaway_names_the_last_processed_stream_and_finishes_it(emulators, bare):
    service = emulators.webpush
    service.script(Stall())
    service.script(GoAway(debug_data=b"why"))
    bare.post(count=3)
    ended = await bare.next(events.ConnectionTerminated)
    assert (ended.last_stream_id, ended.additional_data) == (1, b"why")
    service.heal()
    assert await asyncio.wait_for(bare.reader.read(), 15)
    assert [request.status for request in service.requests] == [404, None]


async def test_refuse_resets_one_stream_and_reset_drops_the_socket(emulators, bare):
    emulators.webpush.script(Refuse())
    emulators.webpush.script(Reset(), after=1)
    bare.post(count=2)
    assert (await bare.next(events.StreamReset)).error_code == ErrorCodes.REFUSED_STREAM
    assert await bare.status() == 404
    bare.post()
    with pytest.raises(ConnectionResetError):
        await bare.status()


async def test_a_frozen_connection_hears_nothing_while_a_new_one_works(emulators, bare):
    service = emulators.webpush
    service.script(Freeze())
    bare.post()
    await eventually(lambda: service.requests)
    bare.post()
    async with BareClient(emulators, service) as second:
        second.post()
        assert await second.status() == 404
    assert [(request.connection.number, request.status) for request in service.requests] == [
        (1, None),
        (2, 404),
    ]
    assert service.connections[0].open


async def test_streams_beyond_a_lowered_limit_are_refused_and_counted(emulators, bare):
    emulators.webpush.limit_streams(2)
    await bare.next(events.RemoteSettingsChanged)
    assert bare.http.remote_settings.max_concurrent_streams == 2
    bare.http.remote_settings.max_concurrent_streams = 100
    bare.http.remote_settings.acknowledge()
    last = bare.post(count=3)
    assert (await bare.next(events.StreamReset)).stream_id == last
    (connection,) = emulators.webpush.connections
    assert (connection.peak_streams, connection.overruns) == (2, 1)


async def test_apns_allows_one_stream_until_it_has_seen_a_valid_token(emulators, clock):
    apns = emulators.apns
    token = jwt.encode({"iss": apns.team_id, "iat": int(clock())}, apns.key, "ES256", {"kid": apns.key_id})
    async with BareClient(emulators, apns) as bare:
        bare.post("/3/device/00")
        assert (await bare.status(), bare.http.remote_settings.max_concurrent_streams) == (403, 1)
        bare.post("/3/device/00", ("authorization", f"bearer {token}"))
        assert (await bare.status(), bare.http.remote_settings.max_concurrent_streams) == (400, 1000)
        apns.max_errors = 3
        bare.post("/3/device/00")
        await bare.next(events.ConnectionTerminated)


@pytest.mark.parametrize("http2", [True, False])
async def test_any_reply_can_be_scripted_and_a_service_can_go_and_return(emulators, http2):
    service = await emulators.add_webpush("wns", http2=http2)
    service.script(Reply(302, headers={"Location": "/else"}, body=bytes(200_000)))
    service.fail(406, retry_after=7)
    async with httpx.AsyncClient(http2=True, verify=emulators.ssl_context(), trust_env=False) as http:
        reply = await http.post(service.url)
        assert (reply.status_code, reply.headers["location"], reply.content) == (302, "/else", bytes(200_000))
        await service.stop()
        with pytest.raises(httpx.TransportError):
            await http.post(service.url)
        await service.start()
        reply = await http.post(service.url)
        assert (reply.headers["x-wns-status"], reply.headers["retry-after"]) == ("channelthrottled", "7")
