"""Runs real relays and real Redis on loopback, and exits with 1 if a promise is broken."""

import argparse
import json
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import uvloop

from bench.chaos import flood, outage, overload, storm

RUNS = {
    "full": (storm.run, "50,000 devices and 10,000 wakes through every fault; 6 minutes"),
    "short": (partial(storm.run, plan=storm.SHORT), "the same in small; under a minute"),
    "overload": (overload.run, "ten times what the services take; 12 minutes"),
    "flood": (flood.run, "wake latency and memory under floods of envelopes; 3 minutes"),
    "outage": (outage.run, "100,000 registrations while Redis is down; 1 minute"),
}


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m bench.chaos",
        description=__doc__,
        epilog="runs:\n" + "\n".join(f"  {name:<10}{text}" for name, (_, text) in RUNS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("run", nargs="?", choices=RUNS, default="full")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="pombo-chaos-"))
    print(f"Logs and records are in {folder}, which stays if the run fails.", flush=True)
    result = uvloop.run(RUNS[arguments.run][0](folder, arguments.seed))
    print(json.dumps({"run": arguments.run, "seed": arguments.seed, **result}, indent=2))
    if result["passed"]:
        shutil.rmtree(folder)
    return 0 if result["passed"] else 1


if __name__ == "__main__":
    sys.exit(main())
