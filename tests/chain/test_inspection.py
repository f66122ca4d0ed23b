from coincurve import PrivateKey

from pombo_push.chain import POLYGON, inspect_stream
from pombo_push.protocol.ethereum import address_of
from tests.support.anvil import NOBODY, PUBLISH, SUBSCRIBE, metadata_with

RELAY = PrivateKey().public_key


async def test_a_right_stream_has_no_problems(anvil, chain):
    report = await inspect_stream(chain, anvil.create_push_stream(RELAY), RELAY)
    assert (report.key_matches, report.key_address, report.problems) == (True, address_of(RELAY), [])


async def test_a_missing_stream_is_the_only_problem(chain):
    (problem,) = (await inspect_stream(chain, "0x00/absent", RELAY)).problems
    assert "stream create" in problem


async def test_another_relays_key_is_named_with_both_fixes(anvil, chain):
    other = PrivateKey().public_key
    report = await inspect_stream(chain, anvil.create_push_stream(other), RELAY)
    (problem,) = report.problems
    assert not report.key_matches
    assert all(part in problem for part in (address_of(other), "RELAY_PRIVATE_KEY", "stream set-key"))


async def test_every_flaw_is_listed_without_the_chains_text(anvil, chain):
    owner = anvil.account()
    stream_id = anvil.create_stream(owner, "/push", '{"partitions": 3, "description": "a stranger wrote"}')
    anvil.grant(owner, stream_id, SUBSCRIBE)
    report = await inspect_stream(chain, stream_id, RELAY)
    flaws = ["no relay key", "may not publish", "several partitions", "Everyone has the subscribe"]
    assert all(flaw in problem for flaw, problem in zip(flaws, report.problems, strict=True))
    assert "stranger" not in repr(report)


async def test_an_expired_permission_is_none(anvil, chain):
    owner = anvil.account()
    stream_id = anvil.create_stream(owner, "/push", metadata_with(RELAY))
    signature = "setExpirationTime(string,address,uint8,uint256)"
    anvil.transact(owner, POLYGON.stream_registry, signature, stream_id, NOBODY, PUBLISH, 1_600_000_000)
    publish, subscribe = (await inspect_stream(chain, stream_id, RELAY)).problems
    assert "may not publish" in publish
    assert "lacks the subscribe" in subscribe
