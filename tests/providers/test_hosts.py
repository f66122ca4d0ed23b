import pytest

from pombo_push.errors import ConfigError
from pombo_push.net.guard import Scope
from pombo_push.net.route import Trust
from pombo_push.providers.config import split_base_url
from pombo_push.providers.hosts import WebPushHosts

BROWSERS = """
    fcm.googleapis.com jmt17.google.com updates.push.services.mozilla.com web.push.apple.com
    wns2-par02p.notify.windows.com
"""


@pytest.mark.parametrize(
    ("setting", "allowed", "refused"),
    [
        ("", BROWSERS, "ntfy.sh evilpush.apple.com fcm.googleapis.com.example.org fcm.googleapis.com:8443"),
        ("NTFY.sh:443, https://up.example.org/", "ntfy.sh up.example.org", "a.ntfy.sh ntfy.sh:8443"),
        ("10.0.0.5:8443 [::1]:8443", "10.0.0.5:8443 [::1]:8443", "10.0.0.5 [::1]"),
        ("*.example.org", "a.example.org a.b.example.org", "example.org notexample.org a.example.org:81"),
        ("*.example.org:8443", "a.example.org:8443", "a.example.org"),
        (
            "*",
            "ntfy.sh ntfy.sh:8443 8.8.8.8 [2606:4700::1111]:8443",
            "a.localhost redis:6379 10.0.0.5 [::1] [::ffff:7f00:1]:81 127.1 0x7f.0x1 2130706433 [.:.]",
        ),
    ],
)
def test_allowed_hosts(setting, allowed, refused):
    hosts = WebPushHosts.parse(setting)
    assert [host for host in f"{allowed} {BROWSERS}".split() if not hosts.allows(host)] == []
    assert [host for host in refused.split() if hosts.allows(host)] == []


@pytest.mark.parametrize("entry", ["http://a.org", "a.org/push", "a.org:0", "a.org:70000", "a*.org", "*."])
def test_a_bad_entry_is_named_by_its_position(entry):
    with pytest.raises(ConfigError, match="WEBPUSH_HOSTS: entry 2 must be"):
        WebPushHosts.parse(f"ntfy.sh,{entry}")


@pytest.mark.parametrize(
    ("host", "trust", "private"),
    [
        ("ntfy.lan", Trust.FIXED, True),
        ("web.push.apple.com", Trust.FIXED, False),
        ("wns2-x.notify.windows.com", Trust.VENDOR, False),
        ("a.example.org", Trust.STRANGER, False),
        ("ntfy.sh", Trust.STRANGER, False),
    ],
)
def test_only_a_host_named_exactly_may_be_private(host, trust, private):
    hosts = WebPushHosts.parse("ntfy.lan, *.example.org, *")
    assert hosts.trust_in(host) is trust
    assert hosts.scopes_for(host) == (set(Scope) if private else {Scope.PUBLIC})


def test_base_urls():
    assert split_base_url("FCM_URL", "https://Gate.example.org:8443/fcm/") == (
        "gate.example.org:8443",
        "/fcm",
    )
    for url in ("http://example.org", "example.org", "https://example.org:99999", "https://[1.2]"):
        with pytest.raises(ConfigError, match="FCM_URL must look like"):
            split_base_url("FCM_URL", url)
