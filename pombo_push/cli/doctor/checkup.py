"""Runs the checks side by side, each within a deadline. They contact only what the settings point at."""

import asyncio
from collections.abc import AsyncIterator, Mapping

from pombo_push.cli.doctor import clock, config, network, providers, running, storage
from pombo_push.cli.doctor.findings import Check, Finding
from pombo_push.cli.doctor.questions import Question
from pombo_push.errors import PomboError
from pombo_push.identity import Identity
from pombo_push.settings import Settings

DEADLINE_SECONDS = 45.0
_REDIS_SECONDS = 150.0
"""The private Redis may have to load its data first."""

Findings = AsyncIterator[Finding]


async def examine(
    question: Question, values: Mapping[str, str] | None = None, deadline: float = DEADLINE_SECONDS
) -> list[Finding]:
    """`values` replaces the environment and `.env`."""
    settings, found = config.read_settings(values)
    if settings is None:
        return found
    identity, about_keys = config.read_keys(settings)
    found += about_keys
    if identity is None:
        return found
    if question.tag or question.subscription:
        found, checks = [], _answers(question, settings, identity)
    else:
        found += config.inspect(settings)
        checks = _everything(settings, identity, await running.ask(settings))
    results = await asyncio.gather(
        *(
            _collect(check, findings, _REDIS_SECONDS if check in storage.CHECKS else deadline)
            for check, findings in checks
        )
    )
    return found + [finding for result in results for finding in result]


def _everything(
    settings: Settings, identity: Identity, status: running.Report | None
) -> list[tuple[Check, Findings]]:
    return [
        (clock.CLOCK, clock.inspect(settings, identity)),
        (storage.REDIS, storage.inspect(settings, identity)),
        (network.CHAIN, network.inspect_chain(settings, identity)),
        (running.RELAY, running.inspect(settings, identity, status)),
        (network.STREAMR, network.inspect_reach(identity, status)),
        (providers.PROVIDERS, providers.inspect(settings, identity)),
    ]


def _answers(question: Question, settings: Settings, identity: Identity) -> list[tuple[Check, Findings]]:
    checks = []
    if question.tag:
        checks.append((storage.CHANNEL, storage.inspect_tag(settings, identity, question)))
    if question.subscription:
        checks.append((providers.PUSH, providers.push(settings, identity, question)))
    return checks


async def _collect(check: Check, findings: Findings, seconds: float) -> list[Finding]:
    """What was found before a check broke off still counts."""
    found: list[Finding] = []
    try:
        async with asyncio.timeout(seconds):
            async for finding in findings:
                found.append(finding)  # noqa: PERF401 (a comprehension would lose them)
    except TimeoutError:
        found.append(check.fail(f"No answer within {seconds:g} s.", "Check the network and the firewall."))
    except PomboError as error:
        found.append(check.error(error, "Mend that, and run `pombo-push doctor` again."))
    return found
