from hypothesis import given
from hypothesis import strategies as st

from pombo_push.protocol.messages import ChannelType, Lane
from pombo_push.relay import held as module
from pombo_push.relay.held import WAKES_PER_LANE, Held, HeldRow, HeldWake, Journal
from pombo_push.store.records import Row, Shelf

BURSTS = st.lists(
    st.tuples(st.sampled_from(["0x01", "0x02"]), st.sampled_from(ChannelType), st.integers(1, 80)), max_size=8
)


def row(size=1):
    return Row(Shelf("0x01", "fcm"), b"id", b"x" * size)


@given(BURSTS, BURSTS)
def test_merging_is_bounded_counts_every_wake_and_keeps_each_lanes_last_type(before_failure, after):
    held, merged, last = Held(), [], {}

    def add(bursts):
        for tag, channel_type, count in bursts:
            last[tag, channel_type.lane] = channel_type
            merged.extend(
                filter(None, (held.add_wake(tag, HeldWake(b"f", channel_type), 0) for _ in range(count)))
            )

    add(before_failure)
    taken = held.take_lanes()
    add(after)
    merged += held.put_back(taken)
    lanes = held.take_lanes()
    assert {key: lane.wakes[-1].channel_type for key, lane in lanes.items()} == last
    assert all(len(lane.wakes) <= WAKES_PER_LANE for lane in lanes.values())
    assert len(merged) + sum(len(lane.wakes) for lane in lanes.values()) == sum(
        n for *_, n in before_failure + after
    )


def test_a_flood_of_duplicates_cannot_push_out_a_new_wake():
    held = Held()
    for fingerprint in [b"new"] + [b"seen"] * 200:
        held.add_wake("0x01", HeldWake(fingerprint, ChannelType.PUBLIC), 0)
    assert held.take_lanes()["0x01", Lane.MESSAGES].wakes[0].fingerprint == b""


def test_rows_are_bounded_in_number_and_in_bytes():
    typical, huge = Held(), Held()
    assert sum(typical.add_row(HeldRow(each)) for each in [row(620)] * 100_001) == 100_000
    assert sum(huge.add_row(HeldRow(each)) for each in [row(2**20)] * 100) == 64
    huge.drop_rows(1)
    assert huge.add_row(HeldRow(row()))


def test_the_journal_repeats_only_what_came_after_the_number_that_redis_knows():
    journal, held = Journal(), Held()
    for number, tag in ((1, "0x01"), (2, "0x02")):
        held.add_wake(tag, HeldWake(b"f", ChannelType.PRIVATE), 0)
        journal.note_wakes(number, 0, held.take_lanes())
        journal.note_rows(number, 0, [row(number)])
    journal.replay(1, held)
    assert (list(held.take_lanes()), held.first_rows(9)) == (
        [("0x02", Lane.MESSAGES)],
        [HeldRow(row(2), repeat=True)],
    )
    journal.forget_old(module.JOURNAL_SECONDS + 1)
    journal.replay(0, empty := Held())
    assert not empty
