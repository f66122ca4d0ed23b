import pytest

from pombo_push.errors import ConfigError
from pombo_push.identity import load_identity
from pombo_push.settings import settings_from
from pombo_push.streamr.config import PUBLIC_ENTRY_POINTS

KEY = "0x" + "ab" * 32


@pytest.fixture
def identity(tmp_path):
    return lambda create=True, **values: load_identity(
        settings_from({"DATA_DIR": str(tmp_path / "data"), **values}), create=create
    )


def test_keys_are_made_once_and_kept_private(identity, tmp_path):
    with pytest.raises(ConfigError, match="generate-keys"):
        identity(create=False)
    assert list(tmp_path.iterdir()) == []
    assert identity().describe() == identity(create=False).describe()
    assert [(path.name, path.stat().st_mode & 0o777) for path in (tmp_path / "data").iterdir()] == [
        ("keys.env", 0o600)
    ]


def test_a_key_from_the_settings_wins_and_is_never_copied_to_disk(identity, tmp_path):
    first = identity(RELAY_PRIVATE_KEY=KEY)
    assert KEY[2:] not in (tmp_path / "data/keys.env").read_text()
    second = identity()
    assert (second.vapid.public_text, second.address != first.address) == (first.vapid.public_text, True)


def test_an_emptied_keys_file_is_not_silently_replaced(identity, tmp_path):
    identity()
    (tmp_path / "data/keys.env").write_text("")
    with pytest.raises(ConfigError, match="restore it"):
        identity()


def test_the_network_follows_from_the_settings(identity):
    own = identity()
    assert (own.network, own.stream_id, own.peer.entry_points) == ("own", f"{own.address}/push", ())
    assert str(own.entry_point).endswith("@ws://127.0.0.1:32200")

    public = identity(PUSH_STREAM_ID=own.stream_id)
    assert (public.network, public.peer.entry_points, public.peer.listen) == (
        "public",
        PUBLIC_ENTRY_POINTS,
        None,
    )

    second = identity(STREAMR_ENTRY_POINTS=str(own.entry_point), STREAMR_LISTEN="127.0.0.1:32201")
    assert (second.network, second.peer.node_id, second.describe()["entryPoint"]) == (
        "joined",
        None,
        str(own.entry_point),
    )


def test_a_twin_on_another_host_does_not_take_its_entry_point_for_itself(identity):
    first = identity(STREAMR_LISTEN="0.0.0.0:32200")
    assert first.entry_point.address.host == "127.0.0.1"
    entry_point = f"{first.entry_point.node_id.hex()}@ws://first.internal:32200"
    twin = identity(STREAMR_LISTEN="0.0.0.0:32200", STREAMR_ENTRY_POINTS=entry_point)
    assert [str(entry) for entry in twin.peer.other_entry_points] == [entry_point]
