"""What a check finds, and how it is shown."""

import shutil
import sys
import textwrap
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

import typer


class Status(StrEnum):
    OK = "ok"
    SKIP = "skip"
    WARN = "warn"
    """Pushes go out, but something is at risk."""
    FAIL = "fail"
    """Some device will not be woken."""


@dataclass(frozen=True)
class Finding:
    check: str
    status: Status
    text: str
    fix: str | None = None
    data: dict[str, Any] = field(default_factory=dict)
    """The figures in the text, for `--json`."""


@dataclass(frozen=True)
class Check:
    """Makes the findings of one name. A warning or a failure cannot be made without its fix."""

    name: str

    def ok(self, text: str, **data: Any) -> Finding:
        return Finding(self.name, Status.OK, text, None, data)

    def skip(self, text: str) -> Finding:
        return Finding(self.name, Status.SKIP, text)

    def warn(self, text: str, fix: str, **data: Any) -> Finding:
        return Finding(self.name, Status.WARN, text, fix, data)

    def fail(self, text: str, fix: str, **data: Any) -> Finding:
        return Finding(self.name, Status.FAIL, text, fix, data)

    def error(self, error: Exception, fix: str) -> Finding:
        """Our errors that know their own fix give it after a semicolon. `fix` is for the others."""
        cause, _, remedy = str(error).partition("; ")
        return self.fail(sentence(cause), sentence(remedy) or fix)


_COLOURS = {Status.OK: "green", Status.SKIP: "bright_black", Status.WARN: "yellow", Status.FAIL: "red"}
_INDENT = " " * 16


def sentence(text: str) -> str:
    # A path or a host keeps its case.
    start = text[:1].upper() if text.partition(" ")[0].isalpha() else text[:1]
    return text and f"{start}{text[1:].rstrip('.')}."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def failed(findings: Sequence[Finding]) -> int:
    return sum(finding.status is Status.FAIL for finding in findings)


def as_data(findings: Sequence[Finding]) -> dict[str, Any]:
    return {"ok": not failed(findings), "checks": [asdict(finding) for finding in findings]}


def render(findings: Sequence[Finding]) -> None:
    for finding in findings:
        word = finding.status.upper() if finding.fix else finding.status
        label = typer.style(f"{word:<6}", _COLOURS[finding.status], bold=bool(finding.fix))
        typer.echo(f"{label}{finding.check:<10}{_wrapped(finding.text)}")
        if finding.fix:
            typer.echo(_INDENT + _wrapped(f"Fix: {finding.fix}"))
    warnings = sum(finding.status is Status.WARN for finding in findings)
    typer.echo(f"\n{counted(failed(findings), 'failure')}, {counted(warnings, 'warning')}.")


def _wrapped(text: str) -> str:
    """Only for a terminal: in a pipe, a line stays whole for grep."""
    if not sys.stdout.isatty():
        return text
    width = max(shutil.get_terminal_size().columns - len(_INDENT), 40)
    return f"\n{_INDENT}".join(textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False))
