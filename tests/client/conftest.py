import pytest

from pombo_client.testing.emulators import Emulators


class Clock:
    def __init__(self):
        self.time = 1_800_000_000.0

    def __call__(self):
        return self.time


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def emulators(clock):
    async with Emulators(now=clock) as emulators:
        yield emulators
