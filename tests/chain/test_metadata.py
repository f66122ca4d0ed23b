import json

import pytest
from coincurve import PrivateKey
from hypothesis import given
from hypothesis import strategies as st

from pombo_push.chain import relay_key_in
from pombo_push.chain.metadata import node_urls_in, with_relay_key
from pombo_push.errors import ConfigError

KEY = PrivateKey.from_int(7).public_key
PK = "0x" + KEY.format().hex()

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["description", "pk", "partitions", "urls", "x"]), inner)
        | inner.map(json.dumps)
    ),
    max_leaves=6,
)


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ("[1]", "not a JSON object"),
        pytest.param("[" * 100_000, "not a JSON object", id="deep"),
        ("{}", "no relay key"),
        (json.dumps({"description": "Our relay"}), "no relay key"),
        # The apps parse the description as a string, so they would not find this one either.
        (json.dumps({"description": {"pk": PK}}), "no relay key"),
        (json.dumps({"description": '{"pk": 5}'}), "no relay key"),
        (json.dumps({"description": '{"pk": "0x02"}'}), "66 hex digits"),
        (json.dumps({"description": json.dumps({"pk": "0x02" + "00" * 32})}), "not a point"),
    ],
)
def test_metadata_without_a_key_names_the_cause(metadata, cause):
    with pytest.raises(ConfigError, match=cause):
        relay_key_in(metadata)


@pytest.mark.parametrize(
    ("old", "kept"),
    [
        ('{"pk": "0x00", "name": "Pomba ✓"}', {"name": "Pomba ✓"}),
        ({"name": "x"}, {"name": "x"}),
        ("Our relay", {"text": "Our relay"}),
        ("", {}),
    ],
)
def test_setting_the_key_keeps_everything_else(old, kept):
    others = {"partitions": 1, "storageDays": 10**30, "config": {"fields": []}}
    new = json.loads(with_relay_key(json.dumps(others | {"description": old}), KEY))
    assert json.loads(new.pop("description")) == kept | {"pk": PK}
    assert new == others


@given(json_values.map(json.dumps) | st.text())
def test_a_key_set_on_any_metadata_is_found(metadata):
    assert relay_key_in(with_relay_key(metadata, KEY)) == KEY


@given(json_values.map(json.dumps) | st.text())
def test_node_metadata_without_web_urls_gives_none(metadata):
    assert node_urls_in(metadata) == []
