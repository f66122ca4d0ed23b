"""What a member does for the nodes around it."""

from dataclasses import replace

from pombo_push.streamr import schema
from pombo_push.streamr.contact import Contact
from pombo_push.streamr.neighbours import ANCHORS, MAX_NEIGHBOURS
from pombo_push.streamr.records import Record
from pombo_push.streamr.rpc import new_id
from pombo_push.streamr.schema import LAYER_0, RouteError
from tests.support import eventually
from tests.support.streamr import PART, PATIENT, Network, message_frame, publish, rpc_frame, signed

DELIVERY = PART.delivery_service


async def neighbours_of(network, relay, count):
    strangers = [await network.stranger(relay.entry_point) for _ in range(count)]
    for stranger in strangers:
        assert (await stranger.befriend()).accepted
    return strangers


async def listed_as_live(stranger):
    listing = await stranger.call(LAYER_0, schema.FETCH_FOR_ME, key=PART.key)
    return {entry.creator for entry in listing.entries if not entry.deleted}


async def store(stranger, record):
    await stranger.notify(LAYER_0, schema.REPLICATE, entry=record.entry())
    await stranger.sync()


async def test_a_message_goes_once_to_every_neighbour_but_its_source_and_a_forgery_to_none(network):
    relay = await network.subscriber()
    source, *others = everyone = await neighbours_of(network, relay, 3)
    wire = signed(b"genuine")
    for sent in (wire.replace(b"genuine", b"forgery"), wire, wire):
        await source.send(message_frame(sent))
    for stranger in everyone:
        await stranger.sync()
    assert [stranger.messages() for stranger in everyone] == [[], [b"genuine"], [b"genuine"]]
    assert all(len(stranger.got(schema.LOCK)) == 1 for stranger in others)


async def test_only_a_neighbour_is_told_to_stay(network):
    relay = await network.subscriber()
    stranger = await network.stranger(relay.entry_point)
    assert (await stranger.call(DELIVERY, schema.UPDATE)).remove_me
    await stranger.befriend()
    await stranger.befriend()
    assert not (await stranger.call(DELIVERY, schema.UPDATE)).remove_me
    assert relay.status().neighbours == 1


async def test_a_neighbour_that_no_longer_counts_us_is_dropped(network):
    relay = await network.subscriber(timers=replace(PATIENT, neighbour_update=0.05))
    (stranger,) = await neighbours_of(network, relay, 1)
    await eventually(lambda: stranger.got(schema.UPDATE))
    update = next(frame for frame in stranger.frames if frame.service == DELIVERY)
    await stranger.answer(update, schema.UPDATE.response(remove_me=True))
    await eventually(lambda: stranger.got(schema.UNLOCK))
    assert relay.status().neighbours == 0


async def test_a_full_relay_takes_a_newcomer_by_interleaving(network):
    relay = await network.subscriber()
    displaced = (await neighbours_of(network, relay, MAX_NEIGHBOURS))[ANCHORS]
    newcomer = await network.stranger(relay.entry_point)
    reply = await newcomer.befriend()
    assert (reply.accepted, reply.also) == (True, displaced.contact.wire)
    await displaced.sync()
    assert [request.newcomer for request in displaced.got(schema.INTERLEAVE)] == [newcomer.contact.wire]
    assert relay.status().neighbours == MAX_NEIGHBOURS


async def test_we_swap_a_neighbour_for_a_newcomer_only_if_we_have_others(network):
    relay, newcomer = await network.subscriber(), await network.subscriber()
    request = {"newcomer": Contact.new(newcomer.node_id, newcomer.entry_point.address).wire}
    (asker,) = await neighbours_of(network, relay, 1)
    assert not (await asker.call(DELIVERY, schema.INTERLEAVE, **request)).accepted
    await neighbours_of(network, relay, 2)
    assert (await asker.call(DELIVERY, schema.INTERLEAVE, **request)).accepted
    assert (await asker.call(DELIVERY, schema.UPDATE)).remove_me
    await publish(relay.entry_point, b"1")
    await eventually(lambda: newcomer.received == [b"1"])


async def test_a_neighbour_that_vanishes_is_no_longer_listed(network):
    relay = await network.subscriber()
    watcher = await network.stranger(relay.entry_point)
    async with Network() as briefly:
        (visitor,) = await neighbours_of(briefly, relay, 1)
        await store(visitor, Record.listing(PART.key, visitor.contact))
        assert await listed_as_live(watcher) == {relay.node_id, visitor.contact.id}
    await eventually(lambda: relay.status().neighbours == 0)
    assert await listed_as_live(watcher) == {relay.node_id}


async def test_our_own_record_cannot_be_deleted_crowded_out_or_spoilt(network):
    relay = await network.subscriber()
    stranger = await network.stranger(relay.entry_point)
    await store(stranger, replace(Record.listing(PART.key, Contact.new(relay.node_id)), deleted=True))
    await store(stranger, Record(PART.key, stranger.contact.id, b"junk", 1))
    assert await listed_as_live(stranger) == {relay.node_id}
    for number in range(100):
        await store(stranger, Record.listing(PART.key, Contact.new(number.to_bytes(20))))
    assert relay.node_id in await listed_as_live(stranger)


async def test_a_new_keeper_gets_the_records_and_an_heir_gets_them_when_we_leave(network):
    async with Network() as briefly:
        relay = await briefly.subscriber()
        stranger = await network.stranger(relay.entry_point)
        await store(stranger, Record(relay.node_id, bytes(20), b"kept", 1))
        await stranger.befriend()
        await stranger.call(LAYER_0, schema.PING)
        assert b"kept" in [request.entry.data for request in stranger.got(schema.REPLICATE)]
        stranger.frames.clear()
    await eventually(lambda: stranger.closed)
    assert b"kept" in [request.entry.data for request in stranger.got(schema.REPLICATE)]
    assert stranger.got(schema.LEAVE_STREAM)
    assert stranger.got(schema.LEAVE)
    assert [notice.leaving for notice in stranger.got(schema.DISCONNECT)] == [True]


async def test_a_parcel_goes_to_the_next_nearest_when_a_hop_does_not_answer(network):
    relay = await network.subscriber()
    target = bytes(20)
    sender, nearest, second, farther = [
        await network.stranger(relay.entry_point, node_id=number.to_bytes(20)) for number in (100, 1, 2, 200)
    ]
    assert not (await sender.route(target, "any", schema.LEAVE)).HasField("error")
    await eventually(lambda: second.got(schema.ROUTE))
    (parcel,) = nearest.got(schema.ROUTE)
    assert [Contact.decode(wire).id for wire in parcel.path] == [sender.contact.id, relay.node_id]
    assert not farther.got(schema.ROUTE)
    receipt = await nearest.route(target, "any", schema.LEAVE)
    assert (receipt.HasField("error"), receipt.error) == (True, RouteError.NO_TARGETS)


async def test_a_parcel_for_a_joining_node_is_forwarded_once(network):
    relay = await network.subscriber()
    sender, joining = [await network.stranger(relay.entry_point) for _ in range(2)]
    frame = rpc_frame("any", schema.LEAVE, b"", target=joining.contact.wire)
    parcel = {"id": new_id(), "source": sender.contact.wire, "target": relay.node_id, "frame": frame}
    assert not (await sender.call(LAYER_0, schema.FORWARD, **parcel)).HasField("error")
    assert (await sender.call(LAYER_0, schema.FORWARD, **parcel)).error == RouteError.DUPLICATE
    await joining.sync()
    assert len(joining.got(schema.LEAVE, routed=True)) == 1


async def test_a_private_link_is_not_routed_over(network):
    relay = await network.subscriber()
    sender, private = [await network.stranger(relay.entry_point, node_id=n.to_bytes(20)) for n in (100, 1)]
    await private.notify(schema.CONNECTION_MANAGER, schema.SET_PRIVATE, private=True)
    await private.sync()
    assert (await sender.route(bytes(20), "any", schema.LEAVE)).HasField("error")
