"""The short chaos run, and the checker on records made by hand."""

import json
import subprocess
import sys

import pytest

from bench.chaos import checker, storm


@pytest.mark.timeout(600)
async def test_a_short_storm_loses_nothing_and_planted_faults_are_caught(tmp_path):
    result = await storm.run(tmp_path, seed=1, plan=storm.SHORT)
    assert result["passed"], result
    assert result["checker"]["accepted_wakes"] == storm.SHORT.wakes
    assert result["faults"].keys() == set(storm.SHORT.faults)
    assert result["wakes"].keys() >= {"stream", "ingest"}
    assert result["service_faults"]
    planted = result["with_planted_faults"]
    assert (planted["passed"], planted["live_devices_removed"]) == (False, 1)
    assert planted["lost_wakes"] >= 2  # The removed device misses one.


def verdict(folder, pushes, *, registered=0, live=True, stored=True):
    """On one device, and wakes in one lane at 1,000 and 2,000 ms, and one at 3,000 that was not accepted."""
    records = {
        "devices": [["d", "0x01", registered, live]],
        "wakes": [
            ["0x01", "private", 1000, True],
            ["0x01", "public", 2000, True],
            ["0x01", "public", 3000, False],
        ],
        "pushes": [["d", *push] for push in pushes],
    }
    for name, rows in records.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    rows = [{"tag": "0x01", "push_token": json.dumps({"fcmToken": "d"})}] * stored
    (folder / "export.json").write_text(json.dumps({"data": {"registrations": rows}}))
    done = subprocess.run([sys.executable, "-I", "-S", checker.__file__, folder, "10"], capture_output=True)
    found = json.loads(done.stdout)
    return done.returncode, found["lost_wakes"], found["live_devices_removed"], found["repeats"]


GOOD = ("0x01", "public", 2000, 2001)


@pytest.mark.parametrize(
    ("pushes", "options", "expected"),
    [
        pytest.param([GOOD], {}, (0, 0, 0, 0), id="merged"),
        pytest.param([GOOD, GOOD], {}, (0, 0, 0, 1), id="repeated"),
        pytest.param([GOOD, ("0x01", "public", 3000, 3001)], {}, (0, 0, 0, 0), id="held though refused"),
        pytest.param([], {}, (1, 2, 0, 0), id="no push"),
        pytest.param([("0x01", "public", 1999, 2500)], {}, (1, 1, 0, 0), id="begun before the wake"),
        pytest.param([("0x01", "public", 2500, 1999)], {}, (1, 1, 0, 0), id="arrived before the wake"),
        pytest.param([("0x01", "keys", 2000, 2001)], {}, (1, 2, 0, 1), id="other lane"),
        pytest.param([("0x02", "public", 2000, 2001)], {}, (1, 2, 0, 0), id="other tag"),
        pytest.param([("0x01", "public", 2000, 11_500)], {}, (1, 1, 0, 0), id="too late for the first"),
        pytest.param([], {"registered": 1500}, (1, 1, 0, 0), id="registered in between"),
        pytest.param([GOOD], {"stored": False}, (1, 0, 1, 0), id="removed"),
        pytest.param([], {"live": False, "stored": False}, (1, 0, 0, 0), id="a run that owes nothing"),
    ],
)
def test_the_checker(tmp_path, pushes, options, expected):
    assert verdict(tmp_path, pushes, **options) == expected
