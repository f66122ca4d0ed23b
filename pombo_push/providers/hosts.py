"""Which hosts a Web Push endpoint may name: the browsers' own services, and `WEBPUSH_HOSTS`."""

import re
from dataclasses import dataclass

from pombo_push.errors import ConfigError
from pombo_push.net.guard import Scope, is_literal, scope_of
from pombo_push.net.route import Trust, is_authority

_GOOGLE = frozenset({"fcm.googleapis.com", "jmt17.google.com"})
_KNOWN = _GOOGLE | {
    "web.push.apple.com",
    "updates.push.services.mozilla.com",
    "updates-autopush.stage.mozaws.net",
    "updates-autopush.dev.mozaws.net",
}
_KNOWN_SUFFIXES = (".push.apple.com", ".notify.windows.com")

_NAME = r"[a-z0-9_-]+(?:\.[a-z0-9_-]+)*"
_ENTRY = re.compile(
    rf"(?:https://)?(?P<host>(?:\*\.)?{_NAME}|\[[0-9a-f:.]+\])(?::(?P<port>[0-9]{{1,5}}))?/?|\*"
)


def is_known(authority: str) -> bool:
    """A browser maker's push service, on the default port."""
    return authority in _KNOWN or authority.endswith(_KNOWN_SUFFIXES)


def is_google(authority: str) -> bool:
    return authority in _GOOGLE


@dataclass(frozen=True)
class WebPushHosts:
    """An entry without a port stands for port 443 alone; only `*` covers every port."""

    exact: frozenset[str] = frozenset()
    suffixes: tuple[str, ...] = ()
    any_public: bool = False

    @classmethod
    def parse(cls, text: str) -> "WebPushHosts":
        entries = [
            _parse_entry(entry, position)
            for position, entry in enumerate(text.lower().replace(",", " ").split(), 1)
        ]
        return cls(
            exact=frozenset(entry for entry in entries if not entry.startswith("*")),
            suffixes=tuple(entry[1:] for entry in entries if entry.startswith("*.")),
            any_public="*" in entries,
        )

    def allows(self, authority: str) -> bool:
        """Judges the name alone. Its addresses are checked each time that it is dialled."""
        if not is_authority(authority):
            return False
        if authority in self.exact or is_known(authority) or authority.endswith(self.suffixes):
            return True
        if not self.any_public:
            return False
        host = re.sub(r":[0-9]+$", "", authority).strip("[]")
        if is_literal(host):
            return scope_of(host) is Scope.PUBLIC
        # Resolvers read a name that ends in a number, such as 127.1 or 0x7f.1, as an address.
        top_level = host.rpartition(".")[2]
        return "." in host and top_level[0].isalpha() and top_level != "localhost"

    def trust_in(self, authority: str) -> Trust:
        if authority in self.exact or authority in _KNOWN:
            return Trust.FIXED
        return Trust.VENDOR if is_known(authority) else Trust.STRANGER

    def scopes_for(self, authority: str) -> frozenset[Scope]:
        """Only a host that the operator names exactly may be private."""
        return frozenset(Scope if authority in self.exact else {Scope.PUBLIC})


def _parse_entry(entry: str, position: int) -> str:
    match = _ENTRY.fullmatch(entry)
    if match is None or not 0 < (port := int(match["port"] or 443)) < 2**16:
        raise ConfigError(f"WEBPUSH_HOSTS: entry {position} must be host, host:port, *.suffix or *")
    host = match["host"] or "*"
    return host if port == 443 else f"{host}:{port}"
