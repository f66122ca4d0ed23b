"""The push services: whether they take our credentials, and what one says to a test push."""

import time
from collections.abc import AsyncIterator

from pombo_push.admin.advice import SERVICE_NAMES, fix_for
from pombo_push.cli.doctor.findings import Check, Finding
from pombo_push.cli.doctor.questions import Question
from pombo_push.identity import Identity, provider_config
from pombo_push.net.web import Reply
from pombo_push.protocol.messages import ChannelType, Payload
from pombo_push.protocol.tags import ALL_TAGS
from pombo_push.providers.outcome import Outcome, Verdict
from pombo_push.providers.replies import answer_of
from pombo_push.providers.sending import Providers
from pombo_push.settings import Settings
from pombo_push.store.records import family_of, service_of

PROVIDERS, PUSH = Check("providers"), Check("push")


async def inspect(settings: Settings, identity: Identity) -> AsyncIterator[Finding]:
    async with Providers(provider_config(settings, identity)) as providers:
        outcomes = await providers.check_credentials()
    for service, outcome in outcomes.items():
        check, name = Check(service), SERVICE_NAMES[service]
        if outcome.verdict is Verdict.OK:
            yield check.ok(f"{name} accepts the credentials.")
        elif outcome.reason == "not_configured":
            yield check.skip(f"{name} is not set up.")
        else:
            yield _refusal(check, service, outcome)


async def push(settings: Settings, identity: Identity, question: Question) -> AsyncIterator[Finding]:
    """One attempt, as the relay would make it and behind the same guard. The store is not changed."""
    assert question.subscription is not None
    service = family_of(service_of(question.subscription))
    payload = Payload(question.tag or ALL_TAGS[0], ChannelType.PUBLIC, int(time.time() * 1000))
    replies: list[Reply] = []
    async with Providers(provider_config(settings, identity), on_reply=replies.append) as providers:
        [outcome] = await providers.send(payload, [question.subscription], [False], lambda _: None)
    if outcome.verdict is Verdict.OK:
        answer = answer_of(replies[-1], replies[-1].headers.get("apns-id"))
        yield PUSH.ok(
            f"{SERVICE_NAMES[service]} accepted a wake for tag {payload.tag}. The app shows something only "
            f"if it then finds a new message in a channel with that tag. The answer: {answer}",
            service=service,
            verdict=outcome.verdict,
            answer=answer,
        )
    else:
        yield _refusal(PUSH, service, outcome)


def _refusal(check: Check, service: str, outcome: Outcome) -> Finding:
    answer = f" The answer: {outcome.answer}" if outcome.answer else ""
    return check.fail(
        f"{SERVICE_NAMES[service]}: {outcome.reason}.{answer}",
        fix_for(service, outcome.reason),
        service=service,
        verdict=outcome.verdict,
        reason=outcome.reason,
        answer=outcome.answer,
    )
