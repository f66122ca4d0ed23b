"""Fuzzes everything that a connected node can send, with atheris. Not part of the test suite.

    pip install atheris
    scripts/loopback-only python -m tests.fuzz.streamr_frames parsers -max_total_time=300
    scripts/loopback-only python -m tests.fuzz.streamr_frames member -max_total_time=300

Keep each finding as a case in tests/streamr/test_frames.py, which runs the same targets.
"""

import asyncio
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["pombo_push.streamr", "pombo_push.protocol", "aiortc.sdp"]):
    from tests.support.frames import PARSER_SEEDS, SEEDS, feed, parse

if __name__ == "__main__":
    with asyncio.Runner() as runner, tempfile.TemporaryDirectory() as corpus:
        targets = {"parsers": (PARSER_SEEDS, parse), "member": (SEEDS, lambda data: runner.run(feed(data)))}
        seeds, target = targets[sys.argv.pop(1)]
        for number, seed in enumerate(seeds):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([*sys.argv, corpus], target)
        atheris.Fuzz()
