import asyncio

import pytest
from aiohttp import web

from pombo_push.chain import Chain
from pombo_push.chain.rpc import Rejected
from pombo_push.errors import Unavailable
from tests.support import free_port

SECRET = "s3cret-api-key"
FAULTS = {
    "answered HTTP 429": lambda: web.Response(status=429, text=SECRET),
    "answered HTTP 302": lambda: web.Response(status=302, headers={"location": "/"}),
    "answer that cannot be read": lambda: web.Response(text=f"<html>{SECRET}"),
    "with error -32005": lambda: {"error": {"code": -32005, "message": f"/v2/{SECRET} is over its limit"}},
    "result for eth_call that cannot": lambda: {"result": "0x"},
    "eth_call that cannot be read": lambda: {"result": None},
}


def node_that(fault, calls):
    async def answer(_, call):
        calls.append(call["method"])
        return {"result": "0x89"} if call["method"] == "eth_chainId" else fault()

    return answer


@pytest.mark.parametrize("cause", FAULTS)
async def test_a_failing_node_is_passed_over_and_not_asked_again(anvil, serve, cause):
    stream_id = anvil.create_stream(anvil.account(), "/push", '{"a":1}')
    calls = []
    chain = Chain([await serve(node_that(FAULTS[cause], calls)), anvil.url])
    assert [await chain.stream_metadata(stream_id) for _ in range(3)] == ['{"a":1}'] * 3
    assert calls == ["eth_chainId", "eth_call"]


@pytest.mark.parametrize("cause", FAULTS)
async def test_an_error_names_each_host_and_cause_and_no_api_key(serve, cause):
    host = (await serve(node_that(FAULTS[cause], []))).removeprefix("http://")
    closed = f"127.0.0.1:{free_port()}"
    chain = Chain([f"http://{host}/v2/{SECRET}?key={SECRET}", f"http://me:{SECRET}@{closed}/{SECRET}"])
    with pytest.raises(Unavailable, match=f"{host} .*{cause}.*; {closed}: cannot connect") as error:
        await chain.stream_metadata("0x00/push")
    assert SECRET not in str(error.value)


async def test_a_silent_node_costs_one_timeout(serve):
    async def stall(*_):
        await asyncio.Event().wait()

    with pytest.raises(Unavailable, match="no answer within"):
        await Chain([await serve(stall)], timeout=0.05).stream_metadata("0x00/push")


async def test_a_node_of_another_chain_is_not_believed(serve):
    async def ethereum(*_):
        return {"result": "0x1"}

    with pytest.raises(Unavailable, match="another chain than number 137"):
        await Chain([await serve(ethereum)]).stream_metadata("0x00/push")


async def test_a_revert_is_final_and_gives_the_contracts_reason(anvil, serve):
    calls = []
    chain = Chain([anvil.url, await serve(node_that(dict, calls))])
    with pytest.raises(Rejected, match="error_streamDoesNotExist"):
        await chain.rights("0x00/absent", "0x01")
    assert calls == []
