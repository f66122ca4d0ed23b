"""Prices, signs and sends the owner's transactions."""

import asyncio
import contextlib
import sys
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from coincurve import PrivateKey

from pombo_push.chain.changes import Change
from pombo_push.chain.registries import Chain
from pombo_push.chain.rpc import Rejected, quantity
from pombo_push.errors import ConfigError, PomboError, Unavailable
from pombo_push.protocol.ethereum import address_of, checksummed, keccak

WEI_PER_POL = 10**18
# Polygon's nodes refuse a tip under 25 gwei (30 in older releases), and yet some suggest less.
MIN_TIP = 30 * 10**9
BASE_FEE_HEADROOM = 2  # Only the block's real base fee is paid.
GAS_HEADROOM = 1.25  # Unused gas is not paid either.
PATIENCE_SECONDS = 180.0
POLL_SECONDS = 2.0  # A block.

# What a second node says if the first one passed the transaction on and then failed to answer.
_MAYBE_SENT = ("already known", "already imported", "nonce too low")
_AGAIN = "Run the command again: it does only what is left"


@dataclass(frozen=True)
class Transaction:
    change: Change
    nonce: int
    gas: int
    base_fee: int
    tip: int

    @property
    def gas_limit(self) -> int:
        return int(self.gas * GAS_HEADROOM)

    @property
    def max_fee(self) -> int:
        return self.base_fee * BASE_FEE_HEADROOM + self.tip


@dataclass(frozen=True)
class Quote:
    """Amounts are in wei. What is signed is what was quoted, so `at_most` is never exceeded."""

    transactions: tuple[Transaction, ...]

    @property
    def likely(self) -> int:
        return sum(t.gas * (t.base_fee + t.tip) for t in self.transactions)

    @property
    def at_most(self) -> int:
        return sum(t.gas_limit * t.max_fee for t in self.transactions)


def pol(wei: int) -> str:
    return f"{wei / WEI_PER_POL:.4f} POL"


class Wallet:
    def __init__(self, chain: Chain, key: PrivateKey) -> None:
        self.address = address_of(key.public_key)
        self._key = key
        self._rpc = chain.rpc
        self._contracts = chain.contracts

    async def is_idle(self) -> bool:
        """False while a transaction of this account, such as an interrupted run's, waits for a block."""
        return await self._nonce("pending") <= await self._nonce("latest")

    async def wait_until_idle(self) -> None:
        await _poll(self.is_idle, f"An earlier transaction of {self.address}")

    async def quote(self, changes: Sequence[Change]) -> Quote:
        """Raises ConfigError if the account cannot pay. No change may depend on another."""
        ask = self._rpc.ask
        base_fee = await ask("eth_getBlockByNumber", ["latest", False], _base_fee)
        tip = max(await ask("eth_maxPriorityFeePerGas", [], quantity), MIN_TIP)
        # Not the pending count: should a node not know of an interrupted run's transaction, the two then
        # share a nonce, and only one is paid for.
        first = await self._nonce("latest")
        transactions = []
        for nonce, change in enumerate(changes, first):
            gas = await ask("eth_estimateGas", [self._call(change)], quantity)
            transactions.append(Transaction(change, nonce, gas, base_fee, tip))
        quote = Quote(tuple(transactions))
        balance = await ask("eth_getBalance", [self.address, "latest"], quantity)
        if balance < quote.at_most:
            raise ConfigError(
                f"{self.address} holds {pol(balance)}, and this may cost {pol(quote.at_most)}. "
                "Send it some POL on Polygon"
            )
        return quote

    async def send(self, transaction: Transaction) -> str:
        """Hand the transaction to a node, and return its hash."""
        fields = {
            "chainId": self._contracts.chain_id,
            "nonce": transaction.nonce,
            "to": checksummed(self._contracts.stream_registry),
            "data": transaction.change.data,
            "gas": transaction.gas_limit,
            "maxFeePerGas": transaction.max_fee,
            "maxPriorityFeePerGas": transaction.tip,
        }
        raw = _signed(fields, self._key)
        try:
            await self._rpc.ask("eth_sendRawTransaction", ["0x" + raw.hex()], quantity)
        except Rejected as refusal:
            if refusal.reason not in _MAYBE_SENT:
                raise PomboError(f"{refusal}. {_AGAIN}") from None
        return "0x" + keccak(raw).hex()

    async def wait_until_mined(self, transaction_hash: str) -> None:
        async def mined() -> bool:
            status = await self._rpc.ask("eth_getTransactionReceipt", [transaction_hash], _status)
            if status == 0:
                raise PomboError(f"Transaction {transaction_hash} was reverted. {_AGAIN}")
            return status is not None

        await _poll(mined, f"Transaction {transaction_hash}")

    def _call(self, change: Change) -> dict[str, str]:
        return {"from": self.address, "to": self._contracts.stream_registry, "data": "0x" + change.data.hex()}

    async def _nonce(self, block: str) -> int:
        return await self._rpc.ask("eth_getTransactionCount", [self.address, block], quantity)


def _signed(fields: dict[str, Any], key: PrivateKey) -> bytes:
    # eth-account imports py_ecc, which raises the recursion limit so far that deeply nested JSON from a
    # stranger would overflow the C stack instead of raising RecursionError.
    limit = sys.getrecursionlimit()
    from eth_account import Account

    sys.setrecursionlimit(limit)
    return bytes(Account.sign_transaction(fields, key.secret).raw_transaction)


def _base_fee(block: dict[str, Any]) -> int:
    return quantity(block["baseFeePerGas"])


def _status(receipt: dict[str, Any] | None) -> int | None:
    return None if receipt is None else quantity(receipt["status"])


async def _poll(done: Callable[[], Awaitable[bool]], subject: str) -> None:
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            while True:
                with contextlib.suppress(Unavailable):  # The transaction goes its way without us.
                    if await done():
                        return
                await asyncio.sleep(POLL_SECONDS)
    except TimeoutError:
        raise Unavailable(
            f"{subject} is not in a block after {PATIENCE_SECONDS:g} s. "
            f"Wait, or speed it up in a wallet. {_AGAIN}"
        ) from None
