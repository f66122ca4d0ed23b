"""Sentinel and Cluster, on real servers."""

import asyncio
from contextlib import ExitStack

import pytest

from pombo_push.errors import ConfigError
from tests.support import eventually
from tests.support.messages import wake
from tests.support.redis_servers import cluster_group, sentinel_group, until

PASSWORD = "p@ss/w:rd"


@pytest.fixture
def groups():
    """Comes before `rig_on`, so that the servers outlive the relays."""
    with ExitStack() as stack:
        yield stack.enter_context


async def serving(rig):
    """A relay that has pushed once to its one device."""
    await rig.start()
    [device] = await rig.devices("webpush", 1)
    await rig.wake()
    await device.next_push(30)
    return device


async def hears_of_a_wake(rig, device, channel_type="private"):
    rig.relay.view.intake.receive(wake(channel_type=channel_type))
    while (await device.next_push(60)).payload["channelType"] != channel_type:
        pass


async def test_sentinel_with_passwords_replaces_a_frozen_primary(tmp_path, groups, rig_on):
    group = groups(sentinel_group(tmp_path, PASSWORD, "s3&ntinel"))
    for url, cause in [
        (group.url.replace("p%40ss", "wrong"), "Redis refused the user name or password"),
        (group.url.partition("?")[0], "sentinel_password"),
        (group.url + "x", "sentinel_password"),
        (group.url.replace("/pombo", "/other"), "no Sentinel knows"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            await rig_on(url).start()

    rig = rig_on(group.url)
    device = await serving(rig)
    with group.holder().frozen():
        await hears_of_a_wake(rig, device)
        assert (await rig.http("/readyz"))[0] == 200


async def test_a_failover_by_hand_loses_nothing_that_the_old_primary_took(tmp_path, groups, rig_on):
    group = groups(sentinel_group(tmp_path))
    rig = rig_on(group.url)
    first = await serving(rig)
    old, new = group.servers
    # Sentinel would demote it after some seconds. The relay must not need that to leave it.
    old.client.execute_command("ACL SETUSER default -slaveof -replicaof")

    failover = asyncio.create_task(asyncio.to_thread(group.fail_over))
    devices = [first]
    while not failover.done():
        devices += await rig.devices("webpush", 1)
        await asyncio.sleep(0.05)
    assert failover.result() is new
    devices += await rig.devices("webpush", 1)

    total = rig.relay.store.database.keyed + "total"
    await eventually(lambda: int(new.client.get(total) or 0) == len(devices), 30)
    rig.relay.view.intake.receive(wake(channel_type="keys"))
    await eventually(lambda: all(d.pushes and d.pushes[-1].payload["channelType"] == "keys" for d in devices))
    assert old.replication()["role"] == "master"


async def test_a_cluster_is_found_through_a_plain_url_and_outlives_that_node(tmp_path, groups, rig_on):
    group = groups(cluster_group(tmp_path))
    rig = rig_on(group.holder().url)
    device = await serving(rig)
    group.holder().kill()
    await hears_of_a_wake(rig, device)
    assert (await rig.http("/admin/stats"))[1]["registrations"] == 1


async def test_a_cluster_with_a_password_fails_over_by_hand_and_from_a_frozen_node(tmp_path, groups, rig_on):
    group = groups(cluster_group(tmp_path, PASSWORD))
    with pytest.raises(ConfigError, match="password"):
        await rig_on(group.url.replace("p%40ss", "wrong")).start()

    rig = rig_on(group.url)
    device = await serving(rig)
    old = group.holder()
    await asyncio.to_thread(group.fail_over)
    await hears_of_a_wake(rig, device, "keys")

    await asyncio.to_thread(until, lambda: old.replication().get("master_link_status") == "up")
    with group.holder().frozen():
        await hears_of_a_wake(rig, device)
        await eventually(lambda: rig.relay.view.why_not_ready() is None)


async def test_a_server_that_is_no_cluster_is_named(redis_server, rig_on):
    with pytest.raises(ConfigError, match="is no cluster"):
        await rig_on(redis_server.url.replace("redis:", "redis+cluster:")).start()
