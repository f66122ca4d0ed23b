"""What the `pombo-push` and `pombo-client` commands share: one-line errors and `--json`."""

import json
import sys
from collections.abc import Callable
from typing import Annotated, TypeVar

import typer

from pombo_push.errors import PomboError

T = TypeVar("T")

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def run_command(app: typer.Typer) -> None:
    """Run a command line. A failure that we can explain is one line on standard error, and exit code 1."""
    try:
        app()
    except PomboError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)


def report(data: T, as_json: bool, render: Callable[[T], str | None]) -> None:
    """Print `data` as JSON, or through `render`, which returns its text or prints by itself."""
    text = json.dumps(data) if as_json else render(data)
    if text is not None:
        print(text)
