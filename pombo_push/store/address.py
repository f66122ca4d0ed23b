"""`REDIS_URL`: one server, a Sentinel service or a Cluster."""

import re
from dataclasses import dataclass, field
from enum import StrEnum
from urllib.parse import unquote

from pombo_push.errors import ConfigError

_URL = re.compile(
    r"(?P<scheme>(?:redis|valkey)s?)(?:\+(?P<kind>sentinel|cluster))?://(?:(?P<user>[^:@]*)(?::(?P<password>.*))?@)?"
    r"(?P<hosts>[^/?@]+)(?P<path>/[^?]*)?(?:\?(?P<query>.*))?"
)
_HOST = re.compile(r"(?:\[(?P<v6>[0-9a-fA-F:.]+)\]|(?P<name>[\w.-]+))(?::(?P<port>\d{1,5}))?")
_FORMS = (
    "expected redis://[:password@]host[:port][/db], unix:///path, redis+sentinel://host,host/service[/db] "
    "or redis+cluster://host,host (rediss for TLS)"
)


class Topology(StrEnum):
    SERVER = "server"
    SENTINEL = "sentinel"
    CLUSTER = "cluster"


@dataclass(frozen=True)
class RedisAddress:
    topology: Topology = Topology.SERVER
    hosts: tuple[tuple[str, int], ...] = ()
    socket: str | None = None
    service: str = ""
    db: int = 0
    tls: bool = False
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    sentinel_password: str | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, url: str) -> "RedisAddress":
        if unix := re.fullmatch(
            r"unix://(?:(?P<user>[^:@/]*):(?P<password>.*)@)?(?P<path>/[^?]+)(?:\?db=(?P<db>\d+))?", url
        ):
            username, password = _credentials(unix)
            return cls(
                socket=unquote(unix["path"]), db=int(unix["db"] or 0), username=username, password=password
            )
        match = _URL.fullmatch(url)
        if match is None:
            raise ConfigError(_FORMS)
        topology = Topology(match["kind"] or "server")
        segments = [segment for segment in (match["path"] or "").split("/") if segment]
        if topology is Topology.SENTINEL and not segments:
            raise ConfigError("name the Sentinel service, as in redis+sentinel://host:26379/mymaster")
        service = segments.pop(0) if topology is Topology.SENTINEL else ""
        db = "/".join(segments) or "0"
        hosts = tuple(_host(text, topology) for text in match["hosts"].split(","))
        if not db.isdecimal() or (topology is Topology.SERVER and len(hosts) > 1):
            raise ConfigError(_FORMS)
        option, _, sentinel_password = (match["query"] or "sentinel_password=").partition("=")
        if option != "sentinel_password":
            raise ConfigError("the only option after ? is sentinel_password")
        tls = match["scheme"] in ("rediss", "valkeys")
        return cls(
            topology,
            hosts,
            None,
            service,
            int(db),
            tls,
            *_credentials(match),
            unquote(sentinel_password) or None,
        )

    def __str__(self) -> str:
        """Without the password."""
        where = self.socket or ",".join(f"{host}:{port}" for host, port in self.hosts)
        return (
            where if self.topology is Topology.SERVER else f"{self.topology} {where} {self.service}".strip()
        )


def _credentials(match: re.Match[str]) -> tuple[str | None, str | None]:
    return unquote(match["user"] or "") or None, unquote(match["password"] or "") or None


def _host(text: str, topology: Topology) -> tuple[str, int]:
    match = _HOST.fullmatch(text.strip())
    default_port = 26379 if topology is Topology.SENTINEL else 6379
    if match is None or not 0 < (port := int(match["port"] or default_port)) < 2**16:
        raise ConfigError(_FORMS)
    return match["v6"] or match["name"], port
