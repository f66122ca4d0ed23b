"""The guard is tested with stub resolvers and pure checks: nothing here dials an address that it refuses."""

import asyncio
import socket
import threading
from ipaddress import IPv6Address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pombo_push.net import guard as module
from pombo_push.net.guard import Forbidden, Guard, GuardedResolver, Scope, scope_of, system_resolver
from tests.support import free_port

SCOPES = {
    Scope.PUBLIC: "8.8.8.8 172.32.0.1 2606:4700::1111 ::ffff:8.8.8.8 64:ff9b::808:808 2002:808:808::1",
    Scope.PRIVATE: "10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 fd12::1 ::ffff:10.0.0.1 2002:c0a8:101::1",
    Scope.LOOPBACK: "127.0.0.1 127.255.0.3 ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1",
    None: """
        0.0.0.0 0.1.2.3 :: 169.254.169.254 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe fe80::1 fe80::1%eth0
        224.0.0.1 ff02::1 ff0e::1 240.0.0.1 255.255.255.255 192.0.2.1 198.18.0.1 192.0.0.8 2001:db8::1
        2001::1 fec0::1 ::7f00:1 64:ff9b:1::1 fd00:ec2::254 100.100.100.200 168.63.129.16
        127.1 2130706433 0x7f.0.0.1 010.0.0.1 example.org
    """,
}


def answering(*addresses):
    async def resolver(host, port):
        resolver.asked.append(host)
        return list(addresses)

    resolver.asked = []
    return resolver


@pytest.mark.parametrize(("ip", "scope"), [(ip, s) for s, text in SCOPES.items() for ip in text.split()])
def test_scope(ip, scope):
    assert scope_of(ip) is scope
    assert Guard().allows(ip) == (scope is Scope.PUBLIC)
    assert Guard(frozenset(Scope)).allows(ip) == (scope is not None)


@given(st.ip_addresses(v=4))
def test_wrapping_an_address_in_ipv6_changes_nothing(address):
    six_to_four = IPv6Address(0x2002 << 112 | int(address) << 80 | 1)
    for wrapped in (f"::ffff:{address}", f"64:ff9b::{address}", str(six_to_four)):
        assert scope_of(wrapped) is scope_of(str(address))


async def test_a_name_is_resolved_once():
    resolver = answering("8.8.8.8", "8.8.8.8", "2606:4700::1111")
    assert await Guard(resolver=resolver).resolve("push.example.org", 443) == ["8.8.8.8", "2606:4700::1111"]
    assert resolver.asked == ["push.example.org"]


async def test_one_bad_address_condemns_a_name_and_is_not_shown():
    with pytest.raises(Forbidden, match=r"^the address is not public$"):
        await Guard(resolver=answering(*["8.8.8.8"] * 30, "10.0.0.1")).resolve("push.example.org", 443)


@pytest.mark.parametrize("host", ["10.0.0.1", "[::1]", "::1"])
async def test_a_literal_is_checked_without_the_resolver(host):
    resolver = answering("8.8.8.8")
    with pytest.raises(Forbidden):
        await Guard(resolver=resolver).resolve(host, 443)
    assert resolver.asked == []


async def test_no_answer_and_a_late_answer_are_dns_failures(monkeypatch):
    monkeypatch.setattr(module, "RESOLVE_SECONDS", 0.01)
    for resolver in (answering(), lambda host, port: asyncio.Event().wait()):
        with pytest.raises(socket.gaierror):
            await Guard(resolver=resolver).resolve("push.example.org", 443)


async def test_slow_names_do_not_delay_another(monkeypatch):
    release = threading.Event()

    def getaddrinfo(host, port, **options):
        if host == "slow":
            release.wait(60)
            raise UnicodeError
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("8.8.8.8", port))]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    slow = [asyncio.create_task(system_resolver("slow", 443)) for _ in range(40)]
    await asyncio.sleep(0)
    assert await system_resolver("quick", 443) == ["8.8.8.8"]
    assert not any(task.done() for task in slow)
    release.set()
    assert {type(error) for error in await asyncio.gather(*slow, return_exceptions=True)} == {socket.gaierror}


@pytest.mark.parametrize("host", ["127.0.0.1", "push.example.org"])
async def test_aiohttp_is_guarded_for_literals_too(host):
    import aiohttp

    connector = GuardedResolver(Guard(resolver=answering("127.0.0.1"))).connector()
    async with aiohttp.ClientSession(connector=connector) as session:
        with pytest.raises(Forbidden):
            await session.get(f"http://{host}:{free_port()}/")
