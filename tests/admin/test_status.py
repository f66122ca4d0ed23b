"""`/admin/status`, and the status page in a real Chromium."""

import aiohttp
import pytest

from pombo_client.testing.emulators import ALWAYS
from pombo_push.admin.history import History
from pombo_push.providers.outcome import Verdict
from pombo_push.relay.activity import Activity
from tests.support import ROOT, eventually
from tests.support.messages import TAG, wake
from tests.support.official import Script


async def traffic(rig, emulators):
    """Six devices under one tag, of which one is gone and one refused; and one alone under another."""
    devices = await rig.devices("fcm", 5) + await rig.devices("apns", 1)
    await rig.devices("webpush", 1, tag="0xa0")
    devices[0].uninstall()
    emulators.apns.fail(403, "InvalidProviderToken", times=ALWAYS)
    await rig.wake()
    await rig.relay.ingest([wake(pow="f" * 64)])
    return devices


async def test_the_report_is_made_from_counts_and_names_no_device_or_peer(rig, emulators, redis_server):
    await rig.start()
    devices = await traffic(rig, emulators)
    redis_server.client.config_resetstat()
    _, status = await rig.http("/admin/status")
    assert "cmdstat_hscan" not in redis_server.client.info("commandstats")

    assert {hex(i): n for i, n in enumerate(status["store"]["byTag"]) if n} == {TAG: 5, "0xa0": 1}
    fcm, apns = status["services"][:2]
    assert [fcm[name] for name in ("state", "devices", "accepted", "gone", "failed")] == ["ok", 4, 4, 1, 0]
    assert (apns["state"], apns["reason"]) == ("failing", "invalid_provider_token")
    assert status["history"]["sum"]["messages"] == {"registration": 7, "wake": 1, "bad_proof": 1}
    for secret in ("127.0.0.1", *(token for device in devices for token in device.subscription.values())):
        assert secret not in repr(status)

    assert (await rig.http("/admin/status", token=None))[0] == 401
    assert (await rig.http("/admin/status?minutes=7"))[0] == 400


async def test_the_report_is_there_while_redis_is_away(rig, redis_server):
    relay = await rig.start()
    redis_server.kill()
    await eventually(relay.view.why_not_ready)
    code, status = await rig.http("/admin/status")
    redis_server.start()
    assert (code, status["store"], status["notReady"]) == (200, None, "Redis does not answer")


async def test_a_bug_in_a_route_is_logged_by_its_type_alone(rig, monkeypatch, caplog):
    relay = await rig.start()
    monkeypatch.setattr(relay.view, "why_not_ready", lambda: {}["a-token"])
    assert await rig.http("/admin/status") == (500, {"error": "Internal error"})
    printed = str([(record.message, record.fields, record.exc_info) for record in caplog.records])
    assert "KeyError" in printed
    assert "a-token" not in printed


def test_history_keeps_an_hour_in_sixty_points_that_hold_still():
    activity = Activity()
    history = History(activity)
    for step in range(1000):
        activity.accepted("fcm", step, 0.03)
        history.step()
    activity.failed("fcm", Verdict.RETRY, "timeout", 2)

    def accepted(minutes):
        return [point["accepted"] for point in history.report(minutes)["points"]]

    assert accepted(5) == [*range(941, 1000), 0]
    hour = accepted(60)
    assert (len(hour), hour[-2], hour[-1]) == (60, sum(range(984, 996)), sum(range(996, 1000)))
    history.step()
    assert accepted(60) == hour
    total = history.report(60)["sum"]
    assert (total["accepted"], total["failed"], total["p50"]) == (sum(hour), 2, 0.0375)


async def test_the_page_may_load_nothing_from_elsewhere(rig):
    relay = await rig.start()
    async with aiohttp.ClientSession() as session, session.get(relay.admin_url) as reply:
        policy = dict(part.split(maxsplit=1) for part in reply.headers["Content-Security-Policy"].split(";"))
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert set(policy.values()) == {"'none'", "'self'", "'script'"}


@pytest.fixture
async def browser():
    async with Script("node", str(ROOT / "tests/js/status-page.js")) as script:
        yield script


async def test_the_page_in_chromium(rig, emulators, browser):
    async def shows(selector, text):
        async def there():
            return text in await browser.command("text", selector=selector)

        await eventually(there, 60)

    token = "pässword ✓"
    relay = await rig.start(ADMIN_TOKEN=token)
    await browser.command("open", url=relay.admin_url)
    await browser.command("unlock", token="wrong")
    await shows("body", "That is not the relay's token.")
    await browser.command("unlock", token=token)
    await shows("#state", "Ready")

    await traffic(rig, emulators)
    relay.view.stream_problems = ["<b>text</b>"]
    await shows("#problems", "On chain: <b>text</b>")
    await shows("#state", "Needs attention")
    relay.view.peer._node.connector.door._misses = 2
    await shows("#problems", "STREAMR_PUBLIC_URL does not lead here.")
    assert "pombo_push_streamr_unreachable 1.0" in (await rig.http("/metrics"))[1]
    await shows("#problems", "APNs is failing: invalid_provider_token. Check that APNS_KEY")
    await shows("[data-service=fcm]", "Working\t4\t4\t1\t0")
    await shows("#refusals", "bad_proof")
    assert await browser.command("count", selector="#map i") == 256
    assert await browser.command("count", selector="#map .thin") == 1
    assert await browser.command("count", selector="#map .thin[title='Tag 0xa0: 1 device']") == 1
    assert await browser.command("count", selector="#pushes-chart rect.failed") == 1

    backgrounds = set()
    for width, scheme in ((1400, "light"), (1100, "dark"), (780, "light"), (320, "dark")):
        look = await browser.command("look", width=width, scheme=scheme)
        assert (look["spilling"], look["scrolls"]) == (0, False), width
        backgrounds.add(look["backgroundColor"])
    assert len(backgrounds) == 2

    await browser.command("open", url=relay.admin_url)
    await browser.command("click", selector="[data-minutes='60']")
    await shows("#pushes-chart >> xpath=..", "60 min ago")
    seen = await browser.command("seen")
    assert all(url.startswith(relay.admin_url) and "word" not in url for url in seen["requests"])
    assert ["401" in complaint for complaint in seen["complaints"]] == [True]

    await rig.stop(relay)
    await shows("#state", "No answer")
    await browser.command("click", selector="#lock")
    await shows("body", "Unlock the status page")

    await browser.command("open", url=(await rig.start(ADMIN_TOKEN="")).admin_url)
    await shows("body", "The status page is off")
