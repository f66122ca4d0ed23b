"""A new primary lacks the last writes that the old one acknowledged. Here one server is rolled back."""

from pombo_client.testing.emulators import Stall
from pombo_push.errors import Unavailable
from tests.support import eventually


def snapshot(client):
    """Returns a function that puts Redis back as it is now. No lane is left busy."""
    values = {key: client.dump(key) for key in client.keys("*") if b":busy:" not in key}

    def restore():
        with client.pipeline() as transaction:
            transaction.flushall()
            for key, value in values.items():
                transaction.restore(key, 0, value)
            transaction.execute()

    return restore


async def test_a_lane_lives_on_when_the_start_of_its_fan_out_is_lost(rig, redis_server, monkeypatch):
    schedule = (await rig.start()).store.schedule
    [device] = await rig.devices("webpush", 1)
    begin, snapshots = schedule.begin, []

    async def begin_after_a_snapshot(*arguments):
        snapshots.append(snapshot(redis_server.client))
        return await begin(*arguments)

    monkeypatch.setattr(schedule, "begin", begin_after_a_snapshot)
    device.script(Stall())
    await rig.wake(settle=False)
    await eventually(lambda: device.requests, 30)
    snapshots[0]()
    device.heal()
    await rig.settled()
    await rig.wake(channel_type="private")
    assert device.pushes[-1].payload["channelType"] == "private"


async def test_a_loss_is_noticed_even_if_the_reply_that_tells_of_it_is_lost(rig, redis_server, monkeypatch):
    schedule = (await rig.start()).store.schedule
    restore = snapshot(redis_server.client)
    await rig.devices("webpush", 1)
    wake = schedule.wake

    async def unanswered(*arguments):
        monkeypatch.setattr(schedule, "wake", wake)
        restore()
        await wake(*arguments)
        raise Unavailable("Redis does not answer")

    monkeypatch.setattr(schedule, "wake", unanswered)
    await eventually(lambda: schedule.wake is wake)
    await eventually(rig.stored)
