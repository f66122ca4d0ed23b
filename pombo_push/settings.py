"""Settings, parsed once. They come from the environment, then systemd's credentials, then `.env`."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar, get_args

from coincurve import PrivateKey

from pombo_push.chain.polygon import PUBLIC_RPC_URLS
from pombo_push.envfile import read_env_file
from pombo_push.errors import ConfigError
from pombo_push.net.web import Egress
from pombo_push.protocol.ethereum import parse_private_key
from pombo_push.protocol.proof import DEFAULT_DIFFICULTY
from pombo_push.providers.config import APNS_URL, FCM_URL, ApnsPushType, split_base_url
from pombo_push.providers.credentials import ApnsKey, ServiceAccount, VapidKey, vapid_subject
from pombo_push.providers.hosts import WebPushHosts
from pombo_push.store.address import RedisAddress
from pombo_push.streamr.config import Address, EntryPoint, IceServer, parse_entry_points, parse_ice_servers

T = TypeVar("T")

_VAPID = ("VAPID_PRIVATE_KEY", "VAPID_PUBLIC_KEY")
_APNS = ("APNS_KEY", "APNS_KEY_ID", "APNS_TEAM_ID", "APNS_TOPIC")
_EGRESS = ("SSL_CERT_FILE", "HTTPS_PROXY", "NO_PROXY", "https_proxy", "no_proxy")


def _whole(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,3}([,_][0-9]{3}){0,4}|[0-9]{1,15}", text) or not (
            least <= (number := int(text.replace(",", ""))) <= most
        ):
            raise ConfigError(f"expected a whole number from {least} to {most:,}")
        return number

    return parse


def _rate(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", text) or float(text) < 0.01:
        raise ConfigError("expected a number of fan-outs a minute above 0, such as 20")
    return float(text)


def _choice(*words: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in words:
            raise ConfigError(f"expected one of {', '.join(words)}")
        return text.lower()

    return parse


def _matching(pattern: str, expected: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ConfigError(f"expected {expected}")
        return text

    return parse


def _stream_id(text: str) -> str:
    owner, _, path = text.partition("/")
    if not (
        re.fullmatch(r"0[xX][0-9a-fA-F]{40}|[\w-]+(\.[\w-]+)+", owner) and re.fullmatch(r"[\w./-]+", path)
    ):
        raise ConfigError(
            "expected a stream id such as 0x<40 hex digits>/push; unset it for a private network"
        )
    # The registry keeps the owner in lower case, and the id is signed as text.
    return f"{owner.lower()}/{path}"


def _listen(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):([0-9]{1,5})", text)
    if match is None or int(match[3]) >= 2**16:
        raise ConfigError("expected host:port, such as 127.0.0.1:32200")
    return match[1] or match[2], int(match[3])


def _base_url(name: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        split_base_url(name, text)
        return text

    return parse


def _urls(text: str) -> tuple[str, ...]:
    parse = _matching(r"https?://[!-~]+", "http(s) URLs with commas between them")
    return tuple(parse(url) for url in text.replace(",", " ").split()) or (parse(text),)


def _setting(parse: Callable[[str], Any], default: T, *, secret: bool = False) -> T:
    return field(default=default, repr=not secret, metadata={"parse": parse})


@dataclass(frozen=True)
class Settings:
    """Each field is read from its name in capitals. docs/settings.md says what they mean."""

    relay_private_key: PrivateKey | None = _setting(parse_private_key, None, secret=True)
    relay_previous_key: PrivateKey | None = _setting(parse_private_key, None, secret=True)
    push_stream_id: str | None = _setting(_stream_id, None)
    pow_difficulty: int = _setting(_whole(0, 16), DEFAULT_DIFFICULTY)
    wake_rate_per_minute: float = _setting(_rate, 20.0)
    registration_ttl_days: int = _setting(_whole(0, 36_500), 180)
    max_registrations: int = _setting(_whole(1, 10**9), 2_000_000)
    data_dir: Path = _setting(lambda text: Path(text).expanduser(), Path("data"))
    redis_url: RedisAddress | None = _setting(RedisAddress.parse, None)
    admin_host: str = _setting(_matching(r"[\w.:-]+", "a host name or address"), "127.0.0.1")
    admin_port: int = _setting(_whole(0, 65_535), 8000)
    admin_token: str | None = _setting(str, None, secret=True)
    streamr_entry_points: tuple[EntryPoint, ...] = _setting(parse_entry_points, ())
    streamr_listen: tuple[str, int] = _setting(_listen, ("127.0.0.1", 32200))
    streamr_public_url: str | None = _setting(lambda text: str(Address.parse(text)), None)
    streamr_ice_servers: tuple[IceServer, ...] | None = _setting(parse_ice_servers, None)
    polygon_rpc_urls: tuple[str, ...] = _setting(_urls, PUBLIC_RPC_URLS, secret=True)
    graph_api_key: str | None = _setting(str, None, secret=True)
    vapid_email: str = _setting(vapid_subject, "mailto:admin@example.com")
    webpush_hosts: WebPushHosts = _setting(WebPushHosts.parse, WebPushHosts())
    fcm_service_account: ServiceAccount | None = _setting(ServiceAccount.load, None)
    fcm_url: str = _setting(_base_url("FCM_URL"), FCM_URL)
    apns_url: str = _setting(_base_url("APNS_URL"), APNS_URL)
    apns_push_type: ApnsPushType = _setting(_choice(*get_args(ApnsPushType)), "alert")
    log_level: str = _setting(_choice("debug", "info", "warning", "warn", "error"), "info")
    log_format: str | None = _setting(_choice("text", "console", "json"), None)
    # Each of these is made from several names.
    vapid: VapidKey | None = None
    apns: ApnsKey | None = None
    egress: Egress = field(default_factory=Egress)


_PARSERS = {each.name.upper(): each.metadata["parse"] for each in fields(Settings) if each.metadata}
NAMES = (*_PARSERS, *_VAPID, *_APNS, *_EGRESS)


def settings_from(values: Mapping[str, str]) -> Settings:
    """Parse these values alone. An empty one is unset. `ConfigError` names the setting, never its value."""
    given = {name: text for name in NAMES if (text := values.get(name, "").strip())}
    parsed = {name.lower(): _parse(name, given[name]) for name in _PARSERS if name in given}
    if "VAPID_PRIVATE_KEY" in given:
        parsed["vapid"] = VapidKey.load(given["VAPID_PRIVATE_KEY"], given.get("VAPID_PUBLIC_KEY"))
    elif "VAPID_PUBLIC_KEY" in given:
        raise ConfigError("VAPID_PRIVATE_KEY must be set along with VAPID_PUBLIC_KEY")
    if given.keys() & _APNS:
        parsed["apns"] = ApnsKey.load(*(given.get(name) for name in _APNS))
    return Settings(**parsed, egress=Egress.from_environment(given))


def read_values() -> dict[str, str]:
    """Every setting's text, from the first place that has it."""
    values = read_env_file(Path(".env"), NAMES)
    if folder := os.environ.get("CREDENTIALS_DIRECTORY"):
        values |= read_env_file(Path(folder, "env"), NAMES)
        files = (Path(folder, name) for name in NAMES)
        values |= {file.name: file.read_text("utf-8-sig", "replace") for file in files if file.is_file()}
    # An empty variable is what `NAME=${NAME}` in a compose file makes of an unset one.
    return values | {name: os.environ[name] for name in NAMES if os.environ.get(name)}


def load_settings(overrides: Mapping[str, str] | None = None) -> Settings:
    return settings_from({**read_values(), **(overrides or {})})


def _parse(name: str, text: str) -> Any:
    try:
        return _PARSERS[name](text)
    except ConfigError as error:
        raise ConfigError(str(error) if str(error).startswith(name) else f"{name}: {error}") from None
