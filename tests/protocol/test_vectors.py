"""Every message that the real web client made reads as it should."""

import json

import pytest

from pombo_push.protocol.envelope import unseal
from pombo_push.protocol.ethereum import address_of, checksummed, parse_private_key, public_key_hex
from pombo_push.protocol.messages import ChannelType, Wake, parse_message
from pombo_push.protocol.proof import find_nonce
from pombo_push.protocol.refusal import Reason, Refused
from pombo_push.protocol.subscription import subscription_fields
from pombo_push.protocol.tags import channel_tag, inbox_stream
from pombo_push.providers.hosts import WebPushHosts
from pombo_push.relay.admission import Admission
from tests.support import vectors
from tests.support.messages import judge


@pytest.fixture(scope="module")
def cases():
    return vectors("web-client.json")


@pytest.fixture(scope="module")
def admission(cases):
    return Admission((parse_private_key(cases["relay"]["privateKey"]),), 4, WebPushHosts())


def encoded(case):
    return json.dumps(case["message"], separators=(",", ":")).encode()


def test_relay_key(cases):
    key = parse_private_key(cases["relay"]["privateKey"]).public_key
    assert (public_key_hex(key), address_of(key)) == (cases["relay"]["publicKey"], cases["relay"]["address"])


def test_tags(cases):
    for case in cases["tags"]:
        assert channel_tag(case["streamId"]) == case["channel"]
        assert channel_tag(case["streamId"], gated=True) == case["native"]
    address = checksummed("0xe6074163b9139f27be989b86c7284ff1ce1da179")
    assert address == "0xE6074163B9139F27Be989b86c7284ff1CE1da179"
    assert channel_tag(inbox_stream(address)) == "0xe2"


def test_wakes_are_read_and_made_byte_for_byte(cases, admission):
    for case in cases["wakes"]:
        message = case["message"]
        wake = judge(admission, encoded(case), case["nowMs"])
        assert (wake.tag, wake.channel_type) == (message["tag"], message["channelType"])
        nonce = find_nonce(wake.tag, wake.epoch, range(10**6), 4)
        ours = Wake.proven(wake.tag, wake.epoch, nonce, ChannelType(message["channelType"]))
        assert ours.encode(case["nowMs"]) == encoded(case)


def test_registrations_open(cases, admission):
    for case in cases["registrations"]:
        expected, envelope = case["opens_to"], parse_message(encoded(case))
        assert json.loads(unseal(envelope, admission.keys)) == expected
        assert envelope.encode() == encoded(case)
        registration = judge(admission, encoded(case), 0)
        sent = json.loads(expected["subscription"])
        assert (registration.tag, registration.timestamp) == (expected["tag"], expected["timestamp"])
        assert {name: subscription_fields(registration.subscription)[name] for name in sent} == sent


def test_refusals(cases, admission):
    reasons = []
    for case in cases["refused"]:
        with pytest.raises(Refused) as refusal:
            judge(admission, encoded(case), 0)
        reasons.append(refusal.value.reason)
    assert reasons == [Reason.CANNOT_OPEN, Reason.CANNOT_OPEN, Reason.NOT_SEALED]
