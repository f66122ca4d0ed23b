import asyncio
from base64 import b64encode

import pytest

from pombo_client.testing.emulators import Stall
from pombo_push.net import guard
from pombo_push.net.web import Egress
from pombo_push.providers.hosts import WebPushHosts
from tests.support import eventually, free_port
from tests.support.providers import delivered, providers_for, push, reasons
from tests.support.proxy import over_tls


@pytest.fixture
async def proxy(emulators):
    return await emulators.add_proxy()


async def no_dns(host, port):
    raise OSError


async def use_everything(emulators, proxy, url):
    for http2 in (True, False):
        await emulators.add_webpush(host="push.example.org", http2=http2)
    devices = [service.device() for service in emulators.services if service is not emulators.oauth]
    async with providers_for(emulators, egress=Egress(emulators.ca_file, url), resolver=no_dns) as providers:
        await delivered(providers, *devices)
    for service in emulators.services:
        assert proxy.tunnels.count(service.authority) >= len(service.connections) > 0


async def test_everything_goes_through_the_proxy_by_name_and_with_its_login(emulators, proxy):
    await use_everything(emulators, proxy, proxy.url.replace("//", "//me:p%40ss@"))
    assert set(proxy.authorizations) == {"Basic " + b64encode(b"me:p@ss").decode()}
    assert not any("proxy-authorization" in r.headers for s in emulators.services for r in s.requests)


async def test_a_proxy_may_be_reached_over_tls(emulators, proxy):
    async with over_tls(emulators, proxy) as authority:
        await use_everything(emulators, proxy, f"https://{authority}")


async def test_a_slow_token_is_fetched_once_while_web_push_keeps_moving(emulators, proxy):
    emulators.oauth.script(Stall())
    async with providers_for(emulators, egress=Egress(emulators.ca_file, proxy.url)) as providers:
        waiting = asyncio.gather(*(delivered(providers, emulators.device("fcm")) for _ in range(100)))
        await eventually(lambda: emulators.oauth.requests)
        await delivered(providers, emulators.device("webpush"))
        emulators.oauth.heal()
        await waiting
    assert len(emulators.oauth.requests) == proxy.tunnels.count(emulators.oauth.authority) == 1


async def test_no_proxy_is_honoured(emulators, proxy):
    egress = Egress(emulators.ca_file, proxy.url, "127.0.0.1")
    async with providers_for(emulators, egress=egress) as providers:
        await delivered(providers, emulators.device("fcm"))
    assert proxy.tunnels == []


@pytest.mark.parametrize("refusal", [407, None])
async def test_a_proxy_that_refuses_or_is_down_is_never_bypassed(emulators, proxy, refusal):
    proxy.refuse_with = refusal
    url = proxy.url if refusal else f"http://127.0.0.1:{free_port()}"
    async with providers_for(emulators, egress=Egress(emulators.ca_file, url)) as providers:
        outcomes = await push(providers, *(emulators.device(kind) for kind in ("webpush", "apns", "fcm")))
    assert [outcome.reason for outcome in outcomes] == ["proxy_failure", "proxy_failure", "oauth_unavailable"]
    assert all(outcome.whole_service and outcome.verdict == "retry" for outcome in outcomes)
    assert not any(service.connections for service in emulators.services)


@pytest.mark.parametrize("http2", [True, False])
async def test_a_strangers_host_is_checked_here_and_the_proxy_gets_the_address(
    emulators, proxy, monkeypatch, http2
):
    service = await emulators.add_webpush(host="push.example.org", http2=http2)
    address = f"127.0.0.1:{service.port}"
    changes = {"hosts": WebPushHosts.parse("*"), "egress": Egress(emulators.ca_file, proxy.url)}
    async with providers_for(emulators, **changes) as providers:
        assert reasons(await push(providers, service.device())) == {"suspect forbidden_address"}
        assert proxy.tunnels == []
        monkeypatch.setattr(guard.Guard, "allows", lambda self, ip: ip == "127.0.0.1")
        monkeypatch.setattr(
            proxy, "_services", [type("Alias", (), {"authority": address, "port": service.port})]
        )
        await delivered(providers, service.device())
    assert set(proxy.tunnels) == {address}
