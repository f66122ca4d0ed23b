"""Measures the real relay beside other senders, against nginx on loopback. By default, every scenario."""

import argparse
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from bench import chart
from bench.processes import OTHER_CORES, BenchError
from bench.report import Report, hardware
from bench.rig import Rig
from bench.scenarios import delivery, growth, intake, senders, start, two_relays
from bench.sink import PROVIDERS, Sink

CHART = Path(__file__).parents[1] / "docs" / "performance.svg"

FULL_RUN: dict[str, Callable[[Rig, Report], None]] = {
    "senders": senders.everyone,
    "mixed": delivery.mixed,
    "latency": delivery.latency,
    "million": growth.million,
    "one-tag": growth.one_tag,
    "intake": intake.from_the_stream,
    "two-relays": two_relays.sharing,
    "start": start.start_and_idle,
}
SCENARIOS = {"quick": senders.quick, **FULL_RUN}


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {name:<12}{run.__doc__}" for name, run in SCENARIOS.items())
    parser = argparse.ArgumentParser(
        "python -m bench",
        description=__doc__,
        epilog=f"scenarios:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO")
    parser.add_argument("--scale", type=float, default=1, help="multiply the sizes, as by 0.1 for a trial")
    parser.add_argument("--rounds", type=int, help="instead of each scenario's own number")
    parser.add_argument("--provider", action="append", choices=PROVIDERS, help="for quick and senders")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.scenarios if name not in SCENARIOS]:
        parser.error(f"there is no scenario {unknown[0]}; choose from {', '.join(SCENARIOS)}")
    return arguments


def run(name: str, arguments: argparse.Namespace, report: Report) -> bool:
    """With a sink of its own, so that a failed scenario leaves nothing for the next."""
    started = time.monotonic()
    try:
        with tempfile.TemporaryDirectory() as folder, Sink(Path(folder)).serving() as sink:
            providers = tuple(arguments.provider or PROVIDERS)
            SCENARIOS[name](Rig(Path(folder), sink, arguments.scale, arguments.rounds, providers), report)
    except BenchError as error:
        print(f"{name} failed: {error}", file=sys.stderr)
        report.note(f"Scenario `{name}`", "**failed**")
        return False
    print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
    return True


def main() -> int:
    arguments = parse_arguments()
    os.sched_setaffinity(0, OTHER_CORES)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    report = Report()
    finished = [run(name, arguments, report) for name in arguments.scenarios or FULL_RUN]
    print(f"\n{report.markdown()}\n\n{hardware()}.")
    if arguments.scale != 1:
        print(f"Sizes are scaled by {arguments.scale:g}; the targets are for full size.")
    elif all(finished) and not (arguments.scenarios or arguments.provider):
        CHART.write_text(chart.draw(report.costs))
    return 0 if all(finished) else 1


if __name__ == "__main__":
    sys.exit(main())
