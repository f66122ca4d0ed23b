"""The way out (trusted certificates and the proxy), and the occasional plain request."""

import asyncio
import os
import socket
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from pombo_push.errors import ConfigError, Unavailable
from pombo_push.net.guard import Guard, GuardedResolver

if TYPE_CHECKING:
    # Settings and commands import this module, so aiohttp is loaded only by the first request.
    from aiohttp import ClientResponse, ClientSession

DEFAULT_TIMEOUT_SECONDS = 10.0
DEFAULT_MAX_BYTES = 1024 * 1024


@dataclass(frozen=True)
class Egress:
    """`SSL_CERT_FILE`, `HTTPS_PROXY` and `NO_PROXY`."""

    ca_file: Path | None = None
    """Trusted in place of the system's certificates."""
    proxy: str | None = field(default=None, repr=False)
    no_proxy: str = ""

    @classmethod
    def from_environment(cls, values: Mapping[str, str] = os.environ) -> "Egress":
        """Raises `ConfigError`. As in curl, the proxy's names may be in lower case."""
        ca_file = values.get("SSL_CERT_FILE", "").strip()
        proxy = (values.get("https_proxy") or values.get("HTTPS_PROXY", "")).strip()
        no_proxy = values.get("no_proxy") or values.get("NO_PROXY", "")
        if ca_file and not os.access(ca_file, os.R_OK):
            raise ConfigError("SSL_CERT_FILE cannot be read: give the path of a PEM file, or unset it")
        return cls(Path(ca_file) if ca_file else None, _parse_proxy(proxy) if proxy else None, no_proxy)

    @cached_property
    def ssl_context(self) -> ssl.SSLContext:
        """For HTTP/1.1 and websockets. Shared, since loading certificates is slow: do not change it."""
        return self.new_ssl_context("http/1.1")

    def new_ssl_context(self, *protocols: str) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
        except OSError:
            raise ConfigError("SSL_CERT_FILE holds no PEM certificate: correct it, or unset it") from None
        context.set_alpn_protocols(protocols)
        return context

    def proxy_for(self, url: str) -> str | None:
        """The proxy for an https or wss URL, unless `NO_PROXY` names its host."""
        parts = urlsplit(url)
        if self.proxy is None or parts.scheme not in ("https", "wss"):
            return None
        from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

        names = (parts.netloc, parts.hostname or "")
        bypassed = any(proxy_bypass_environment(name, {"no": self.no_proxy.strip()}) for name in names)
        return None if bypassed else self.proxy


def _parse_proxy(text: str) -> str:
    url = text if "://" in text else f"http://{text}"
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    raise ConfigError("HTTPS_PROXY must look like http://host:port or http://user:password@host:port")


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    """Names are in lower case."""
    body: bytes


async def fetch(
    egress: Egress,
    method: str,
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    body: bytes | None = None,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    max_bytes: int = DEFAULT_MAX_BYTES,
    guard: Guard | None = None,
) -> Reply:
    """One request on a connection of its own. Any status is a reply, and no redirect is followed.

    The URL is sent as it is, so it must be percent-encoded already. Raises `Unavailable`, whose text
    holds neither the URL nor the server's words, or the guard's `Forbidden`.
    """
    import aiohttp

    try:
        async with asyncio.timeout(timeout):
            proxy = egress.proxy_for(url)
            async with open_session(egress, None if proxy else guard) as session:
                options = await request_options(url, headers or {}, proxy, guard)
                async with session.request(method, data=body, **options) as response:
                    reply = await read_reply(response, max_bytes + 1)
    except TimeoutError:
        raise Unavailable(f"no answer within {timeout:g} s") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise Unavailable(_describe(error)) from None
    if len(reply.body) > max_bytes:
        raise Unavailable(f"the answer is longer than {max_bytes} bytes")
    return reply


def open_session(egress: Egress, guard: Guard | None, **options: Any) -> "ClientSession":
    """A session that keeps no cookie, unpacks nothing, and leaves deadlines to its caller."""
    import aiohttp

    connect = GuardedResolver(guard).connector if guard else aiohttp.TCPConnector
    return aiohttp.ClientSession(
        connector=connect(ssl=egress.ssl_context, **options),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept-Encoding", "User-Agent"),
        timeout=aiohttp.ClientTimeout(total=None),
    )


async def request_options(
    url: str, headers: Mapping[str, str], proxy: str | None, guard: Guard | None
) -> dict[str, Any]:
    """aiohttp's arguments. A proxy is given the checked address, lest it resolve the name to another."""
    from yarl import URL

    target = URL(url, encoded=True)
    if url.endswith("?") and not target.raw_query_string:  # yarl would drop the mark.
        target = target.with_path(f"{target.raw_path}?", encoded=True)
    options: dict[str, Any] = {"url": target, "headers": headers, "proxy": proxy, "allow_redirects": False}
    if proxy and guard:
        addresses = await guard.resolve(target.raw_host or "", target.port or 0)
        options["url"] = target.with_host(addresses[0])
        options["headers"] = {"host": target.host_port_subcomponent, **headers}
        options["server_hostname"] = target.raw_host
    return options


async def read_reply(response: "ClientResponse", max_bytes: int) -> Reply:
    """The reply, with its body cut at `max_bytes`."""
    body = bytearray()
    while len(body) < max_bytes and (chunk := await response.content.read(max_bytes - len(body))):
        body += chunk
    return Reply(response.status, {k.lower(): v for k, v in response.headers.items()}, bytes(body))


def _describe(error: Exception) -> str:
    import aiohttp

    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}"
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return "cannot connect to the proxy"
    if isinstance(error, ssl.SSLCertVerificationError):
        return "the certificate is not trusted"
    if isinstance(error, aiohttp.ClientConnectorDNSError | socket.gaierror):
        return "the name does not resolve"
    if isinstance(error, aiohttp.ClientConnectorError):
        return "cannot connect"
    if isinstance(error, ValueError | aiohttp.NonHttpUrlClientError):
        return "the URL is not valid"
    return "the connection broke"
