"""What the providers need to know. Cheap to import."""

import re
from dataclasses import dataclass, field
from typing import Literal

from pombo_push.errors import ConfigError
from pombo_push.net.route import is_authority
from pombo_push.net.web import Egress
from pombo_push.providers.credentials import ApnsKey, ServiceAccount, VapidKey
from pombo_push.providers.hosts import WebPushHosts

FCM_URL = "https://fcm.googleapis.com"
APNS_URL = "https://api.push.apple.com"

ApnsPushType = Literal["alert", "background"]

_BASE_URL = re.compile(
    r"https://(?P<authority>(?:[\w.-]+|\[[0-9a-f:.]+\])(?::[0-9]+)?)(?P<path>/[\w./~-]*)?",
    re.ASCII | re.IGNORECASE,
)


def split_base_url(setting: str, url: str) -> tuple[str, str]:
    """The authority, and the path without its last slash."""
    match = _BASE_URL.fullmatch(url)
    if match is None or not is_authority(match["authority"]):
        raise ConfigError(f"{setting} must look like https://host or https://host:port")
    return match["authority"].lower(), (match["path"] or "").rstrip("/")


@dataclass(frozen=True)
class ProviderConfig:
    vapid: VapidKey
    vapid_subject: str
    hosts: WebPushHosts
    topic_key: bytes = field(repr=False)
    """Keys the hash in Web Push's `Topic`. At most 64 bytes, and the same for relays that act as one."""
    fcm: ServiceAccount | None = None
    fcm_url: str = FCM_URL
    apns: ApnsKey | None = None
    apns_url: str = APNS_URL
    apns_push_type: ApnsPushType = "alert"
    egress: Egress = field(default_factory=Egress)

    def __post_init__(self) -> None:
        split_base_url("FCM_URL", self.fcm_url)
        split_base_url("APNS_URL", self.apns_url)
