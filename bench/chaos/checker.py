"""Judges a run from its records alone: `python -I -S checker.py FOLDER PATIENCE_SECONDS`.

It runs without site-packages, so it can share no code with the relay. Times are Unix milliseconds.

    devices.jsonl  [device, tag, registered at, live]   a device that is not live is gone at its service
    wakes.jsonl    [tag, channelType, sent at, accepted]
    pushes.jsonl   [device, tag, channelType, the payload's timestamp, arrived at]   accepted pushes only
    export.json    the output of `pombo-push export` after the run

An accepted wake is owed to every live device that was registered under its tag before it was sent. A push
answers a wake if it has the wake's tag and lane, its fan-out began no earlier than the wake was sent, and
it arrived within the patience. A repeat is a push that is the first answer to no wake, accepted or not.
That is an upper bound: a fan-out that begins while a wake is on its way is taken for that wake's answer.
"""

import json
import sys
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Lane = tuple[str, bool]
_EXAMPLES = 5


def _records(path: Path) -> Iterator[Any]:
    with path.open() as lines:
        yield from map(json.loads, lines)


def _lane(tag: str, channel_type: str) -> Lane:
    return tag, channel_type == "keys"


def _stored(path: Path) -> set[tuple[str, str]]:
    def device(subscription: dict[str, Any]) -> str:
        token = subscription.get("fcmToken") or subscription.get("apnsToken") or subscription["endpoint"]
        return str(token).rpartition("/")[2]

    rows = json.loads(path.read_text())["data"]["registrations"]
    return {(device(json.loads(row["push_token"])), row["tag"]) for row in rows}


def _answers(wakes: list[int], pushes: list[tuple[int, int]]) -> tuple[list[int], int]:
    """For one device and lane: when each wake that was ever answered first was, and the repeats."""
    answers: list[int] = []
    repeats = 0
    for arrived, began in sorted(pushes):
        new = bisect_right(wakes, min(began, arrived)) - len(answers)
        answers += [arrived] * new
        repeats += new <= 0
    return answers, repeats


def judge(folder: Path, patience_ms: float) -> dict[str, Any]:
    wakes: defaultdict[Lane, list[int]] = defaultdict(list)
    accepted: defaultdict[Lane, list[int]] = defaultdict(list)  # Positions in `wakes`.
    for tag, channel_type, sent, ok in sorted(_records(folder / "wakes.jsonl"), key=lambda wake: wake[2]):
        lane = _lane(tag, channel_type)
        accepted[lane] += [len(wakes[lane])] * ok
        wakes[lane].append(sent)
    pushes: defaultdict[tuple[str, Lane], list[tuple[int, int]]] = defaultdict(list)
    for device, tag, channel_type, began, arrived in _records(folder / "pushes.jsonl"):
        pushes[device, _lane(tag, channel_type)].append((arrived, began))
    devices, stored = list(_records(folder / "devices.jsonl")), _stored(folder / "export.json")

    lost: Counter[tuple[Lane, int]] = Counter()
    delays: Counter[int] = Counter()
    repeats = 0
    for device, tag, registered, live in devices:
        for lane in ((tag, False), (tag, True)) if live else ():
            answers, repeated = _answers(wakes[lane], pushes.get((device, lane), []))
            repeats += repeated
            for number in (n for n in accepted[lane] if wakes[lane][n] > registered):
                delay = answers[number] - wakes[lane][number] if number < len(answers) else None
                if delay is None or delay > patience_ms:
                    lost[lane, number] += 1
                else:
                    delays[delay] += 1

    return {
        "devices": len(devices),
        "accepted_wakes": sum(map(len, accepted.values())),
        # No later wake in the lane could have covered up the loss of one of these.
        "wakes_that_stood_alone": sum(
            bisect_right(wakes[lane], wakes[lane][n] + patience_ms) == n + 1
            for lane in accepted
            for n in accepted[lane]
        ),
        "owed": delays.total() + lost.total(),
        "pushes": sum(map(len, pushes.values())),
        "repeats": repeats,
        "lost_wakes": len(lost),
        "lost_examples": [
            {"tag": lane[0], "keys": lane[1], "sent": wakes[lane][number], "devices": count}
            for (lane, number), count in lost.most_common(_EXAMPLES)
        ],
        "live_devices_removed": sum(live and (name, tag) not in stored for name, tag, _, live in devices),
        "gone_devices_kept": sum(not live and (name, tag) in stored for name, tag, _, live in devices),
        "delay_seconds": {
            name: _quantile(delays, share) / 1000 for name, share in (("p50", 0.5), ("p99", 0.99), ("max", 1))
        },
    }


def _quantile(counts: Counter[int], share: float) -> int:
    left = share * counts.total()
    for value in sorted(counts):
        if (left := left - counts[value]) <= 0:
            return value
    return 0


if __name__ == "__main__":
    verdict = judge(Path(sys.argv[1]), float(sys.argv[2]) * 1000)
    print(json.dumps(verdict))
    sys.exit(bool(verdict["lost_wakes"] or verdict["live_devices_removed"] or not verdict["owed"]))
