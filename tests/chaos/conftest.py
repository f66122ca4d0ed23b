import pytest

from tests.support.relays import Rig


@pytest.fixture
async def rig_on(tmp_path, emulators):
    """Makes a `Rig` on the Redis of the test's choice."""
    rigs = []

    def make(url):
        rigs.append(Rig(tmp_path, url, emulators))
        return rigs[-1]

    yield make
    for rig in rigs:
        await rig.close()
