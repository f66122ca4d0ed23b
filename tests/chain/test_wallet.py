import asyncio
import subprocess
import sys

import pytest
from aiohttp import web
from coincurve import PrivateKey

from pombo_push.chain import Chain, wallet
from pombo_push.chain.changes import plan_create
from pombo_push.chain.wallet import Wallet
from pombo_push.errors import PomboError, Unavailable
from pombo_push.protocol.ethereum import address_of

RELAY = PrivateKey().public_key
GWEI = 10**9


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(wallet, "POLL_SECONDS", 0.02)


async def quoted_creation(chain, owner):
    payer = Wallet(chain, owner)
    return payer, await payer.quote(await plan_create(chain, f"{payer.address}/push", payer.address, RELAY))


@pytest.mark.parametrize(("suggested", "paid"), [(1, 30), (90, 90)])
async def test_the_tip_meets_polygons_floor_and_the_quote_holds(anvil, serve, suggested, paid):
    async def node(_, call):
        if call["method"] == "eth_maxPriorityFeePerGas":
            return {"result": hex(suggested * GWEI)}
        return {"result": anvil.rpc(call["method"], *call["params"])}

    payer, quote = await quoted_creation(Chain([await serve(node)]), anvil.account(pol=1))
    sent = await payer.send(quote.transactions[0])
    await payer.wait_until_mined(sent)

    transaction = anvil.rpc("eth_getTransactionByHash", sent)
    assert (transaction["type"], transaction["chainId"]) == ("0x2", hex(137))
    assert transaction["maxPriorityFeePerGas"] == hex(paid * GWEI)
    spent = 10**18 - int(anvil.rpc("eth_getBalance", payer.address, "latest"), 16)
    assert spent == pytest.approx(quote.likely, rel=0.15)
    assert spent < quote.at_most


async def test_a_node_that_passes_the_transaction_on_and_then_fails_costs_nothing_more(anvil, serve):
    async def node(_, call):
        result = anvil.rpc(call["method"], *call["params"])
        return web.Response(status=502) if call["method"] == "eth_sendRawTransaction" else {"result": result}

    payer, quote = await quoted_creation(Chain([await serve(node), anvil.url]), anvil.account())
    await payer.wait_until_mined(await payer.send(quote.transactions[0]))
    assert anvil.rpc("eth_getTransactionCount", payer.address, "pending") == "0x1"


async def test_a_reverted_transaction_is_an_error(anvil, chain):
    owner = anvil.account()
    payer, quote = await quoted_creation(chain, owner)
    anvil.create_stream(owner, "/push")
    anvil.rpc("anvil_setNonce", address_of(owner.public_key), "0x0")
    with pytest.raises(PomboError, match="was reverted"):
        await payer.wait_until_mined(await payer.send(quote.transactions[0]))


async def test_waiting_outlasts_an_outage(anvil, serve):
    outage = [web.Response(status=503) for _ in range(3)]

    async def node(_, call):
        if call["method"] == "eth_getTransactionReceipt" and outage:
            return outage.pop()
        return {"result": anvil.rpc(call["method"], *call["params"])}

    payer, quote = await quoted_creation(Chain([await serve(node)]), anvil.account())
    await payer.wait_until_mined(await payer.send(quote.transactions[0]))
    assert not outage


async def test_waiting_ends_with_the_transactions_hash(chain, monkeypatch):
    monkeypatch.setattr(wallet, "PATIENCE_SECONDS", 0.1)
    unknown = "0x" + "12" * 32
    with pytest.raises(Unavailable, match=f"{unknown} is not in a block"):
        await asyncio.wait_for(Wallet(chain, PrivateKey()).wait_until_mined(unknown), 30)


def test_signing_leaves_the_recursion_limit_that_guards_json_parsers():
    script = """
import sys, coincurve
from pombo_push.chain.wallet import _signed
_signed({"chainId": 137, "nonce": 0, "gas": 1, "gasPrice": 1}, coincurve.PrivateKey())
print(sys.getrecursionlimit())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1000\n"
