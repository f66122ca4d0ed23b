import io
import json
import re

import pytest

from pombo_push.protocol.subscription import FcmToken
from pombo_push.store.records import History
from tests.support.messages import TAG, wake

ISO = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z"


@pytest.mark.parametrize("token", [None, "wrong", "é"])
async def test_the_token_is_checked_before_routing(rig, token):
    await rig.start()
    for route in ("/admin", "/admin/stats", "/admin/nothing", "/%61dmin/stats", "/x/../admin/stats"):
        assert await rig.http(route, token=token) == (401, {"error": "Unauthorized"})
    assert [(await rig.http(route, token=token))[0] for route in ("/healthz", "/readyz", "/metrics")] == [
        200
    ] * 3


async def test_without_a_token_only_the_admin_routes_are_off(rig):
    await rig.start(ADMIN_TOKEN="")
    for token in (None, "None", " "):
        assert (await rig.http("/admin/ingest", "POST", token=token, data=wake()))[0] == 404
    assert (await rig.http("/readyz"))[0] == 200


async def test_unknown_routes_and_methods_are_404_and_help_lists_the_real_ones(rig):
    await rig.start()
    assert (
        await rig.http("/admin/nothing")
        == await rig.http("/admin/stats", "POST")
        == (404, {"error": "Not found"})
    )
    _, body = await rig.http("/admin/help")
    assert list(body) == ["name", "version", "endpoints", "examples"]
    for route in re.findall(r"GET ([\w/]+)", " ".join(body["endpoints"])):
        assert (await rig.http(route))[0] == 200


async def test_stats_registrations_events_and_delete_have_the_node_relays_fields(rig):
    relay = await rig.start()
    devices = [
        *await rig.devices("webpush", 1),
        *await rig.devices("fcm", 1),
        *await rig.devices("apns", 1, tag="0x01"),
    ]
    await rig.wake()
    assert (await rig.http("/admin/stats"))[1] == {
        "registrations": 3,
        "pushesToday": 1,
        "byTag": [{"tag": TAG, "count": 2}, {"tag": "0x01", "count": 1}],
        "byService": {"apns": 1, "fcm": 1, "other": 1},
        "relayAddress": relay.identity.address,
        "stream": relay.identity.stream_id,
    }

    _, listing = await rig.http("/admin/registrations")
    assert (listing["count"], listing["tag"], [row["tag"] for row in listing["registrations"]]) == (
        3,
        "all",
        ["0x01", TAG, TAG],
    )
    row = listing["registrations"][0]
    assert isinstance(row["id"], int)
    assert re.fullmatch(
        rf"apns:[0-9a-f]{{12}} {ISO} {ISO}", f"{row['token']} {row['created']} {row['updated']}"
    )
    assert not any(device.token[-20:] in json.dumps(listing) for device in devices)
    for tag, count in ((TAG, 2), ("0x02", 0), ("junk", 0)):
        body = (await rig.http(f"/admin/registrations?tag={tag}"))[1]
        assert (body["tag"], body["count"], len(body["registrations"])) == (tag, count, count)

    _, events = await rig.http("/admin/events?limit=3")
    assert (events["count"], [event["event"] for event in events["events"]]) == (
        3,
        ["push_sent", "push_sent", "registration"],
    )
    assert json.loads(events["events"][0]["details"]).items() >= {"sent": 1, "failed": 0}.items()
    assert re.fullmatch(ISO, events["events"][0]["time"])
    assert (await rig.http("/admin/events?limit=junk"))[1]["count"] == 5

    status, body = await rig.http(f"/admin/registrations/{TAG}", "DELETE")
    assert (status, list(body), body["deleted"], await rig.stored()) == (200, ["message", "deleted"], 2, 1)
    assert [(await rig.http(f"/admin/registrations/{tag}", "DELETE"))[0] for tag in (TAG, "a/b", "")] == [
        404,
        404,
        400,
    ]


async def test_a_long_listing_is_whole_and_newest_first(rig):
    registry = (await rig.start(REGISTRATION_TTL_DAYS="0")).store.registry
    await registry.write([registry.row(TAG, FcmToken(f"t{n}"), History(n % 97, 100)) for n in range(1700)])
    rows = (await rig.http("/admin/registrations"))[1]["registrations"]
    created = [row["created"] for row in rows]
    assert (len({row["id"] for row in rows}), created) == (1700, sorted(created, reverse=True))


async def test_ingest_counts_each_line_and_carries_on_after_bad_ones(rig):
    await rig.start()
    device, message = rig.emulators.device(), wake()
    lines = [b"junk", b"[1]", b"", b"x" * 9000, rig.sealed(device), message, message, b"  "]
    refused = {"not_json": 1, "malformed": 1, "too_large": 1, "duplicate": 1}
    answer = await rig.http("/admin/ingest", "POST", data=b"\xef\xbb\xbf" + b"\r\n".join(lines))
    assert answer == (200, {"accepted": 2, "refused": refused})
    await device.next_push()

    pretty = json.dumps(json.loads(wake()), indent=2)
    assert await rig.http("/admin/ingest", "POST", data=pretty) == (200, {"accepted": 1, "refused": {}})
    assert await rig.http("/admin/ingest", "POST") == (200, {"accepted": 0, "refused": {}})


async def test_ingest_takes_16_mib_and_no_more(rig):
    async def chunked():
        for _ in range(17):
            yield b" " * 2**20

    await rig.start()
    body = wake().ljust(16 * 2**20)
    assert (await rig.http("/admin/ingest", "POST", data=io.BytesIO(body)))[1]["accepted"] == 1
    assert (await rig.http("/admin/ingest", "POST", data=io.BytesIO(body + b" ")))[0] == 413
    assert (await rig.http("/admin/ingest", "POST", data=chunked()))[0] == 413


async def test_metrics_count_what_happened(rig):
    relay = await rig.start()
    gone, _ = await rig.devices("fcm", 2)
    gone.uninstall()
    await relay.ingest([b"junk"])
    await rig.wake()
    lines = (await rig.http("/metrics"))[1].splitlines()
    for expected in [
        'messages_total{outcome="wake"} 1.0',
        'messages_total{outcome="not_json"} 1.0',
        'messages_total{outcome="bad_proof"} 0.0',
        'pushes_total{service="fcm",verdict="ok"} 1.0',
        'pushes_total{service="fcm",verdict="delete"} 1.0',
        'devices_total{change="gone"} 1.0',
        "wake_to_push_seconds_count 1.0",
        "registrations 1.0",
        "backlog_age_seconds 0.0",
        "ready 1.0",
    ]:
        assert f"pombo_push_{expected}" in lines
