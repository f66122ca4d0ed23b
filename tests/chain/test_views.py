import contextlib

import eth_abi
import pytest
from eth_utils import function_signature_to_4byte_selector
from hypothesis import given
from hypothesis import strategies as st

from pombo_push.chain import views

addresses = st.binary(min_size=20, max_size=20).map(lambda raw: "0x" + raw.hex())
NODES = ["(address,string,uint256)[]"]


@given(st.text(max_size=80), addresses)
def test_calls_are_encoded_as_eth_abi_does(stream_id, address):
    signature = "isStorageNodeOf(string,address)"
    arguments = eth_abi.encode(["string", "address"], [stream_id, address])
    expected = function_signature_to_4byte_selector(signature) + arguments
    assert views.encode_call(signature, stream_id, int(address, 16)) == expected


@given(st.lists(st.tuples(addresses, st.text(max_size=80), st.integers(0, 2**256 - 1)), max_size=4))
def test_nodes_are_read_as_eth_abi_wrote_them(nodes):
    assert views.read_nodes(eth_abi.encode(NODES, [nodes])) == [node[:2] for node in nodes]


@given(st.lists(st.sampled_from([0, 1, 2, 32, 64, 96, 128, 2**64, 2**256 - 1]), max_size=12))
def test_any_other_data_is_read_or_raises_value_error(words):
    data = b"".join(word.to_bytes(32) for word in words)
    for read in (views.read_nodes, views.read_string, views.read_bool):
        with contextlib.suppress(ValueError):
            assert len(repr(read(data))) < 10_000


def test_entries_that_share_one_text_are_refused():
    count = 50
    node = eth_abi.encode(["address", "string", "uint256"], ["0x" + "11" * 20, "x" * 1000, 1])
    data = b"".join(word.to_bytes(32) for word in [32, count, *[32 * count] * count]) + node
    with pytest.raises(ValueError, match="overlap"):
        views.read_nodes(data)
