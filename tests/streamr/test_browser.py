"""The official SDK's browser build, in Chromium, wakes a device through a whole relay."""

import json
import os
import re
import subprocess
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
from coincurve import PrivateKey
from fakeredis import FakeAsyncRedis

from pombo_client.testing.emulators import Emulators
from pombo_client.testing.emulators.proxy import Proxy
from pombo_push.app import Relay
from pombo_push.net.web import Egress
from pombo_push.protocol.envelope import seal
from pombo_push.protocol.messages import ChannelType, Wake
from pombo_push.protocol.proof import epoch_at, find_nonce
from pombo_push.protocol.tags import parse_tag
from pombo_push.settings import settings_from
from tests.support import ROOT, eventually, free_port
from tests.support.official import JS, Script, descriptor
from tests.support.streamr import id_that, publish

HOST = "relay.pombo.test"


async def resolve(host, port):
    return ["127.0.0.1"]


def start_nginx(network, folder, upstream_port):
    """Run config/nginx.conf with only its name, ports and certificate changed. Returns the port."""
    request = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={HOST} -days 2"
    outputs = f"-addext subjectAltName=DNS:{HOST} -keyout privkey.pem -out fullchain.pem"
    subprocess.run(
        ["openssl", *request.split(), *outputs.split()], cwd=folder, check=True, capture_output=True
    )
    port, site = free_port(), (ROOT / "config" / "nginx.conf").read_text()
    site = site.replace("/etc/letsencrypt/live/relay.example.org", str(folder)).replace(
        "relay.example.org", HOST
    )
    site = site.replace("listen 443", f"listen 127.0.0.1:{port}").replace("32200", str(upstream_port))
    site = re.sub(r"listen \[::\].*", "", site)
    temporary = "".join(
        f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    main = f"daemon off; master_process off; pid nginx.pid; events {{}} http {{ {temporary}\n{site} }}"
    (folder / "nginx.conf").write_text(main)
    path = f"{os.environ['PATH']}:/usr/sbin"
    nginx = subprocess.Popen(["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"], env={"PATH": path})
    network.callback(nginx.wait)
    network.callback(nginx.terminate)
    return port


async def start_relay(network, folder, entry, **settings):
    emulators = await network.enter_async_context(Emulators())
    settings |= {"DATA_DIR": str(folder / "data"), "STREAMR_ENTRY_POINTS": str(entry), **emulators.settings()}
    relay = Relay(settings_from(settings), redis=FakeAsyncRedis(), admin_port=0)
    await network.enter_async_context(relay)
    await eventually(lambda: relay.view.peer.status().ready, 30)
    return relay, emulators


async def register_and_wake(browser, node_id, entry, relay, emulators):
    """As Pombo's web app does. Returns how the page connected."""
    registered = relay.activity.messages["registration"]
    device, tag = emulators.device("webpush"), parse_tag(f"0x{registered:02x}")
    page = {"nodeId": node_id.hex()}
    await browser.command("open", **page, entryPoints=[descriptor(entry)])
    sending = {"streamId": relay.identity.stream_id, "waitMs": 30_000}
    one_time, now_ms = PrivateKey(), time.time_ns() // 10**6
    registration = {"type": "registration", "tag": tag, "subscription": json.dumps(device.subscription)}
    plaintext = json.dumps(registration | {"timestamp": now_ms}).encode()
    envelope = seal(plaintext, relay.identity.relay_key.public_key, one_time).encode().decode()
    await browser.command("publish", **page, **sending, contents=[envelope], keys=[f"0x{one_time.to_hex()}"])
    await eventually(lambda: relay.activity.messages["registration"] > registered, 30)
    epoch = epoch_at(time.time_ns() // 10**6)
    wake = Wake.proven(tag, epoch, find_nonce(tag, epoch, range(10**8), 4), ChannelType.PUBLIC)
    how = await browser.command("publish", **page, **sending, contents=[wake.encode(now_ms).decode()])
    push = await device.next_push(timeout=30)
    assert (push.payload["type"], push.payload["tag"]) == ("wake", tag)
    await browser.command("close", **page)
    return how


@pytest.fixture
async def browser(network):
    return await network.enter_async_context(Script("node", JS / "browser.js"))


async def test_over_wss_on_a_host_name_behind_nginx(network, official, browser, tmp_path):
    entry, listen = await official.entry_point(), free_port()
    url = f"wss://{HOST}:{start_nginx(network, tmp_path, listen)}"
    relay, emulators = await start_relay(
        network, tmp_path, entry, STREAMR_LISTEN=f"127.0.0.1:{listen}", STREAMR_PUBLIC_URL=url
    )
    how = await register_and_wake(browser, os.urandom(20), entry, relay, emulators)
    assert f"{url}/" in how["websockets"]
    assert how["descriptions"] == []


async def test_over_webrtc_with_no_port_in_each_role(network, official, browser, tmp_path):
    entry = await official.entry_point()
    relay, emulators = await start_relay(network, tmp_path, entry)
    for role, from_relay in (("offers_to", "answer"), ("answers_to", "offer")):
        node_id = id_that(**{role: relay.view.peer.node_id})
        how = await register_and_wake(browser, node_id, entry, relay, emulators)
        assert set(how["descriptions"]) == {from_relay}
        assert all(url.startswith(str(entry.address)) for url in how["websockets"])


async def test_an_entry_point_behind_nginx_is_joined_only_with_a_trusted_certificate(network, tmp_path):
    listen = free_port()
    url = f"wss://{HOST}:{start_nginx(network, tmp_path, listen)}"
    relay = await network.subscriber(port=listen, public_url=url, resolver=resolve)
    trusting = {"resolver": resolve, "egress": Egress(ca_file=tmp_path / "fullchain.pem")}
    await publish(relay.entry_point, b"1", **trusting)
    assert relay.received == [b"1"]
    misnamed = replace(relay.entry_point, address=replace(relay.entry_point.address, host="other.test"))
    for publisher in (
        await network.publisher(relay.entry_point, resolver=resolve),
        await network.publisher(misnamed, **trusting),
    ):
        await eventually(lambda: "its certificate is not trusted" in publisher.status().reason)  # noqa: B023


async def test_an_https_proxy_is_given_the_checked_address_and_not_the_name(network, tmp_path):
    listen = free_port()
    port = start_nginx(network, tmp_path, listen)
    relay = await network.subscriber(port=listen, public_url=f"wss://{HOST}:{port}", resolver=resolve)
    proxy = Proxy([SimpleNamespace(authority=f"127.0.0.1:{port}", port=port)])
    await proxy.start()
    network.push_async_callback(proxy.stop)
    egress = Egress(ca_file=tmp_path / "fullchain.pem", proxy=proxy.url)
    await publish(relay.entry_point, b"1", resolver=resolve, egress=egress)
    assert (relay.received, set(proxy.tunnels)) == ([b"1"], {f"127.0.0.1:{port}"})
