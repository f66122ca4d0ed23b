import pytest

from pombo_client.testing.emulators import Reply, Reset, Stall
from pombo_push.errors import ConfigError, Unavailable
from pombo_push.net.guard import Forbidden, Guard, Scope
from pombo_push.net.web import Egress, fetch


async def test_any_status_is_a_reply_and_no_redirect_is_followed(emulators):
    server = emulators.oauth
    server.script(Reply(302, headers={"Location": f"{server.url}/elsewhere"}, body=b"moved"))
    reply = await fetch(Egress(emulators.ca_file), "POST", f"{server.url}/a%2Fb?c=%2B", body=b"hello")
    assert (reply.status, reply.headers["location"], reply.body) == (302, f"{server.url}/elsewhere", b"moved")
    assert [(request.path, request.body) for request in server.requests] == [("/a%2Fb?c=%2B", b"hello")]


@pytest.mark.parametrize(
    ("step", "options", "text"),
    [
        (Stall(), {"timeout": 0.2}, "no answer within 0.2 s"),
        (Reset(), {}, "the connection broke"),
        (Reply(200, body=b"x" * 101), {"max_bytes": 100}, "the answer is longer than 100 bytes"),
    ],
)
async def test_failures_are_named_without_the_url(emulators, step, options, text):
    emulators.oauth.script(step)
    with pytest.raises(Unavailable, match=f"^{text}$"):
        await fetch(Egress(emulators.ca_file), "POST", f"{emulators.oauth.url}/secret", **options)


async def test_failures_to_connect_are_named(emulators):
    with pytest.raises(Unavailable, match="the certificate is not trusted"):
        await fetch(Egress(), "GET", emulators.oauth.url)
    with pytest.raises(Unavailable, match="the URL is not valid"):
        await fetch(Egress(), "GET", "nonsense")
    await emulators.oauth.stop()
    with pytest.raises(Unavailable, match="cannot connect"):
        await fetch(Egress(emulators.ca_file), "GET", emulators.oauth.url)


@pytest.mark.parametrize("proxied", [False, True])
async def test_the_guard_holds_with_and_without_a_proxy(emulators, proxied):
    proxy = await emulators.add_proxy()
    with pytest.raises(Forbidden):
        await fetch(
            Egress(emulators.ca_file, proxy.url if proxied else None),
            "GET",
            emulators.oauth.url,
            guard=Guard(),
        )
    assert proxy.tunnels == emulators.oauth.connections == []


async def test_a_proxy_is_given_the_checked_address(emulators):
    async def resolver(host, port):
        return ["127.0.0.1"]

    proxy, port = await emulators.add_proxy(), emulators.oauth.port
    guard = Guard(frozenset({Scope.LOOPBACK}), resolver)
    await fetch(Egress(emulators.ca_file, proxy.url), "GET", f"https://localhost:{port}/", guard=guard)
    assert proxy.tunnels == [f"127.0.0.1:{port}"]
    assert emulators.oauth.requests[0].authority == f"localhost:{port}"
    with pytest.raises(Unavailable, match="not trusted"):  # The certificate is still checked by name.
        await fetch(
            Egress(emulators.ca_file, proxy.url), "GET", f"https://other.example:{port}/", guard=guard
        )


@pytest.mark.parametrize(
    ("no_proxy", "url", "proxied"),
    [
        ("", "https://fcm.googleapis.com/x", True),
        ("", "wss://peer.example.org:32200", True),
        ("", "http://node.example.org", False),
        ("*", "https://fcm.googleapis.com", False),
        ("localhost, .example.org", "https://push.example.org:8443/", False),
        ("example.org", "https://notexample.org", True),
        ("example.org:8443", "https://example.org:8443", False),
        ("example.org:8443", "https://example.org", True),
        ("::1", "https://[::1]:8443", False),
    ],
)
def test_no_proxy(no_proxy, url, proxied):
    egress = Egress.from_environment({"https_proxy": "proxy.example.org:3128", "NO_PROXY": no_proxy})
    assert egress.proxy_for(url) == ("http://proxy.example.org:3128" if proxied else None)


@pytest.mark.parametrize("proxy", ["socks5://me:secret@host:1080", "http://me:secret@host:port", "http://"])
def test_a_bad_proxy_is_named_and_not_shown(proxy):
    with pytest.raises(ConfigError, match="HTTPS_PROXY") as error:
        Egress.from_environment({"HTTPS_PROXY": proxy})
    assert "secret" not in str(error.value) + repr(Egress(proxy=proxy))


def test_a_bad_certificate_file_is_named(tmp_path):
    path = tmp_path / "ca.pem"
    with pytest.raises(ConfigError, match="SSL_CERT_FILE cannot be read"):
        Egress.from_environment({"SSL_CERT_FILE": str(path)})
    path.write_text("no certificate")
    with pytest.raises(ConfigError, match="SSL_CERT_FILE holds no PEM certificate"):
        Egress.from_environment({"SSL_CERT_FILE": str(path)}).new_ssl_context()
