"""Reads `.env` files by the rules of Node's dotenv, so that a Node relay's file keeps its meaning.

python-dotenv differs where it hurts: it expands `${…}`, keeps a `#` that follows no space, unescapes
backslashes inside a service account's JSON, and gives up on quotes inside quotes.
"""

import re
from collections.abc import Collection
from pathlib import Path

from pombo_push.errors import ConfigError

# No possessive quantifier: Debian 12's Python 3.11.2 matches them wrongly.
_ASSIGNMENT = re.compile(
    r"""
    [^\S\n]* (?:export[^\S\n]+)? (?P<name>[\w.-]+) (?:[^\S\n]*=|:[^\S\n]) [^\S\n]*
    (?P<value> (?P<quote>['"`]) (?:\\.|(?!(?P=quote))[^\\])* (?P=quote) | [^#\n]* )
    [^\S\n]* (?:\#[^\n]*)? (?:\n|\Z)
    | (?P<other>[^\n]*) (?:\n|\Z)
    """,
    re.VERBOSE | re.DOTALL,
)


def read_env_file(path: Path, names: Collection[str]) -> dict[str, str]:
    """The file's values for `names`; nothing if there is no file."""
    try:
        # A comment in another encoding must not stop the relay; no value of ours holds such bytes.
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    if "\0" in text:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8")
    values = {}
    for match in _ASSIGNMENT.finditer(text):
        if match["name"] in names:
            values[match["name"]] = _unquote(match["value"].strip())
        elif (word := re.match(r"\s*(\w+)", match["other"] or "")) and word[1] in names:
            # Skipping the line would start the relay with a default, or a new key, in the setting's place.
            line = text.count("\n", 0, match.start()) + 1
            raise ConfigError(f"{path}, line {line}: write it as {word[1]}=value")
    return values


def _unquote(value: str) -> str:
    if len(value) < 2 or value[0] != value[-1] or value[0] not in "'\"`":
        return value
    inner = value[1:-1]
    # In JSON, `\n` is JSON's own escape.
    return inner.replace("\\n", "\n") if value[0] == '"' and not inner.startswith("{") else inner
