"""Reads the rows of a Node relay's `tokens.db`, of its export, or of ours, a few at a time."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import IO, NamedTuple

import ijson

from pombo_push.errors import ConfigError

EXPORT_FORMAT = 1
"""Our export is the Node relay's, plus this version and each row's `accepted_at`."""

_SQLITE_MAGIC = b"SQLite format 3\0"
_BOM = b"\xef\xbb\xbf"
_QUERY = """
    SELECT rowid, tag, push_token, created_at, updated_at FROM registrations
    WHERE rowid > ? ORDER BY rowid LIMIT ?
"""
_ROWS_PER_QUERY = 2000
"""A Node relay that still runs cannot write while a query is open."""


class SourceRow(NamedTuple):
    """As found: the Node relay checked nothing."""

    progress: float
    tag: object
    push_token: object
    created_at: object = None
    updated_at: object = None
    accepted_at: object = None


def read_rows(path: Path) -> Iterator[SourceRow]:
    try:
        with path.open("rb") as file:
            head = file.read(len(_SQLITE_MAGIC))
            if head == _SQLITE_MAGIC:
                yield from _database_rows(path)
            else:
                yield from _export_rows(file, len(_BOM) if head.startswith(_BOM) else 0, path)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror or 'it is not a regular file'}") from None
    except sqlite3.Error as error:
        raise ConfigError(f"{path} is not a whole tokens.db of the Node relay: {error}") from None
    except (ijson.JSONError, UnicodeError):
        # The parser's text would quote the file, and so perhaps a token.
        raise ConfigError(
            f"{path} is neither a tokens.db nor valid JSON in UTF-8: it may be cut short or edited"
        ) from None


def _database_rows(path: Path) -> Iterator[SourceRow]:
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
        database.text_factory = lambda data: data.decode(errors="replace")
        first, last = database.execute("SELECT MIN(rowid) - 1, MAX(rowid) FROM registrations").fetchone()
        after = first
        while rows := database.execute(_QUERY, (after, _ROWS_PER_QUERY)).fetchall():
            after = rows[-1][0]
            progress = min(1, (after - first) / (last - first))
            yield from (SourceRow(progress, *row[1:]) for row in rows)


def _export_rows(file: IO[bytes], start: int, path: Path) -> Iterator[SourceRow]:
    def items(prefix: str) -> Iterator[object]:
        file.seek(start)
        yield from ijson.items(file, prefix, use_float=True)

    if next(items("format"), EXPORT_FORMAT) != EXPORT_FORMAT:
        raise ConfigError(f"{path} is not of export format {EXPORT_FORMAT}; upgrade pombo-push")
    size, empty = path.stat().st_size, True
    for item in items("data.registrations.item"):
        fields = item if isinstance(item, dict) else {}
        empty = False
        yield SourceRow(file.tell() / size, *map(fields.get, SourceRow._fields[1:]))
    if empty and next(items("data.registrations"), None) != []:
        raise ConfigError(f"{path} is not an export: it has no list at data.registrations")
