"""JSON-RPC to a list of Polygon nodes, tried in order.

A URL may hold an API key, and a node's error may quote that URL. So an error of ours names only the host,
and repeats nothing that the node said except the phrases in `_FINAL`.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec

from pombo_push.errors import ConfigError, PomboError, Unavailable
from pombo_push.net.web import Egress, fetch

T = TypeVar("T")

MAX_REPLY_BYTES = 4 * 1024 * 1024
_HEADERS = {"content-type": "application/json", "user-agent": "pombo-push"}

# Answers about the request itself, which another node would only repeat. `error_…` is a registry's revert.
_FINAL = re.compile(
    r"error_[A-Za-z]{1,40}\b|execution reverted(?!: error_)|insufficient funds|nonce too low|already known"
    r"|already imported|replacement transaction underpriced"
)


class Rejected(PomboError):
    """The chain refuses this call or transaction, whichever node is asked."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"Polygon refused the request: {reason}")
        self.reason = reason


class _Error(msgspec.Struct):
    code: int = 0
    message: str = ""


class _Response(msgspec.Struct):
    result: Any = msgspec.UNSET
    error: _Error | None = None


def quantity(result: str) -> int:
    return int(result, 16)


def host_of(url: str) -> str:
    """The part of a URL that is safe to show."""
    return urlsplit(url).netloc.rpartition("@")[2]


async def post_json(egress: Egress, url: str, request: object, shape: type[T], timeout: float) -> T:
    """One exchange. The text of a failure starts with the host."""
    try:
        reply = await fetch(
            egress,
            "POST",
            url,
            headers=_HEADERS,
            body=msgspec.json.encode(request),
            timeout=timeout,
            max_bytes=MAX_REPLY_BYTES,
        )
    except Unavailable as failure:
        raise Unavailable(f"{host_of(url)}: {failure}") from None
    if reply.status != 200:
        raise Unavailable(f"{host_of(url)} answered HTTP {reply.status}")
    try:
        return msgspec.json.decode(reply.body, type=shape)
    except (ValueError, RecursionError):
        raise Unavailable(f"{host_of(url)} gave an answer that cannot be read") from None


class Rpc:
    def __init__(self, urls: Sequence[str], chain_id: int, egress: Egress, timeout: float) -> None:
        if not urls:
            raise ConfigError("POLYGON_RPC_URLS names no node; unset it to use the public ones")
        self._urls = list(urls)
        self._chain_id = chain_id
        self._egress = egress
        self._timeout = timeout
        self._on_our_chain: set[str] = set()

    async def ask(self, method: str, params: Sequence[object], read: Callable[[Any], T]) -> T:
        """The first result that `read` can make sense of."""
        failures = []
        for url in tuple(self._urls):
            try:
                await self._check_chain(url)
                return await self._ask_one(url, method, params, read)
            except Unavailable as failure:
                failures.append(str(failure))
                # To the back, so that a dead node costs one timeout and not one for every call.
                self._urls.remove(url)
                self._urls.append(url)
        raise Unavailable(f"Polygon cannot be reached: {'; '.join(failures)}. Check POLYGON_RPC_URLS")

    async def _check_chain(self, url: str) -> None:
        if url not in self._on_our_chain:
            if await self._ask_one(url, "eth_chainId", [], quantity) != self._chain_id:
                raise Unavailable(f"{host_of(url)} serves another chain than number {self._chain_id}")
            self._on_our_chain.add(url)

    async def _ask_one(self, url: str, method: str, params: Sequence[object], read: Callable[[Any], T]) -> T:
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        response = await post_json(self._egress, url, request, _Response, self._timeout)
        if response.error is not None:
            if final := _FINAL.search(response.error.message):
                raise Rejected(final[0])
            raise Unavailable(f"{host_of(url)} answered {method} with error {response.error.code}")
        try:
            return read(response.result)
        except (ValueError, TypeError, KeyError, AttributeError):
            raise Unavailable(f"{host_of(url)} gave a result for {method} that cannot be read") from None
