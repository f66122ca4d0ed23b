import contextlib

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from pombo_push.chain import Chain
from tests.support.anvil import Anvil


@pytest.fixture(scope="package")
def anvil():
    with Anvil() as anvil:
        yield anvil


@pytest.fixture
def chain(anvil):
    return Chain([anvil.url])


@pytest.fixture
async def serve():
    """Start a server on loopback, and give its URL. `answer(request, its JSON)` gives a response, or JSON."""
    async with contextlib.AsyncExitStack() as servers:

        async def start(answer):
            async def handle(request):
                reply = await answer(request, await request.json())
                return reply if isinstance(reply, web.StreamResponse) else web.json_response(reply)

            server = await servers.enter_async_context(RawTestServer(handle))
            return f"http://127.0.0.1:{server.port}"

        yield start
