import pytest
from coincurve import PrivateKey
from hypothesis import given
from hypothesis import strategies as st

from pombo_push.protocol.ethereum import address_of, sign_personal
from pombo_push.streamr.bounded import Seen
from pombo_push.streamr.messages import Verifier, sign
from pombo_push.streamr.schema import StreamMessage
from tests.support.streamr import STREAM

KEY = PrivateKey.from_int(7)
CONTENT = b'{"a":1}'
GENUINE = sign(STREAM, CONTENT, KEY, 1234, "chain")


class Reader:
    def __init__(self):
        self.received, self.drops = [], []
        self.take = Verifier(STREAM, 100, self.received.append, self.drops.append).take


def changed(**fields):
    message = StreamMessage.FromString(GENUINE)
    message.MergeFrom(StreamMessage(**fields))
    return message.SerializeToString()


def test_a_message_is_delivered_and_passed_on_once():
    reader = Reader()
    assert [reader.take(GENUINE), reader.take(GENUINE)] == [True, False]
    assert (reader.received, reader.drops) == ([CONTENT], [])


@pytest.mark.parametrize(
    ("wire", "reason", "passed_on"),
    [
        (b"\xff", "malformed", False),
        (b"", "malformed", False),
        (changed(id={"stream": b"another"}), "malformed", False),
        (changed(id={"partition": 1}), "malformed", False),
        (changed(content={"data": b"{}"}), "bad_signature", False),
        (changed(id={"publisher": bytes(20)}), "bad_signature", False),
        (changed(id={"timestamp": -(2**63)}), "bad_signature", False),
        (changed(signature=b"\xff" * 64 + b"\x1b"), "bad_signature", False),
        (changed(signature=b"short"), "bad_signature", False),
        (changed(signature_type=2), "bad_signature", True),
        (changed(content={"data": bytes(101)}), "too_large", True),
        (changed(id={"chain": bytes(5000)}), "too_large", True),
        (StreamMessage(id={"stream": STREAM.encode()}).SerializeToString(), "malformed", True),
    ],
    ids=lambda value: "wire" if isinstance(value, bytes) else None,
)
def test_a_bad_message_is_counted_and_does_not_shadow_the_real_one(wire, reason, passed_on):
    reader = Reader()
    assert reader.take(wire) is passed_on
    assert reader.take(GENUINE)
    assert (reader.received, reader.drops) == ([CONTENT], [reason])
    assert not reader.take(wire)


def test_content_of_exactly_the_limit_is_delivered():
    reader = Reader()
    reader.take(sign(STREAM, bytes(100), KEY, 1, "c"))
    assert reader.received == [bytes(100)]


def test_a_copy_with_the_start_of_its_content_moved_does_not_shadow_the_real_one():
    reader = Reader()
    reader.take(changed(id={"chain": b'chain{"'}, content={"data": b'a":1}'}))
    reader.take(GENUINE)
    assert reader.received[-1] == CONTENT


def test_a_copy_with_unsigned_bytes_added_is_not_new():
    reader = Reader()
    reader.take(GENUINE)
    assert not reader.take(GENUINE + b"\x78\x01")
    assert reader.received == [CONTENT]


def test_the_previous_reference_and_next_key_are_signed():
    payload = f'{STREAM}012340{address_of(KEY.public_key)}chain12003{{"a":1}}idkey'.encode()
    more = {
        "previous": {"timestamp": 1200, "sequence": 3},
        "content": {"next_key": {"id": b"id", "data": b"key"}},
    }
    reader = Reader()
    reader.take(changed(**more))
    reader.take(changed(**more, signature=sign_personal(KEY, payload)))
    assert (reader.received, reader.drops) == ([CONTENT], ["bad_signature"])


@given(st.integers(0, len(GENUINE)), st.integers(0, 4), st.binary(max_size=4))
def test_damage_never_delivers_other_content(start, length, patch):
    reader = Reader()
    reader.take(GENUINE[:start] + patch + GENUINE[start + length :])
    assert reader.received == [CONTENT] or (reader.received == [] and len(reader.drops) == 1)


def test_what_was_seen_is_remembered_for_a_bounded_while():
    seen = Seen(100)
    for number in range(1000):
        assert seen.is_new(number)
        assert max(number - 99, 0) in seen
    assert sum(number in seen for number in range(1000)) <= 200
