import time
from dataclasses import replace

import pytest
from google.protobuf.message import DecodeError

from pombo_push.streamr.config import PUBLIC_ENTRY_POINTS
from pombo_push.streamr.contact import Contact, ring_sides
from pombo_push.streamr.ids import fresh_node_id, is_beside, is_offerer, lasting_node_id
from pombo_push.streamr.records import MAX_KEYS, MAX_PER_KEY, Record, Records, listed, merge
from tests.support.streamr import PART, STREAM

HOME = bytes(20)


def record(key=0, creator=0, created=1, **more):
    return Record(key.to_bytes(20), creator.to_bytes(20), b"data", created, **more)


def test_only_a_later_record_replaces_its_creators_last():
    records = Records(HOME)
    assert [records.put(record(created=when)) for when in (5, 5, 4, 6)] == [True, False, False, True]
    assert records.get(HOME) == [record(created=6)]


def test_a_record_lives_a_minute_at_most_whatever_it_asks():
    now = 0
    records = Records(HOME, lambda: now)
    records.put(Record.decode(record(ttl_ms=2**32 - 1).entry()))
    now = 59.9
    assert records.get(HOME)
    now = 60
    assert (records.get(HOME), records.keys()) == ([], [])


def test_a_date_in_the_future_does_not_keep_out_the_next_record():
    records = Records(HOME)
    records.put(Record.decode(record(created=time.time_ns() * 2).entry()))
    assert records.put(record(created=time.time_ns() + 1))


def test_a_full_key_gives_up_deleted_records_first():
    records = Records(HOME)
    for creator in range(1000):
        records.put(record(creator=creator, deleted=creator > 0))
    assert len(records.get(HOME)) == MAX_PER_KEY
    assert record(creator=0) in records.get(HOME)


def test_a_full_store_gives_up_the_farthest_keys():
    records = Records(HOME)
    for key in (*range(10), *range(1000, 9, -1)):
        records.put(record(key))
    assert sorted(records.keys()) == [key.to_bytes(20) for key in range(MAX_KEYS)]


@pytest.mark.parametrize("change", [{"data": bytes(1025)}, {"key": b"short"}, {"creator": b""}])
def test_a_misshapen_record_is_refused(change):
    with pytest.raises(DecodeError):
        Record.decode(replace(record(), **change).entry())


def test_a_list_holds_only_live_records_that_describe_their_creator():
    here, gone, impostor = (Record.listing(HOME, Contact.new(bytes([n]) * 20)) for n in (1, 2, 3))
    found = {}
    answers = (
        here,
        gone,
        replace(gone, deleted=True),
        gone,
        replace(impostor, creator=HOME),
        record(creator=9),
    )
    merge(found, [answer.entry() for answer in answers])
    assert [contact.id for contact in listed(found.values())] == [here.creator]


def test_the_ring_wraps_around():
    contacts = [Contact.new(number.to_bytes(20)) for number in range(1, 21)]
    before, after = ring_sides(contacts, (3).to_bytes(15))
    assert [contact.ring_position for contact in before] == [2, 1, 20, 19, 18]
    assert [contact.ring_position for contact in after] == [3, 4, 5, 6, 7]


def test_a_member_sits_beside_the_key_and_wins_the_tie_break_against_entry_points():
    lasting = lasting_node_id(b"seed", STREAM)
    assert lasting == lasting_node_id(b"seed", STREAM) != lasting_node_id(b"other", STREAM)
    for node_id in (lasting, *(fresh_node_id(PART, PUBLIC_ENTRY_POINTS, member=True) for _ in range(20))):
        assert is_beside(node_id, PART.key)
        assert all(is_offerer(node_id, entry.node_id) for entry in PUBLIC_ENTRY_POINTS)
    assert all(fresh_node_id(PART, (), member=False)[0] ^ PART.key[0] >= 0x80 for _ in range(20))
