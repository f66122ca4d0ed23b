"""The files that a Node relay leaves in its folder."""

import json
import sqlite3
import time
from contextlib import closing

DAY = 86_400
JUNK = [
    ("0x3f1", '{"fcmToken":"a"}'),
    ("<script>", '{"fcmToken":"a"}'),
    ("0x3f", "not json"),
    ("0x3f", b"\xff\xfe"),
    ("0x3f", '{"endpoint":"https://fcm.googleapis.com/x"}'),
]
JUNK_REASONS = {"bad_tag": 2, "bad_subscription": 3}


def node_row(subscription, tag="0x3f", days_ago=0):
    text = (
        subscription
        if isinstance(subscription, str | bytes)
        else json.dumps(getattr(subscription, "subscription", subscription))
    )
    updated = int(time.time()) - days_ago * DAY
    return tag, text, updated - 5 * DAY, updated


def junk_rows():
    return [node_row(token, tag) for tag, token in JUNK]


def write_tokens_db(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(
            "CREATE TABLE registrations (id INTEGER PRIMARY KEY AUTOINCREMENT, tag TEXT NOT NULL,"
            " push_token TEXT NOT NULL, created_at INTEGER, updated_at INTEGER, UNIQUE(tag, push_token))"
        )
        database.executemany("INSERT INTO registrations VALUES (NULL, ?, ?, ?, ?)", rows)
    return path


def write_node_export(path, rows):
    names = ("tag", "push_token", "created_at", "updated_at")
    data = {"registrations": [dict(zip(names, row, strict=True)) for row in rows], "stats": []}
    export = {
        "exportedAt": "2027-01-01T00:00:00.000Z",
        "summary": {"registrations": len(rows), "recentEvents": 0},
        "data": data,
    }
    path.write_text(json.dumps(export, indent=2, default=repr))
    return path
