"""Who this relay is: its keys, and the stream and network that follow from them and the settings."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from coincurve import PrivateKey

from pombo_push.envfile import read_env_file
from pombo_push.errors import ConfigError
from pombo_push.files import make_private_folder, secret_file
from pombo_push.protocol.ethereum import address_of, public_key_hex
from pombo_push.providers.config import ProviderConfig
from pombo_push.providers.credentials import VapidKey
from pombo_push.settings import NAMES, Settings, settings_from
from pombo_push.store.keyring import derive
from pombo_push.streamr.config import PUBLIC_ENTRY_POINTS, Address, EntryPoint, PeerConfig
from pombo_push.streamr.ids import lasting_node_id


class Network(StrEnum):
    OWN = "own"
    """The relay is the entry point of a network of its own."""
    JOINED = "joined"
    """It joins `STREAMR_ENTRY_POINTS`."""
    PUBLIC = "public"


@dataclass(frozen=True)
class Identity:
    relay_key: PrivateKey = field(repr=False)
    previous_key: PrivateKey | None = field(repr=False)
    """Still opens envelopes, while apps move to the new key."""
    vapid: VapidKey
    address: str
    stream_id: str
    network: Network
    peer: PeerConfig
    entry_point: EntryPoint | None
    """How others would join through this relay, if they can dial it."""

    def describe(self, entry_point: EntryPoint | None = None) -> dict[str, str | None]:
        """What a client needs. None of it is secret."""
        entry_points = filter(None, (entry_point or self.entry_point, *self.peer.other_entry_points))
        return {
            "network": self.network,
            "relayAddress": self.address,
            "relayKey": public_key_hex(self.relay_key.public_key),
            "pushStream": self.stream_id,
            "entryPoint": next(map(str, entry_points), None),
            "vapidPublicKey": self.vapid.public_text,
        }


def provider_config(settings: Settings, identity: Identity) -> ProviderConfig:
    return ProviderConfig(
        vapid=identity.vapid,
        vapid_subject=settings.vapid_email,
        hosts=settings.webpush_hosts,
        topic_key=derive(identity.relay_key, "topic"),
        fcm=settings.fcm_service_account,
        fcm_url=settings.fcm_url,
        apns=settings.apns,
        apns_url=settings.apns_url,
        apns_push_type=settings.apns_push_type,
        egress=settings.egress,
    )


def keys_file(settings: Settings) -> Path:
    return settings.data_dir / "keys.env"


def keys_text(keys: Settings) -> str:
    """The keys among these settings, as lines of a `.env` file."""
    named = {"RELAY_PRIVATE_KEY": keys.relay_private_key, "RELAY_PREVIOUS_KEY": keys.relay_previous_key}
    lines = [f"{name}=0x{key.secret.hex()}" for name, key in named.items() if key]
    if keys.vapid:
        lines += [
            f"VAPID_PUBLIC_KEY={keys.vapid.public_text}",
            f"VAPID_PRIVATE_KEY={keys.vapid.private_text}",
        ]
    return "".join(f"{line}\n" for line in lines)


def saved_keys(settings: Settings) -> Settings:
    try:
        return settings_from(read_env_file(keys_file(settings), NAMES))
    except ConfigError as error:
        raise ConfigError(f"{keys_file(settings)}: {error}") from None


def save_keys(settings: Settings, keys: Settings, *, overwrite: bool) -> None:
    make_private_folder(settings.data_dir)
    with secret_file(keys_file(settings), replace=overwrite) as file:
        file.write(keys_text(keys).encode())


def load_identity(settings: Settings, *, create: bool = True) -> Identity:
    """Take each key from the settings, else from the keys file, else (with `create`) make and save it."""
    relay_key, vapid = settings.relay_private_key, settings.vapid
    saved = Settings() if relay_key and vapid else saved_keys(settings)
    previous_key = settings.relay_previous_key or (None if relay_key else saved.relay_previous_key)
    relay_key, vapid = relay_key or saved.relay_private_key, vapid or saved.vapid
    if relay_key and vapid:
        return _identity(settings, relay_key, previous_key, vapid)
    if not (create or relay_key):
        raise ConfigError(
            f"there is no relay here: RELAY_PRIVATE_KEY is unset and {keys_file(settings)} has no key; "
            "go to the relay's folder, or run `pombo-push generate-keys`"
        )
    keys = replace(
        saved,
        relay_private_key=saved.relay_private_key if relay_key else PrivateKey(),
        vapid=saved.vapid if vapid else VapidKey.generate(),
    )
    # Two first starts may race. The file that appears first wins, and both read it.
    with suppress(FileExistsError):
        save_keys(settings, keys, overwrite=bool(keys_text(saved)))
    if not keys_text(saved_keys(settings)):
        raise ConfigError(f"{keys_file(settings)} holds no key; restore it, or delete it to make new ones")
    return load_identity(settings, create=False)


def _identity(
    settings: Settings, relay_key: PrivateKey, previous_key: PrivateKey | None, vapid: VapidKey
) -> Identity:
    address = address_of(relay_key.public_key)
    stream_id = settings.push_stream_id or f"{address}/push"
    entry_points = settings.streamr_entry_points
    network = Network.JOINED if entry_points else Network.PUBLIC if settings.push_stream_id else Network.OWN

    public_url = settings.streamr_public_url
    reached_at = Address.parse(public_url) if public_url else Address.of_listener(*settings.streamr_listen)
    # The same across restarts, and different for relays that share a key, since their addresses differ.
    node_id = lasting_node_id(derive(relay_key, f"node/{reached_at}"), stream_id)
    ourselves = EntryPoint(node_id, reached_at)
    dialled = network is Network.OWN or public_url or ourselves in entry_points
    peer = PeerConfig(
        stream_id,
        PUBLIC_ENTRY_POINTS if network is Network.PUBLIC else entry_points,
        node_id=node_id if dialled else None,
        listen=settings.streamr_listen if dialled else None,
        public_url=public_url,
        ice_servers=settings.streamr_ice_servers,
        egress=settings.egress,
    )
    entry_point = ourselves if dialled else None
    return Identity(relay_key, previous_key, vapid, address, stream_id, network, peer, entry_point)
