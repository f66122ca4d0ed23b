import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pombo_push.errors import ConfigError
from pombo_push.streamr.config import (
    PUBLIC_ENTRY_POINTS,
    PUBLIC_ICE_SERVERS,
    Address,
    EntryPoint,
    IceServer,
    PeerConfig,
    parse_entry_points,
    parse_ice_servers,
)
from tests.support.official import JS, descriptor

ID = "0a" * 20


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        (f"{ID}@ws://127.0.0.1:32200", f"{ID}@ws://127.0.0.1:32200"),
        (f" 0x{ID.upper()}@WSS://Relay.Example.org/ ", f"{ID}@wss://relay.example.org:443"),
        (f"{ID}@ws://[::1]:1", f"{ID}@ws://[::1]:1"),
    ],
)
def test_an_entry_point_reads_as_people_type_it(typed, clean):
    assert str(EntryPoint.parse(typed)) == clean


@pytest.mark.parametrize(
    "text",
    [
        "ws://host:1",
        "0a@ws://host:1",
        f"{ID}@http://host:1",
        f"{ID}@ws://host:1/path",
        f"{ID}@ws://host:65536",
    ],
)
def test_a_bad_entry_point_is_refused(text):
    with pytest.raises(ConfigError):
        EntryPoint.parse(text)


def test_a_list_may_have_spaces_repeats_and_a_trailing_comma():
    entries = parse_entry_points(f"{ID}@ws://a:1, {ID}@ws://b:2,\n{ID}@ws://a:1,")
    assert [entry.address.host for entry in entries] == ["a", "b"]


def test_ice_servers():
    assert parse_ice_servers("stun:a.test, turns:me:p%2Cw@b.test?transport=tcp") == (
        IceServer("stun:a.test:3478"),
        IceServer("turns:b.test:5349?transport=tcp", "me", "p,w"),
    )
    assert parse_ice_servers("None") == ()


def test_a_turn_password_is_never_shown():
    assert "hunter2" not in repr(parse_ice_servers("turn:me:hunter2@b.test"))
    with pytest.raises(ConfigError) as raised:
        parse_ice_servers("turn:me:hunter2@b.test:99999x")
    assert "hunter2" not in str(raised.value)


@given(st.sampled_from(["", f"{ID}@ws://", "stun:", "turn:a:b@"]), st.text())
def test_any_text_parses_or_is_a_config_error(start, rest):
    for parse in (parse_entry_points, parse_ice_servers):
        try:
            parsed = parse(start + rest)
        except ConfigError:
            continue
        assert all(isinstance(item, IceServer) or EntryPoint.parse(str(item)) == item for item in parsed)


@pytest.mark.parametrize(
    "host", ["", "a/b", "a@b", "a b", "a\r\nb", "a?b", "a#b", "é", "fe80::1%eth0", "a" * 300]
)
def test_a_strangers_host_cannot_carry_more_than_a_host(host):
    assert not Address(host, 80, tls=False).well_formed


def test_streamrs_stun_server_is_asked_only_on_its_network():
    assert PeerConfig("s", PUBLIC_ENTRY_POINTS).effective_ice_servers == PUBLIC_ICE_SERVERS
    assert PeerConfig("s", PUBLIC_ENTRY_POINTS, ice_servers=()).effective_ice_servers == ()
    assert PeerConfig("s", parse_entry_points(f"{ID}@wss://relay.example.org")).effective_ice_servers == ()


def test_a_peer_with_no_way_in_or_out_is_refused():
    with pytest.raises(ConfigError, match="entry point to join"):
        PeerConfig("s")


def test_the_public_entry_points_are_those_of_streamr_config():
    script = "console.log(JSON.stringify(require('@streamr/config').config.polygon.entryPoints))"
    theirs = json.loads(subprocess.check_output(["node", "-e", script], cwd=JS))
    assert [descriptor(entry) for entry in PUBLIC_ENTRY_POINTS] == theirs


def test_settings_and_ids_load_no_network_library():
    script = "import sys, pombo_push.streamr.ids; print(*{'aiohttp', 'google.protobuf'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b""
