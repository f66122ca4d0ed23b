from hypothesis import given
from hypothesis import strategies as st

from pombo_push.protocol.subscription import FcmToken
from pombo_push.providers.outcome import ACCEPTED, Outcome, Verdict
from pombo_push.relay import policy
from pombo_push.relay.policy import Moment, Origin, Reaction
from pombo_push.store.records import HEADER, Device, History

NOW = 1_800_000_000
PROVEN = History(1, 1, 1)
FAULT, SUSPECT = Outcome(Verdict.RETRY, "fault"), Outcome(Verdict.SUSPECT, "suspect")


def device(number=0, history=PROVEN, attempts=0):
    return Device(b"%d" % number, HEADER.pack(*history), FcmToken("t"), attempts)


def react(pairs, origin=None, *, now=NOW, woken=NOW, jitter=0.5):
    reaction = Reaction()
    policy.react(*zip(*pairs, strict=True), origin or Origin(), Moment(now, woken, jitter), reaction)
    return reaction


def test_delays_grow_with_jitter_and_end_within_the_hour():
    def delays(jitter):
        return [
            delay
            for n in range(20)
            for _, delay, _ in react([(device(attempts=min(n, 15)), FAULT)], jitter=jitter).retries
        ]

    shortest, longest = delays(0), delays(1)
    assert (len(longest), longest[:4], shortest[:4]) == (11, [1, 2, 4, 8], [0.5, 1, 2, 4])
    assert sum(longest) < 3600


def test_nothing_is_owed_past_the_wakes_life():
    assert react([(device(), FAULT)], woken=NOW - 86_400).retries == []


def test_one_resend_after_a_renewal_and_then_it_is_the_operators_fault():
    stale = Outcome(Verdict.REAUTH, "stale")
    [(_, delay, attempts)] = react([(device(attempts=3), stale)]).retries
    second = react([(device(attempts=attempts), stale)])
    assert (delay, second.retries, second.problem) == (0, [], "stale")


def test_the_breaker_needs_many_devices_that_used_to_work():
    origin = Origin()
    react([(device(n, History(1, 1)), FAULT) for n in range(500)], origin)
    for _ in range(50):
        react([(device(), FAULT)], origin)
    assert origin.paused_until == 0
    pauses = []
    for step in range(7):
        react([(device(n), FAULT) for n in range(20)], origin, now=NOW + 60 * step)
        pauses.append(origin.paused_until - NOW - 60 * step)
    assert pauses == [1, 2, 4, 8, 16, 30, 30]
    react([(device(), ACCEPTED)], origin, now=NOW + 500)
    react([(device(), FAULT)], origin, now=NOW + 501)
    assert origin.paused_until < NOW + 500


def test_a_quota_pauses_the_origin_and_costs_no_attempt():
    origin, held = Origin(), Reaction()
    quota = Outcome(Verdict.RETRY, "quota", retry_after=60, whole_service=True)
    [(_, delay, attempts)] = react([(device(attempts=2), quota), (device(1), ACCEPTED)], origin).retries
    assert (delay >= 60, attempts) == (True, 2)
    assert not policy.hold_back([device()], origin, Moment(NOW + 59, NOW, 0), held)
    assert held.retries == [(device(), 1, 0)]


def test_a_device_alone_under_its_tag_is_struck_only_if_others_succeeded_since_its_last_failure():
    origin = Origin()
    react([(device(n), ACCEPTED) for n in range(1, 5)], origin, now=NOW - 5)
    [(_, noted)] = react([(device(), SUSPECT)], origin).strikes
    assert noted.state(NOW) == "failing"
    assert react([(device(0, noted), SUSPECT)], origin, now=NOW + 5).strikes == []
    react([(device(1), ACCEPTED)], origin, now=NOW + 6)
    [(_, struck)] = react([(device(0, noted), SUSPECT)], origin, now=NOW + 7).strikes
    assert struck.state(NOW + 8) == "suspended"


@given(st.integers(0, 4), st.integers(1, 5))
def test_a_failing_majority_is_never_removed_though_a_few_succeed(strikes, working):
    """As with the wrong VAPID key, or after a restart in the middle of such a fault."""
    old = [(device(n, PROVEN._replace(strikes=strikes)), SUSPECT) for n in range(20)]
    reaction = react(old + [(device(100 + n), ACCEPTED) for n in range(working)])
    assert (reaction.removals, reaction.notes["suspended"], reaction.problem) == ([], 0, "suspect")


@given(
    st.lists(
        st.tuples(st.sampled_from(Verdict), st.booleans(), st.integers(0, 4), st.integers(0, 11)), min_size=1
    )
)
def test_only_gone_or_suspect_devices_are_ever_removed(cases):
    pairs = [
        (
            device(n, PROVEN._replace(strikes=strikes), attempts),
            ACCEPTED if verdict is Verdict.OK else Outcome(verdict, "r", whole_service=whole),
        )
        for n, (verdict, whole, strikes, attempts) in enumerate(cases)
    ]
    reaction, verdicts = react(pairs), {each.id: outcome.verdict for each, outcome in pairs}
    removable = {Verdict.DELETE, Verdict.SUSPECT} if reaction.successes else {Verdict.DELETE}
    assert {verdicts[each.id] for each, _ in reaction.removals} <= removable
    assert {verdicts[each.id] for each, *_ in reaction.retries} <= {Verdict.RETRY, Verdict.REAUTH}
    assert reaction.successes + reaction.failures.total() == len(cases)
